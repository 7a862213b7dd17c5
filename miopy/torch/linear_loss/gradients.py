"""When the gradients are computed: with the loss if that is safe, else in the backward."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import functional as F

import miopy
from miopy.torch import compositions, kinds, reporting
from miopy.torch.fallback import by_autograd
from miopy.torch.fused_op import FusedOp
from miopy.torch.linear_loss import chunks

_scale = FusedOp(miopy.ScaledCast).ours
_NONE = [False] * 3


class Recipe(NamedTuple):
    reduction: str
    dtype: torch.dtype
    """Of the products."""
    ignore_index: int
    label_smoothing: float
    softcap: float | None
    z_loss: float


def _divisor(target: Tensor, weight: Tensor | None, recipe: Recipe) -> Tensor:
    if recipe.reduction != "mean":
        return target.new_ones((), dtype=torch.float32)
    counts = target.long() != recipe.ignore_index
    if weight is None:
        return counts.sum().float()
    # An index out of range is the kernel's to report.
    weights = weight.float()[target.long().clamp(0, len(weight) - 1)]
    return torch.where(counts, weights, 0).sum()


def _scaled(gradient: Tensor, factor: Tensor, like: Tensor) -> Tensor:
    """Uncompiled, PyTorch does this at a third of the bandwidth."""
    scale = compositions.scaled_cast if is_dynamo_compiling() else _scale
    return scale(gradient, factor, like.dtype)


def _by_pytorch(operands: Any, recipe: Recipe, upstream: Tensor) -> list[Any]:
    input, linear_weight, linear_bias, target, weight = operands

    def loss(*floats: Tensor) -> Tensor:
        logits = F.linear(*(each.float() for each in floats))
        return compositions.capped_cross_entropy(
            logits, target.long(), weight, recipe.reduction, *recipe[2:]
        )

    if linear_bias is None:
        return [*by_autograd(loss, [input, linear_weight], upstream)[1], None]
    return by_autograd(loss, [input, linear_weight, linear_bias], upstream)[1]


class LinearLoss(torch.autograd.Function):
    """The float32 loss of `input`, `linear_weight`, `linear_bias`, `target` and `weight`.

    A reduced loss's gradients are known up to one factor, so its forward computes them, and the
    logits are made once. That cannot be where each row has its own factor, nor in float16, where
    the logits' gradient underflows unless it carries the loss scale.
    """

    @staticmethod
    def forward(
        ctx: Any,
        recipe: Recipe,
        wanted: list[bool],
        input: Tensor,
        linear_weight: Tensor,
        linear_bias: Tensor | None,
        target: Tensor,
        weight: Tensor | None,
    ) -> Tensor:
        operands = input, linear_weight, linear_bias, target, weight
        divisor = _divisor(target, weight, recipe)
        is_early = any(wanted) and recipe.reduction != "none" and recipe.dtype != torch.float16
        asked = (1 / divisor, wanted) if is_early else (None, _NONE)
        losses, *gradients = chunks.run(*operands, *asked, *recipe[1:])
        ctx.recipe, ctx.wanted = recipe, wanted
        ctx.save_for_backward(*operands, divisor, *(gradients if is_early else ()))
        return losses if recipe.reduction == "none" else losses.sum() / divisor  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        saved, recipe, wanted = ctx.saved_tensors, ctx.recipe, ctx.wanted
        operands, divisor, early = saved[:5], saved[5], saved[6:]
        obstacle = None if is_dynamo_compiling() else kinds.obstacle([upstream])
        if reason := "second derivatives" if torch.is_grad_enabled() else obstacle:
            reporting.admit_fallback(f"{chunks.NAME}_backward", reason)
            return None, None, *_by_pytorch(operands, recipe, upstream), None, None
        wide = early or chunks.run(*operands, upstream / divisor, wanted, *recipe[1:])[1:]
        gradients = [
            (_scaled(each, upstream, like) if early else each.to(like.dtype)) if is_wanted else None
            for each, like, is_wanted in zip(wide, operands[:3], wanted, strict=True)
        ]
        return None, None, *gradients, None, None
