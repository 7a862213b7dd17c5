"""The fused layers of a language model, with autograd. Each rounds once, from float32."""

from torch import Tensor

import miopy
from miopy.problems.positions.rms_norm_rope import MAX_HEAD
from miopy.torch.fused_op import FusedOp

__all__ = ["add_rms_norm", "geglu", "rms_norm", "rms_norm_rope", "rope", "swiglu"]

_rms_norm = FusedOp(miopy.OffsetRMSNorm).ours
_add_rms_norm = FusedOp(miopy.AddRMSNorm).ours
_swiglu = FusedOp(miopy.SwiGLU).ours
_geglu = FusedOp(miopy.GeGLU).ours
_rope = FusedOp(miopy.RoPE).ours
_rms_norm_rope = FusedOp(miopy.RMSNormRoPE).ours


def rms_norm(
    x: Tensor, weight: Tensor | None = None, eps: float | None = None, *, offset: float = 0.0
) -> Tensor:
    """RMSNorm over the weight's dims, times `offset + weight`. Gemma's offset is 1."""
    return _rms_norm(x, weight, eps, offset)  # type: ignore[no-any-return]


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`rms_norm` of `x + residual`, and that sum."""
    return _add_rms_norm(x, residual, weight, eps, offset)  # type: ignore[no-any-return]


def swiglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. Given one tensor, it takes the halves of its last dim."""
    return _swiglu(gate, up)  # type: ignore[no-any-return]


def geglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """`gelu(gate, approximate="tanh") * up`. Given one tensor, it takes its last dim's halves."""
    return _geglu(gate, up)  # type: ignore[no-any-return]


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """`x * cos + rotate_half(x) * sin`, on as much of the last dim as `cos` and `sin` have.

    With `interleaved`, neighbours are paired in place of the two halves. The result has the dtype
    and the dim order of `x`.
    """
    return _rope(x, cos, sin, interleaved)  # type: ignore[no-any-return]


def rms_norm_rope(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    weight: Tensor,
    eps: float | None = None,
    *,
    offset: float = 0.0,
    interleaved: bool = False,
) -> Tensor:
    """`rope` of each head's `rms_norm`."""
    if x.shape[-1] > MAX_HEAD:
        return rope(rms_norm(x, weight, eps, offset=offset), cos, sin, interleaved=interleaved)
    return _rms_norm_rope(x, cos, sin, weight, eps, offset, interleaved)  # type: ignore[no-any-return]
