"""PyTorch's signature, and what goes to PyTorch."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from miopy.errors import MiopyError
from miopy.torch import compositions, fallback, kinds, reporting
from miopy.torch.kinds import is_autocasting, product_dtype
from miopy.torch.linear_loss.chunks import NAME
from miopy.torch.linear_loss.gradients import LinearLoss, Recipe

original = getattr(F, NAME, None)
"""PyTorch's, from 2.13 on."""
_OPERANDS = ("input", "linear_weight", "linear_bias", "target", "weight")


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, without all the logits.

    With `softcap` they first become `softcap * tanh(logits / softcap)`. `z_loss` times the square
    of their logsumexp is added to each position's loss, and is weighted as its class is.
    """
    if not (softcap is None or 0 < softcap < math.inf) or not 0 <= z_loss < math.inf:
        raise MiopyError(f"expected softcap > 0 and z_loss >= 0, got {softcap} and {z_loss}")
    operands = input, linear_weight, linear_bias, target, weight
    chosen = reduction, ignore_index, label_smoothing
    reason = "options=" if options is not None else obstacle(operands, *chosen)
    if not reason:
        loss = float32_loss(operands, *chosen, softcap, z_loss)
        return loss if is_autocasting(input) else loss.to(input.dtype)
    if original and softcap is None and not z_loss and reason != fallback.EXPORT:
        loss = original(
            input,
            linear_weight,
            target,
            linear_bias=linear_bias,
            weight=weight,
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )
    else:
        loss = _unchunked(operands, *chosen, softcap, z_loss)
    reporting.admit_fallback(NAME, reason, reason == fallback.EXPORT)
    return loss


def obstacle(
    operands: tuple[Any, ...], reduction: str, ignore_index: int | None, label_smoothing: float
) -> str | None:
    """Why `float32_loss` cannot take the tensors of `_OPERANDS`, of which some may be None."""
    given = {name: each for name, each in zip(_OPERANDS, operands, strict=True) if each is not None}
    names, tensors = tuple(given), tuple(given.values())
    if reason := fallback.obstacle_in_kind(tensors):
        return reason
    input, linear_weight, linear_bias, target, weight = operands
    if target.dtype in kinds.FLOATS:
        return "probability targets"
    if reason := fallback.obstacle_in_operands(names, tensors, _OPERANDS[:3]):
        return reason
    if linear_weight.dim() != 2:
        return "a linear_weight that is no matrix"
    classes, features = linear_weight.shape
    fits = (
        input.dim() in (1, 2)
        and classes > 0
        and input.shape == (*target.shape, features)
        and all(each is None or each.shape == (classes,) for each in (linear_bias, weight))
        and all(
            each is None or product_dtype(each) == product_dtype(input) for each in operands[1:3]
        )
    )
    if not fits:
        return "these shapes or dtypes"
    is_valid = (
        reduction in ("none", "sum", "mean")
        and (ignore_index is None or type(ignore_index) is int)
        and not isinstance(label_smoothing, Tensor)
        and 0 <= label_smoothing <= 1
    )
    return None if is_valid else "these parameters"


def float32_loss(
    operands: tuple[Any, ...],
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Tensor:
    input, linear_weight, linear_bias, target, weight = operands
    ignored = -100 if ignore_index is None else ignore_index
    recipe = Recipe(reduction, product_dtype(input), ignored, label_smoothing, softcap, z_loss)
    trains = torch.is_grad_enabled()
    wanted = [trains and each is not None and each.requires_grad for each in operands[:3]]
    is_batch = input.dim() == 2
    rows, targets = (input, target) if is_batch else (input[None], target[None])
    if trains and not torch.compiler.is_compiling():  # autograd saves no inference tensor
        targets, weight = (
            t.clone() if t is not None and t.is_inference() else t for t in (targets, weight)
        )
    loss: Tensor = LinearLoss.apply(
        recipe, wanted, rows, linear_weight, linear_bias, targets, weight
    )  # type: ignore[no-untyped-call]
    return loss if is_batch else loss.reshape(())


def _unchunked(
    operands: tuple[Any, ...], reduction: str, ignore_index: int | None, *rest: Any
) -> Tensor:
    input, linear_weight, linear_bias, target, weight = operands
    if input.dim() not in (1, 2) or linear_weight.dim() < 2:
        raise RuntimeError(
            f"expected an input of 1 or 2 dims and a linear_weight of 2 or more, got shapes "
            f"{tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    outputs = linear_weight.shape[:-1]
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"linear_bias: expected shape {outputs}, got {linear_bias.shape}")
    if target.is_floating_point() and ignore_index is not None:
        raise RuntimeError("ignore_index: expected none, since the targets are probabilities")
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = torch.unflatten(F.linear(input, linear_weight.flatten(0, -2), bias), -1, outputs)
    target = target if target.is_floating_point() else target.long()
    ignored = -100 if ignore_index is None else ignore_index
    return compositions.capped_cross_entropy(logits, target, weight, reduction, ignored, *rest)
