"""The fused operators in PyTorch's own, each named by its `op`: their fallbacks and bench peers."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.functional import (  # never patched
    batch_norm,
    binary_cross_entropy_with_logits,
    gelu,
    group_norm,
    layer_norm,
    silu,
)

from miopy.problems.norms.root_mean_square import FLOAT32_EPSILON
from miopy.torch.kinds import is_autocasting


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _normed(x: Tensor, weight: Tensor | None, eps: float | None, offset: float) -> Tensor:
    eps = FLOAT32_EPSILON if eps is None else eps
    # On a GPU that function's backward takes no tangent, which the float32 fallback must.
    if weight is not None and x.dtype == weight.dtype and x.itemsize == 2 and not offset:
        return torch.rms_norm(x, weight.shape, weight, eps)
    x, dims = _wide(x), tuple(range(-1 if weight is None else -weight.dim(), 0))
    normed = x * torch.rsqrt(x.square().mean(dims, keepdim=True) + eps)
    return normed if weight is None else normed * (_wide(weight) + offset)


def _gate_and_up(gate: Tensor, up: Tensor | None) -> tuple[Tensor, ...]:
    return (gate, up) if up is not None else torch.unflatten(gate, -1, (2, -1)).unbind(-2)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    turned, axis = cos.shape[-1], -1 if interleaved else -2
    turning = x if turned == x.shape[-1] else x.narrow(-1, 0, turned)
    pairs = (turned // 2, 2) if interleaved else (2, turned // 2)
    first, second = torch.unflatten(turning, -1, pairs).unbind(axis)
    rotated = turning * cos + torch.stack([-second, first], axis).flatten(-2) * sin
    return rotated if turning is x else torch.cat([rotated, x[..., turned:]], -1)


def offset_rms_norm(
    input: Tensor, weight: Tensor | None = None, eps: float | None = None, offset: float = 1.0
) -> Tensor:
    return _normed(input, weight, eps, offset).to(input.dtype)


def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float | None = None,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    total = input + residual
    return offset_rms_norm(total, weight, eps, offset), total


def _like(x: Tensor, parameter: Tensor | None) -> Tensor | None:
    return None if parameter is None else parameter.to(x.dtype)


def _for_norm(x: Tensor, *parameters: Tensor | None) -> Tensor:
    """In float32, unless the parameters have its dtype: PyTorch's GPU kernels take no mix."""
    return x if all(p is None or p.dtype == x.dtype for p in parameters) else _wide(x)


def add_layer_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    total = input + residual
    x, shape = _for_norm(total, weight, bias), total.shape[-1:] if weight is None else weight.shape
    normed = layer_norm(x, shape, _like(x, weight), _like(x, bias), eps)
    return normed.to(output_dtype or total.dtype), total


def batch_norm_relu(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
) -> Tensor:
    normed = batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    return torch.relu(normed if residual is None else normed + residual).to(input.dtype)


def group_norm_silu(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    x = _for_norm(input, weight, bias)
    normed = group_norm(x, num_groups, _like(x, weight), _like(x, bias), eps)
    return silu(normed).to(output_dtype or input.dtype)


def swiglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    gate, up = _gate_and_up(gate, up)
    return silu(gate) * up


def geglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    gate, up = _gate_and_up(gate, up)
    return gelu(gate, approximate="tanh") * up


def rope(input: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    return _rotated(input, cos, sin, interleaved).to(input.dtype)


def rms_norm_rope(
    input: Tensor,
    cos: Tensor,
    sin: Tensor,
    weight: Tensor,
    eps: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
) -> Tensor:
    return rope(offset_rms_norm(input, weight, eps, offset), cos, sin, interleaved)


def scaled_cast(input: Tensor, factor: Tensor, output_dtype: torch.dtype | None = None) -> Tensor:
    product = input * torch.where(input == 0, factor.nan_to_num(), factor)
    return product if output_dtype is None else product.to(output_dtype)


def capped_logits(logits: Tensor, softcap: float | None) -> Tensor:
    return logits if softcap is None else softcap * torch.tanh(_wide(logits) / softcap)


def capped_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    logits, axis = capped_logits(_wide(input), softcap), min(1, input.dim() - 1)
    weight = None if weight is None else weight.to(logits.dtype)
    loss = F.cross_entropy(
        logits, target, weight, None, ignore_index, None, reduction, label_smoothing
    )
    if z_loss:
        # As the loss of a class whose log-probability is minus the penalty, it is weighed, ignored
        # and reduced as the rest is.
        penalty = (z_loss * logits.logsumexp(axis, keepdim=True).square()).expand_as(logits)
        if target.is_floating_point():
            classes = [-1] + [1] * (logits.dim() - axis - 1)
            each = (penalty * target * (1 if weight is None else weight.view(classes))).sum(axis)
            loss = loss + (each if reduction == "none" else getattr(each, reduction)())
        else:
            loss = loss + F.nll_loss(-penalty, target, weight, None, ignore_index, None, reduction)
    if output_dtype == torch.float32 or is_autocasting(input):
        return loss
    return loss.to(input.dtype)


def sigmoid_focal_loss(
    input: Tensor, target: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    if not (0 <= alpha <= 1 or alpha == -1) or reduction not in ("none", "mean", "sum"):
        raise ValueError(
            f"expected an alpha of 0 to 1 or -1 and a reduction, got {alpha} and {reduction!r}"
        )
    t = target if target.is_floating_point() else target.to(input.dtype)
    miss = t + (1 - 2 * t) * input.sigmoid()
    loss = binary_cross_entropy_with_logits(input, t, reduction="none") * miss**gamma
    loss = loss if alpha < 0 else loss * (alpha * t + (1 - alpha) * (1 - t))
    return loss if reduction == "none" else loss.mean() if reduction == "mean" else loss.sum()
