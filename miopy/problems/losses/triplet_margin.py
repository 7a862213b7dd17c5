"""The triplet margin loss."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array, as_float32
from miopy.problems.losses.loss import FORMULAS, beyond_kink, rectified
from miopy.problems.losses.p_norm import norm_kernel, p_norm
from miopy.problems.losses.row_loss import RowLoss
from miopy.problems.rowwise import RowFormula
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase
from miopy.problems.tensor import TensorDescriptor


class TripletMarginLoss(RowLoss):
    """max(0, margin + the anchor's distance to the positive - that to the negative)."""

    op = "triplet_margin_loss"
    differentiable = ("anchor", "positive", "negative")
    call_signature = "anchor, positive, negative, margin, p, eps, swap, *, reduction"

    anchor: TensorDescriptor
    positive: TensorDescriptor
    negative: TensorDescriptor
    margin: float = Field(1.0, gt=0, description="The lead from which a triplet costs nothing.")
    p: float = Field(2.0, description="The order of the norm along the last dim.")
    eps: float = Field(1e-6, description="What is added to each difference.")
    swap: bool = Field(False, description="Take the negative's distance to the nearer of the two.")

    def check(self) -> None:
        super().check()
        if not self.length and not 0 <= self.p < math.inf:
            raise ValueError(f"p: a row of no elements has no norm of order {self.p}")

    def loss_formula(self) -> RowFormula:
        defines, sums = norm_kernel(as_float32(self.p))
        return RowFormula(
            FORMULAS / "triplet_margin.hip",
            self.dims,
            sums=sums * (2 + self.swap),
            defines={**defines, "SWAP": self.swap},
            arguments=[self.p, self.margin, self.eps],
        )

    def evaluate(self, arrays: Mapping[str, Array]) -> list[Answer]:
        a, b, c = (arrays[name] for name in self.differentiable)
        margin, p, eps = map(as_float32, (self.margin, self.p, self.eps))
        pairs = (a, b), (a, c), (b, c) if self.swap else (a, c)
        (near, pull), (far, push), (across, swapped) = (
            p_norm(x - y + eps, p, self.dims) for x, y in pairs
        )
        lead = far.minus(across) if self.swap else Answer(-1.0)
        nearer = Answer(np.minimum(far.value, across.value), far.terms)
        gap = near.minus(nearer).plus(Answer(margin))
        push = beyond_kink(lead, (1 - np.sign(lead.value)) / 2, push)
        swapped = beyond_kink(lead, (1 + np.sign(lead.value)) / 2, swapped)
        slopes = pull.minus(push), pull.plus(swapped).scaled(-1), push.plus(swapped)
        return [
            Answer(rectified(gap.value), gap.terms),
            *(beyond_kink(gap, gap.value >= 0, each) for each in slopes),
        ]

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("euclidean", (3, 9, 512), FP32, BACKWARD, swap=True),
            SampleCase("manhattan", (33, 64), FP16, BACKWARD, p=1, margin=9),
            SampleCase("counted", (9, 40), BFP16, p=0, eps=0, smoke=False),
            SampleCase("largest", (2, 40003), BFP16, BACKWARD, p=math.inf),
            SampleCase("smallest", (40, 300), FP16, BACKWARD, p=-math.inf, save=True, smoke=False),
            SampleCase("reciprocal", (300, 9), FP32, BACKWARD, p=-1.5, swap=True, smoke=False),
            SampleCase("steep", (2, 9001), FP32, p=100, swap=True, smoke=False),
        ]
