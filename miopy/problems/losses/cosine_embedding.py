"""The cosine embedding loss."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer, total
from miopy.dtypes import Array, as_float32, element_type
from miopy.problems.losses.loss import FORMULAS, beyond_kink, rectified
from miopy.problems.losses.row_loss import RowLoss
from miopy.problems.problem import Operands
from miopy.problems.rowwise import RowFormula
from miopy.problems.sample_case import BACKWARD, BFP16, SampleCase
from miopy.problems.tensor import TensorDescriptor, dense, expect_shape

_EPS = as_float32(1e-12)
"""PyTorch adds this to each squared norm."""


class CosineEmbeddingLoss(RowLoss):
    """1 - cosine where the target is 1, and max(0, cosine - margin) where it is -1."""

    op = "cosine_embedding_loss"
    differentiable = ("input1", "input2")
    target_values = "signs"
    call_signature = "input1, input2, target, margin, *, reduction"

    input1: TensorDescriptor
    input2: TensorDescriptor
    target: TensorDescriptor = Field(description="A sign for each pair of rows, or one for all.")
    margin: float = Field(0.0, description="The cosine up to which an unlike pair costs nothing.")

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        return {"input1": first, "input2": first, "target": dense(first.shape[:-1], first.dtype)}

    def check(self) -> None:
        super().check()
        if len(self.input1.shape) not in (1, 2):
            raise ValueError(f"input1: expected shape (D) or (N, D), got {self.input1.shape}")
        if self.target.shape != (1,) * len(self.positions):
            expect_shape("target", self.target, self.positions)

    def loss_formula(self) -> RowFormula:
        return RowFormula(
            FORMULAS / "cosine_embedding.hip",
            self.dims,
            rows=["target"],
            sums=3,
            defines={"TARGET": element_type(self.target.dtype)},
            buffers=["target"],
            arguments=[self.margin, _EPS],
        )

    def evaluate(self, arrays: Mapping[str, Array]) -> list[Answer]:
        a, b, target = arrays["input1"], arrays["input2"], np.expand_dims(arrays["target"], -1)
        first, second = (total(x * x, self.dims) + _EPS for x in (a, b))
        product, scale = Answer(a * b).totalled(self.dims), 1 / np.sqrt(first * second)
        wanted = np.where(target == 1, 1.0, as_float32(self.margin))
        gap = product.scaled(scale).minus(Answer(wanted))
        loss = np.where(target == 1, -gap.value, np.where(target == -1, rectified(gap.value), 0.0))
        share = np.where(target == 1, -1.0, np.where((target == -1) & (gap.value >= 0), 1.0, 0.0))
        kink = Answer(gap.value, np.where(target == -1, gap.terms, 0.0))
        slopes = (
            Answer(y).minus(product.scaled(x / square))
            for x, y, square in ((a, b, first), (b, a, second))
        )
        return [
            Answer(loss, gap.terms),
            *(beyond_kink(kink, share, each.scaled(scale)) for each in slopes),
        ]

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [SampleCase("one_sign", (37, 768), BFP16, BACKWARD, target=dense((1,), "int64"))]
