"""The family of losses that sum something along each row, and have one value for each."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from miopy import symbolic
from miopy.accuracy import Answer
from miopy.dtypes import Array, element_type
from miopy.problems.losses.loss import Loss
from miopy.problems.problem import SAVED, Problem
from miopy.problems.rowwise import MAX_INDEXED_LENGTH, RowFormula, RowwiseOperator
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase, transposed
from miopy.problems.tensor import TensorDescriptor, dense, expect_float, expect_shape

_SHORT_ROW = 128
"""Up to this length, a row's statistics are cheaper to compute again than to keep."""


def saved_rows(rows: int, length: int, short: int, floats: int) -> TensorDescriptor:
    """Two floats, and then so many for each row if they are not `short`.

    With no comparison, and never of size 1, one compiled graph serves rows of any length.
    """
    is_long = symbolic.call(min, length // (short + 1), 1)
    return dense((2 + floats * rows * is_long,), "float32")


class RowLoss(RowwiseOperator, Loss):
    """Its `differentiable` operands have one shape, and are the rows."""

    @abstractmethod
    def loss_formula(self) -> RowFormula:
        """The host's side of its `struct Loss`, less what kernels/losses/row_loss.hip sees to."""

    @abstractmethod
    def evaluate(self, arrays: Mapping[str, Array]) -> Sequence[Answer]:
        """The reference: each row's loss, with `dims` kept, and then its derivatives."""

    @property
    def _first(self) -> TensorDescriptor:
        return self.arguments[self.differentiable[0]]

    @property
    def dims(self) -> tuple[int, ...]:
        """Those along which a row runs: the last, if there is one."""
        return tuple(range(len(self._first.shape))[-1:])

    @property
    def positions(self) -> tuple[int, ...]:
        """The shape without `dims`."""
        return tuple(size for dim, size in enumerate(self._first.shape) if dim not in self.dims)

    @property
    def length(self) -> int:
        return math.prod(self._first.shape[dim] for dim in self.dims)

    @property
    def _order(self) -> list[int]:
        """The dims of `positions`, in the order that the first operand has them."""
        kept = [dim for dim in self._first.layout.order if dim not in self.dims]
        return [sorted(kept).index(dim) for dim in kept]

    @property
    def mean_of(self) -> int:
        return math.prod(self.positions) if self.reduction == "mean" else 1

    def check(self) -> None:
        for name in self.differentiable:
            expect_float(name, self.arguments[name])
            expect_shape(name, self.arguments[name], self._first.shape)
        if self.length > MAX_INDEXED_LENGTH:
            raise ValueError(f"expected rows of at most {MAX_INDEXED_LENGTH}, got {self.length}")

    def default_output(self) -> TensorDescriptor:
        floats = {self.arguments[name].dtype for name in self.differentiable}
        dtype = floats.pop() if len(floats) == 1 else "float32"
        return (
            dense(self.positions, dtype, self._order)
            if self.reduction == "none"
            else dense((), dtype)
        )

    def default_saved(self) -> TensorDescriptor | None:
        if not self.save:
            return None
        return saved_rows(
            math.prod(self.positions), self.length, _SHORT_ROW, self.loss_formula().sums + 1
        )

    def row_formula(self, problem: Problem) -> RowFormula:
        own, backward, reduces = self.loss_formula(), problem is not self, self.reduction != "none"
        losses = "grad_output" if backward else "output"
        saves_rows = self.save and self.length > _SHORT_ROW
        return dataclasses.replace(
            own,
            inputs=self.differentiable,
            outputs=[f"grad_{name}" for name in self.differentiable],
            rows=[losses, *own.rows],
            sums=0 if backward and saves_rows else own.sums,
            totals=int(reduces and not backward),
            row_order=self._order,
            defines={
                **own.defines,
                "LOSS": element_type(problem.operands[losses].dtype),
                "BACKWARD": backward,
                "REDUCED": reduces,
                "SAVES_ROWS": saves_rows,
                "KEPT_SUMS": own.sums,
            },
            buffers=[losses, SAVED if self.save else None, *own.buffers],
            arguments=[*own.arguments, self.mean_of],
        )

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        value, terms = self.evaluate(arrays)[0]
        losses = Answer(np.reshape(value, self.positions), np.reshape(terms, self.positions))
        return {
            "output": losses if self.reduction == "none" else losses.summed().scaled(self._factor)
        }

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        losses, *slopes = self.evaluate(arrays)
        upstream = arrays["grad_output"] * self._factor
        if self.reduction == "none":
            upstream = np.reshape(upstream, losses.value.shape)
        pairs = zip(self.differentiable, slopes, strict=True)
        return {f"grad_{name}": slope.scaled(upstream) for name, slope in pairs}

    @property
    def _factor(self) -> float:
        return 1 / self.mean_of if self.mean_of else math.inf

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("one_row", (7,), FP32, BACKWARD, reduction="none", smoke=False),
            SampleCase("no_columns", (3, 0), FP32, reduction="sum", save=True, smoke=False),
            SampleCase("many_rows", (5003, 10), FP16, output_dtype=FP32, smoke=False),
            SampleCase("saved_rows", (5, 333), BFP16, BACKWARD, save=True, reduction="none"),
            SampleCase("across", (72, 21), FP16, BACKWARD, every=transposed, smoke=False),
            SampleCase("interleaved", (3, 1501), FP32, BACKWARD, every=transposed, smoke=False),
            SampleCase("split", (2, 40003), FP32, save=True, reduction="none"),
        ]
