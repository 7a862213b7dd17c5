"""The RMSNorm modules, alone and fused with the residual stream."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from miopy.torch import fused, shortcuts
from miopy.torch.fallback import by_autograd
from miopy.torch.fused_op import FUSED
from miopy.torch.models.replacement import Replacement, is_watched


class NormModule(Replacement):
    """Llama's: the result has the wider of the input's dtype and the weight's."""

    does = "RMSNorm"
    knows = frozenset("dtype to torch float32 pow mean rsqrt variance_epsilon weight".split())  # noqa: SIM905
    offset: ClassVar[float] = 0.0
    weight: Tensor

    @property
    def epsilon(self: Any) -> float:
        return self.variance_epsilon  # type: ignore[no-any-return]

    def typed(self, normed: Tensor) -> Tensor:
        if normed.dtype == self.weight.dtype:
            return normed
        return normed.to(torch.promote_types(normed.dtype, self.weight.dtype))

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.typed(
            fused.rms_norm(hidden_states, self.weight, self.epsilon, offset=self.offset)
        )


class GemmaNormModule(NormModule):
    does = "RMSNorm by 1 + weight"
    knows = frozenset(("_norm", "float", "weight", "type_as"))
    offset = 1.0

    @property
    def epsilon(self: Any) -> float:
        return self.eps  # type: ignore[no-any-return]

    def typed(self, normed: Tensor) -> Tensor:
        return normed

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)


def is_fusable(norm: Any) -> bool:
    """Whether a neighbour may do this module's work."""
    return isinstance(norm, NormModule) and not is_watched(norm)


class _Fork(torch.autograd.Function):
    """The norm of `x`, and `x`. Its backward is that of add + RMSNorm, and so adds the two."""

    @staticmethod
    def forward(ctx: Any, eps: float, offset: float, x: Tensor, weight: Tensor) -> Any:
        ctx.options = {"eps": eps, "offset": offset}
        ctx.save_for_backward(x, weight)
        return fused.rms_norm(x, weight, eps, offset=offset), x.detach()

    @staticmethod
    def backward(ctx: Any, of_normed: Tensor, of_x: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        if not shortcuts.suit_backward([of_normed, of_x]):
            norm = partial(fused.rms_norm, **ctx.options)
            _, (through, of_weight) = by_autograd(norm, [x, weight], of_normed)
            return None, None, through + of_x, of_weight
        operands = {"input": x, "residual": x, "weight": weight}
        given = {"sum": x, "weight": weight, "grad_output": of_normed, "grad_sum": of_x}
        wanted = ("input", "weight")[: 1 + ctx.needs_input_grad[3]]
        gradients = FUSED["add_rms_norm"].launch_backward(operands, ctx.options, wanted, given)
        return None, None, gradients[0], gradients[1] if ctx.needs_input_grad[3] else None


def normed_fork(norm: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """`norm(x)`, and `x` for the residual stream."""
    if not (is_fusable(norm) and shortcuts.suit_forward([x], [norm.weight])):
        return norm(x), x
    normed, stream = _Fork.apply(norm.epsilon, norm.offset, x, norm.weight)  # type: ignore[no-untyped-call]
    return norm.typed(normed), stream


def normed_sum(norm: Any, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """`norm(x + residual)`, and that sum."""
    if not is_fusable(norm):
        total = residual + x
        return norm(total), total
    normed, total = fused.add_rms_norm(x, residual, norm.weight, norm.epsilon, offset=norm.offset)
    return norm.typed(normed), total
