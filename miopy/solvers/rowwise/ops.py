"""An operator on rows as its kernels see it: the host's side of rowwise/op.hip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from miopy.accuracy import as_float32
from miopy.layout import dense_strides
from miopy.plan import Argument
from miopy.problems import (
    Backward,
    ClassLoss,
    CrossEntropyLoss,
    LogSoftmax,
    Problem,
    SoftmaxOperator,
)


@dataclass(frozen=True)
class RowOp:
    file: str
    defines: Mapping[str, int | str]
    scalars: Sequence[Argument]
    """What its struct holds after `pointers` and any Targets."""
    dims: tuple[int, ...]
    """The dims along which a row runs."""
    tensors: tuple[str | None, str | None, str | None]
    """The operands `a`, `b` and `out`."""
    sums: int
    row_strides: Sequence[Sequence[int]] = ()
    """Over the other dims, those of a row's number, target and loss, if the operator has them."""
    pointers: Sequence[str] = ()


def row_op(problem: Problem) -> RowOp:
    operator = problem.operator
    if isinstance(operator, SoftmaxOperator):
        return _softmax(operator, isinstance(problem, Backward))
    return _class_loss(cast(ClassLoss, operator), problem)


def _softmax(operator: SoftmaxOperator, backward: bool) -> RowOp:
    return RowOp(
        "softmax.hip",
        {
            "LOG": isinstance(operator, LogSoftmax),
            "BACKWARD": backward,
            "BLENDS": operator.updates_result,
        },
        [operator.alpha, operator.beta],
        operator.dims,
        ("output", "grad_output", "grad_input") if backward else ("input", None, "output"),
        sums=1,
    )


def _class_loss(loss: ClassLoss, problem: Problem) -> RowOp:
    backward, shape = isinstance(problem, Backward), loss.target.shape
    losses = problem.operands["grad_output" if backward else "output"].layout.broadcast_to(shape)
    # Rows are numbered by the problem alone, so that any backward finds what any forward saved.
    row_strides = [dense_strides(shape, loss.order), loss.target.strides, losses.strides]
    if not isinstance(loss, CrossEntropyLoss):
        tensors = (None, None, "grad_input")
        return RowOp("nll_backward.hip", {}, [], (loss.axis,), tensors, 0, row_strides)
    smoothing = as_float32(loss.label_smoothing)
    is_smoothed, is_long = smoothing > 0, loss.classes > 256
    sums = 1 + (not is_long) + 2 * is_smoothed
    if backward:
        sums = 0 if loss.saves_rows else 1 + is_smoothed
    return RowOp(
        "cross_entropy.hip",
        {
            "BACKWARD": backward,
            "SMOOTHED": is_smoothed,
            "LONG_ROWS": is_long and not backward,
            "SAVES_ROWS": loss.saves_rows,
        },
        [loss.input.strides[loss.axis], 1 - smoothing, smoothing / max(loss.classes, 1)],
        (loss.axis,),
        ("input", None, "grad_input" if backward else None),
        sums,
        row_strides,
        pointers=["input"],
    )
