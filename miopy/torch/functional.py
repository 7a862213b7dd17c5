"""`torch.nn.functional`, with miopy's eleven operators in place of PyTorch's.

Any other name is PyTorch's own, so that this module can be imported as `F`.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from miopy.problems.activations.softmax_operator import IMPLICIT_DIM
from miopy.torch import handover, operators
from miopy.torch.dispatch import run
from miopy.torch.operators import Op, OptionValues

__all__ = [
    "cross_entropy",
    "hinge_embedding_loss",
    "huber_loss",
    "l1_loss",
    "log_softmax",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch.nn.functional, name)


def _warn(message: str, stacklevel: int = 3) -> None:
    # The messages are PyTorch's, since users' warning filters match on them.
    if not is_dynamo_compiling():  # where a warning would break the graph
        warnings.warn(message, stacklevel=stacklevel + 1)


def _reduction(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce, emit_warning=False)
        _warn(
            "size_average and reduce args will be deprecated, "
            f"please use reduction='{reduction}' instead."
        )
    elif reduction == "elementwise_mean":
        _warn("reduction='elementwise_mean' is deprecated. Please use reduction='mean' instead.")
        return "mean"
    return reduction


def _implicit_dim(name: str, input: Tensor, stacklevel: int) -> int:
    _warn(IMPLICIT_DIM.format(name), stacklevel)
    return 0 if input.dim() in (0, 1, 3) else 1


def _weighted(
    op: Op, input: Tensor, target: Tensor, weight: Tensor, options: OptionValues
) -> Tensor:
    handover.permit(op, "element weights")
    return handover.call(op, options, input, target, weight=weight)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """exp(input), normalised to sum to 1 along `dim`."""
    if dim is None:
        dim = _implicit_dim("softmax", input, _stacklevel)
    return run(operators.SOFTMAX, (input,), (dim, dtype))


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """The logarithm of softmax."""
    if dim is None:
        dim = _implicit_dim("log_softmax", input, _stacklevel)
    return run(operators.LOG_SOFTMAX, (input,), (dim, dtype))


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the input at each position's target class."""
    tensors = (input, target) if weight is None else (input, target, weight)
    return run(operators.NLL, tensors, (_reduction(reduction, size_average, reduce), ignore_index))


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Log-softmax over the classes and NLL, fused."""
    tensors = (input, target) if weight is None else (input, target, weight)
    options = _reduction(reduction, size_average, reduce), ignore_index, label_smoothing
    return run(operators.CROSS_ENTROPY, tensors, options)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """|input - target|."""
    options = (_reduction(reduction, size_average, reduce),)
    if weight is not None:
        return _weighted(operators.L1, input, target, weight, options)
    return run(operators.L1, (input, target), options)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """(input - target) squared."""
    options = (_reduction(reduction, size_average, reduce),)
    if weight is not None:
        return _weighted(operators.MSE, input, target, weight, options)
    return run(operators.MSE, (input, target), options)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Quadratic within `beta` of the target, and of slope 1 beyond."""
    options = _reduction(reduction, size_average, reduce), beta
    return run(operators.SMOOTH_L1, (input, target), options)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Quadratic within `delta` of the target, and of slope `delta` beyond."""
    options = _reduction(reduction), delta
    if weight is not None:
        return _weighted(operators.HUBER, input, target, weight, options)
    return run(operators.HUBER, (input, target), options)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target * (input1 - input2))."""
    options = _reduction(reduction, size_average, reduce), margin
    return run(operators.MARGIN_RANKING, (input1, input2, target), options)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is 1, and max(0, margin - input) where it is -1."""
    options = _reduction(reduction, size_average, reduce), margin
    return run(operators.HINGE_EMBEDDING, (input, target), options)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input))."""
    options = (_reduction(reduction, size_average, reduce),)
    return run(operators.SOFT_MARGIN, (input, target), options)
