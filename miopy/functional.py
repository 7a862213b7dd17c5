"""The operators as one-line calls on NumPy, CuPy and other DLPack arrays.

Names and defaults are those of `torch.nn.functional`. A result is of the first operand's array
type and on its device, and a reduced loss has no dims.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from miopy import dtypes, problems, settings
from miopy.arrays import view
from miopy.execution import immediate
from miopy.execution.call import Arrays, Call, signature
from miopy.execution.memo import Memo
from miopy.problems import Operator
from miopy.problems.losses import RegressionLoss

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

# PyTorch's words, since users' warning filters match on them.
BROADCAST = (
    "Using a target size ({target}) that is different to the input size ({input}). This will "
    "likely lead to incorrect results due to broadcasting. Please ensure they have the same size."
)
IMPLICIT_DIM = (
    "Implicit dimension choice for {} has been deprecated. "
    "Change the call to include dim=X as an argument."
)

_IMMUTABLE = {type(None), int, float, str, np.int32, np.int64, np.float32, np.float64}
_calls: Memo[Hashable, tuple[Call, str | None]] = Memo()
immediate.MEMOS.append(_calls)


def _run(operator: type[Operator], arrays: Arrays, **parameters: Any) -> Any:
    values = parameters.values()
    if _IMMUTABLE.issuperset(map(type, values)):
        key = operator, signature(arrays), *map(type, arrays.values()), *values
        call, warning = _calls.get(key) or _calls.remember(
            key, _bind(_problem(operator, arrays, parameters), arrays)
        )
    else:  # such as a tensor of no dims, which is hashed by identity: only its value now counts
        problem = _problem(operator, arrays, parameters)
        key = problem.key, signature(arrays), *map(type, arrays.values())
        call, warning = _calls.get(key) or _calls.remember(key, _bind(problem, arrays))
    if warning:
        settings.warn(warning)
    return call(arrays)["output"]


def _problem(operator: type[Operator], arrays: Arrays, parameters: dict[str, Any]) -> Operator:
    described = {name: view(array, name).layout._asdict() for name, array in arrays.items()}
    return operator(**described, **parameters)


def _bind(problem: Operator, arrays: Arrays) -> tuple[Call, str | None]:
    """The call, and the warning that PyTorch gives with it."""
    shapes, warning = {name: tensor.shape for name, tensor in problem.arguments.items()}, None
    if isinstance(problem, problems.SoftmaxOperator) and problem.dim is None:
        warning = IMPLICIT_DIM.format(problem.op)
    elif isinstance(problem, RegressionLoss) and shapes["input"] != shapes["target"]:
        warning = BROADCAST.format(**shapes)
    return immediate.bind(problem, arrays), warning


def _named(dtype: Any) -> str | None:
    return None if dtype is None else dtypes.name_of(dtype)


def _labelled(input: Any, target: Any, weight: Any) -> Arrays:
    return {"input": input, "target": target} | ({} if weight is None else {"weight": weight})


def softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
    """exp(input), normalised to sum to 1 along `dim`. `dtype` is the result's."""
    return _run(problems.Softmax, {"input": input}, dim=dim, output_dtype=_named(dtype))


def log_softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
    """The logarithm of softmax."""
    return _run(problems.LogSoftmax, {"input": input}, dim=dim, output_dtype=_named(dtype))


def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    """Minus the input at each position's target class."""
    arrays = _labelled(input, target, weight)
    return _run(problems.NLLLoss, arrays, ignore_index=ignore_index, reduction=reduction)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """Log-softmax over the classes and NLL, fused."""
    return _run(
        problems.CrossEntropyLoss,
        _labelled(input, target, weight),
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """|input - target|."""
    return _run(problems.L1Loss, {"input": input, "target": target}, reduction=reduction)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """(input - target) squared."""
    return _run(problems.MSELoss, {"input": input, "target": target}, reduction=reduction)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Any:
    """Quadratic within `beta` of the target, and of slope 1 beyond."""
    arrays = {"input": input, "target": target}
    return _run(problems.SmoothL1Loss, arrays, reduction=reduction, beta=beta)


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Any:
    """Quadratic within `delta` of the target, and of slope `delta` beyond."""
    arrays = {"input": input, "target": target}
    return _run(problems.HuberLoss, arrays, reduction=reduction, delta=delta)


def margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Any:
    """max(0, margin - target * (input1 - input2))."""
    arrays = {"input1": input1, "input2": input2, "target": target}
    return _run(problems.MarginRankingLoss, arrays, margin=margin, reduction=reduction)


def hinge_embedding_loss(
    input: Any, target: Any, margin: float = 1.0, *, reduction: str = "mean"
) -> Any:
    """The input where the target is 1, and max(0, margin - input) where it is -1."""
    arrays = {"input": input, "target": target}
    return _run(problems.HingeEmbeddingLoss, arrays, margin=margin, reduction=reduction)


def soft_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """log(1 + exp(-target * input))."""
    return _run(problems.SoftMarginLoss, {"input": input, "target": target}, reduction=reduction)
