"""The margin ranking loss."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic import Field

from miopy.accuracy import TERM_TOLERANCE, Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS, rectified
from miopy.problems.losses.pointwise_loss import PointwiseLoss
from miopy.problems.sample_case import BACKWARD, FP16, FP32, SampleCase, shaped
from miopy.problems.tensor import TensorDescriptor


class MarginRankingLoss(PointwiseLoss):
    """max(0, margin - target * (input1 - input2))."""

    op = "margin_ranking_loss"
    formula = FORMULAS / "margin_ranking.hip"
    target_values = "signs"
    differentiable = ("input1", "input2", "target")
    slope_signs, slope_operand = (-1, 1), "target"
    call_signature = "input1, input2, target, margin, *, reduction"

    input1: TensorDescriptor
    input2: TensorDescriptor
    target: TensorDescriptor
    margin: float = Field(0.0, description="The lead from which a pair costs nothing.")

    def check(self) -> None:
        ranks = {name: len(tensor.shape) for name, tensor in self.arguments.items()}
        if len(set(ranks.values())) > 1:
            raise ValueError(f"expected operands of one rank, got the ranks {ranks}")
        super().check()

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        masked: dict[str, Any] = {"save": True, "wanted": ("input1", "input2")}
        return [
            SampleCase("masked", (50, 61), FP16, BACKWARD, **masked),
            SampleCase("masked_row", (37, 64), FP32, BACKWARD, first=shaped(1, 64), **masked),
        ]

    @staticmethod
    def value(input1: Array, input2: Array, target: Array, margin: float) -> Answer:
        lead = target * (input1 - input2)
        return Answer(rectified(margin - lead), abs(margin) + np.abs(lead))

    @staticmethod
    def derivatives(input1: Array, input2: Array, target: Array, margin: float) -> list[Answer]:
        gap = margin - target * (input1 - input2)
        # Within rounding of the kink, though not on it, float32 may land on either side.
        unsure = (gap != 0) & (np.abs(gap) < TERM_TOLERANCE * abs(margin))
        return [
            Answer(
                np.where(gap >= 0, slope, 0.0),
                np.where(unsure, np.abs(slope) / TERM_TOLERANCE, 0.0),
            )
            for slope in (-target, target, input2 - input1)
        ]
