"""Fused layers, with autograd. Each rounds once, from float32."""

import torch
from torch import Tensor

import miopy
from miopy.problems.positions.rms_norm_rope import MAX_HEAD
from miopy.torch.fused_op import FusedOp

__all__ = [
    "add_layer_norm",
    "add_rms_norm",
    "batch_norm_relu",
    "geglu",
    "group_norm_silu",
    "rms_norm",
    "rms_norm_rope",
    "rope",
    "sigmoid_focal_loss",
    "swiglu",
]

_rms_norm = FusedOp(miopy.OffsetRMSNorm).ours
_add_rms_norm = FusedOp(miopy.AddRMSNorm).ours
_add_layer_norm = FusedOp(miopy.AddLayerNorm).ours
_batch_norm_relu = FusedOp(miopy.BatchNormReLU).ours
_group_norm_silu = FusedOp(miopy.GroupNormSiLU).ours
_swiglu = FusedOp(miopy.SwiGLU).ours
_geglu = FusedOp(miopy.GeGLU).ours
_rope = FusedOp(miopy.RoPE).ours
_rms_norm_rope = FusedOp(miopy.RMSNormRoPE).ours
_sigmoid_focal_loss = FusedOp(miopy.SigmoidFocalLoss).ours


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


def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Layer norm of `x + residual` over the weight's dims, in `dtype` if given; and that sum."""
    return _add_layer_norm(x, residual, weight, bias, eps, dtype)  # type: ignore[no-any-return]


def batch_norm_relu(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
) -> Tensor:
    """`relu(batch_norm(x, ...) + residual)`, in the dtype of `x`."""
    return _batch_norm_relu(  # type: ignore[no-any-return]
        x, running_mean, running_var, weight, bias, training, momentum, eps, residual
    )


def group_norm_silu(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`silu(group_norm(x, ...))`, in `dtype` or else that of `x`."""
    return _group_norm_silu(x, num_groups, weight, bias, eps, dtype)  # type: ignore[no-any-return]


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


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """torchvision's function of this name."""
    return _sigmoid_focal_loss(inputs, targets, alpha, gamma, reduction)  # type: ignore[no-any-return]
