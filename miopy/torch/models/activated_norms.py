"""PyTorch's norm modules, fused with the activation that follows, as in an `nn.Sequential`."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from miopy.torch import fused, reporting, shortcuts, small_calls
from miopy.torch import nn as our_nn
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.models.batch_counts import Arguments, arguments_of
from miopy.torch.models.replacement import Replacement, is_watched

_FUNCTIONS = {nn.ReLU.forward: "relu"} | {
    module.forward: name
    for name in ("batch_norm", "group_norm", "layer_norm", "silu")
    for theirs in DROP_INS[name].modules
    for module in (theirs, getattr(our_nn, theirs.__name__))
}
"""By a module's `forward`, so a subclass with its own, as `SyncBatchNorm` has, is not known."""

_BATCH_NORM = DROP_INS["batch_norm"]
_NORMS = {"group_norm_silu": DROP_INS["group_norm"], "add_layer_norm": DROP_INS["layer_norm"]}
"""A fused operator is worth its host time where its norm is."""


def function_of(module: nn.Module) -> str | None:
    """The name of the one function that a module calls, if it is known."""
    return _FUNCTIONS.get(getattr(type(module), "forward", None))


def _may_bypass(*modules: nn.Module) -> bool:
    """Whether these modules may go uncalled. torch.compile fuses them for itself."""
    return not (torch.compiler.is_compiling() or any(map(is_watched, modules)))


def may_fuse(name: str, x: Tensor, *modules: nn.Module) -> bool:
    """Whether the operator `name` is to do these modules' work."""
    if small_calls.is_small(x, _NORMS[name]):
        reporting.count_fallback(name, small_calls.REASON)
        return False
    return _may_bypass(*modules) and shortcuts.is_served(x)


def widened_dtype(name: str, x: Tensor) -> torch.dtype | None:
    """What autocast makes of the result of PyTorch's function."""
    return torch.float32 if DROP_INS[name].is_widened(x) else None


def _small_rectified_norm(arguments: Arguments, residual: Tensor | None) -> Tensor:
    """By PyTorch's functions. Not calling their modules saves some of what deciding cost."""
    try:
        normed: Tensor = _BATCH_NORM.original(*arguments)
    except RuntimeError:  # what PyTorch refuses, miopy may yet serve
        return fused.batch_norm_relu(*arguments, residual=residual)
    reporting.count_fallback("batch_norm_relu", small_calls.REASON)
    return (normed if residual is None else normed.add_(residual)).relu_()


def rectified_norm(norm: Any, activation: Any, x: Tensor, residual: Tensor | None = None) -> Tensor:
    """`activation(norm(x) + residual)`, fused if those are batch norm and ReLU."""
    is_known = function_of(norm) == "batch_norm" and function_of(activation) == "relu"
    if is_known and _may_bypass(norm, activation):
        if small_calls.is_small(x, _BATCH_NORM):
            return _small_rectified_norm(arguments_of(norm, x), residual)
        if shortcuts.is_served(x):
            return fused.batch_norm_relu(*arguments_of(norm, x), residual=residual)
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
