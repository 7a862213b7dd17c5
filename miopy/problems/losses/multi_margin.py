"""The multi-class margin loss."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array, as_float32
from miopy.problems.losses.class_scores import ClassIndices, Labels
from miopy.problems.losses.loss import FORMULAS, beyond_kink
from miopy.problems.losses.row_loss import RowLoss
from miopy.problems.rowwise import RowFormula
from miopy.problems.sample_case import BACKWARD, FP16, SampleCase, of_channels


class MultiMarginLoss(ClassIndices, RowLoss):
    """The mean over the classes of max(0, margin - input[target] + input)^p, the target's aside."""

    op = "multi_margin_loss"
    call_signature = "input, target, p, margin, weight, *, reduction"

    p: Literal[1, 2] = Field(1, description="The power of each class's hinge.")
    margin: float = Field(1.0, description="The lead from which a class costs nothing.")

    def check(self) -> None:
        super().check()
        if len(self.input.shape) > 2 or not self.classes:
            raise ValueError(
                f"input: expected shape (C) or (N, C) with C > 0, got {self.input.shape}"
            )

    def loss_formula(self) -> RowFormula:
        defines, buffers, arguments, rows = self.labels()
        return RowFormula(
            FORMULAS / "multi_margin.hip",
            self.dims,
            rows=rows,
            sums=2,
            gathers=True,
            defines={**defines, "P": self.p},
            buffers=["input", *buffers],
            arguments=[*arguments, self.input.strides[-1], self.margin, 1 / self.classes],
        )

    def evaluate(self, arrays: Mapping[str, Array]) -> list[Answer]:
        labels, x = Labels(self, arrays), arrays["input"]
        gap = Answer(as_float32(self.margin) - labels.pick(x)).plus(Answer(x))
        counts = (gap.value > 0) & ~labels.hits
        size = np.where(counts, gap.value, 0.0)
        terms = np.where(np.isfinite(gap.value) & ~labels.hits, gap.terms, 0.0)
        if self.p == 2:
            powers, rates = Answer(size * size, 2 * size * terms), Answer(2 * size, 2 * terms)
        else:
            exact = Answer(gap.value, np.where(gap.value == 0, 0.0, terms))
            powers, rates = Answer(size, terms), beyond_kink(exact, counts, Answer(1.0))
        value, terms = rates.totalled(self.dims)
        slopes = Answer(
            np.where(labels.hits, -value, rates.value), np.where(labels.hits, terms, rates.terms)
        )
        both = (each.scaled(labels.weights) for each in (powers.totalled(self.dims), slopes))
        return [labels.masked(each.scaled(1 / self.classes)) for each in both]

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [SampleCase("weighted", (40, 1000), FP16, BACKWARD, p=2, weight=of_channels())]
