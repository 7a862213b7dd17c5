"""PyTorch's norm modules, fused with the activation that follows, as in an `nn.Sequential`."""

from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from miopy.torch import fused, reporting, shortcuts, small_calls
from miopy.torch import nn as our_nn
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.models.replacement import Replacement, is_watched
from miopy.torch.rebinding import with_globals

_FUNCTIONS = {nn.ReLU.forward: "relu"} | {
    module.forward: name
    for name in ("batch_norm", "group_norm", "layer_norm", "silu")
    for theirs in DROP_INS[name].modules
    for module in (theirs, getattr(our_nn, theirs.__name__))
}
"""By a module's `forward`, so a subclass with its own, as `SyncBatchNorm` has, is not known."""

_NORMS = {
    "batch_norm_relu": DROP_INS["batch_norm"],
    "group_norm_silu": DROP_INS["group_norm"],
    "add_layer_norm": DROP_INS["layer_norm"],
}
"""A fused operator is worth its host time where its norm is."""

_batch_norm_arguments = with_globals(
    nn.BatchNorm2d.forward, F=SimpleNamespace(batch_norm=lambda *arguments: arguments)
)
"""PyTorch's own code counts the batches, and chooses the momentum and the statistics."""


def function_of(module: nn.Module) -> str | None:
    """The name of the one function that a module calls, if it is known."""
    return _FUNCTIONS.get(getattr(type(module), "forward", None))


def may_fuse(name: str, x: Tensor, *modules: nn.Module) -> bool:
    """Whether the operator `name` is to do these modules' work. torch.compile fuses for itself."""
    if small_calls.is_small(x, _NORMS[name]):
        if reporting.open_reports:
            reporting.count_fallback(name, small_calls.REASON)
        return False
    if torch.compiler.is_compiling() or any(map(is_watched, modules)):
        return False
    return shortcuts.are_served([x])


def widened_dtype(name: str, x: Tensor) -> torch.dtype | None:
    """What autocast makes of the result of PyTorch's function."""
    return torch.float32 if DROP_INS[name].is_widened(x) else None


def rectified_norm(norm: Any, activation: Any, x: Tensor, residual: Tensor | None = None) -> Tensor:
    """`activation(norm(x) + residual)`, fused if those are batch norm and ReLU."""
    is_known = function_of(norm) == "batch_norm" and function_of(activation) == "relu"
    if is_known and may_fuse("batch_norm_relu", x, norm, activation):
        return fused.batch_norm_relu(*_batch_norm_arguments(norm, x), residual=residual)
    normed = norm(x)
    if residual is not None:
        normed += residual
    return activation(normed)  # type: ignore[no-any-return]


def _swished_norm(norm: Any, activation: Any, x: Tensor) -> Tensor:
    if not may_fuse("group_norm_silu", x, norm, activation):
        return activation(norm(x))  # type: ignore[no-any-return]
    dtype = widened_dtype("group_norm", x)
    return fused.group_norm_silu(x, norm.num_groups, norm.weight, norm.bias, norm.eps, dtype=dtype)


_PAIRS: dict[tuple[str | None, ...], Callable[[Any, Any, Tensor], Tensor]] = {
    ("batch_norm", "relu"): rectified_norm,
    ("group_norm", "silu"): _swished_norm,
}


class NormSequence(Replacement):
    does = "each norm with its activation"

    @classmethod
    def is_of_interest(cls, module: Any) -> bool:
        return len(NormSequence.absorbs(module)) > 0

    def absorbs(self: Any) -> list[nn.Module]:
        pairs = (pair for pair in pairwise(self) if tuple(map(function_of, pair)) in _PAIRS)
        return [module for pair in pairs for module in pair]

    def forward(self: Any, input: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.theirs.forward(self, input)
        waiting = [*self][::-1]
        while waiting:
            module = waiting.pop()
            if waiting and (pair := _PAIRS.get((function_of(module), function_of(waiting[-1])))):
                input = pair(module, waiting.pop(), input)
            else:
                input = module(input)
        return input
