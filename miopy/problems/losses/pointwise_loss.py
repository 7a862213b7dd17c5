"""The family of losses that are a formula of one element of each operand."""

import math
from collections.abc import Iterable
from typing import ClassVar, Literal, Self

from pydantic import Field

from miopy import symbolic
from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import Loss
from miopy.problems.pointwise import PointwiseOperator
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    padded,
    repeated,
    shaped,
    transposed,
    typed,
)
from miopy.problems.tensor import TensorDescriptor, dense

# PyTorch's words, since users' warning filters match on them.
BROADCAST = (
    "Using a target size ({}) that is different to the input size ({}). This will "
    "likely lead to incorrect results due to broadcasting. Please ensure they have the same size."
)
NOT_A_DIVERGENCE = (
    "reduction: 'mean' divides the total loss by both the batch size and the support size."
    "'batchmean' divides only by the batch size, and aligns with the KL div math definition."
    "'mean' will be changed to behave the same as 'batchmean' in the next major release."
)


class PointwiseLoss(PointwiseOperator, Loss):
    """A loss whose operands broadcast against each other. Its `formula` defines `struct Loss`."""

    formula_struct: ClassVar[str] = "Loss"
    _engine_fields: ClassVar[tuple[str, ...]] = tuple(Loss.model_fields)
    sampled_on: ClassVar[tuple[str, ...]] = (
        *("l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss"),
        *("margin_ranking_loss", "hinge_embedding_loss", "soft_margin_loss"),
    )

    @property
    def sums_elements(self) -> bool:
        return self.reduction != "none"

    @property
    def _mean_of(self) -> int:
        return math.prod(self.shape) if self.reduction == "mean" else 1

    @property
    def output_factor(self) -> float:
        return 1 / self._mean_of if self._mean_of else math.inf

    def default_saved(self) -> TensorDescriptor | None:
        return dense(self.shape, "int8", self.order) if self.save and self.slope_signs else None

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("rank0", (), FP32, reduction="none"),
            SampleCase("empty_mean", (3, 0), FP16, BACKWARD, last=shaped(3, 1)),
            SampleCase("tails", (4099,), FP16, reduction="none"),
            SampleCase("ticket", (70001,), FP32),
            SampleCase("ticket_16bit", (301, 257), BFP16, reduction="sum", output_dtype=FP32),
            SampleCase("permuted", (8, 5, 24), FP16, BACKWARD, every=transposed, reduction="none"),
            SampleCase(
                "padded_vectors",
                (33, 48),
                FP16,
                every=padded(8),
                results=padded(16),
                reduction="none",
            ),
            SampleCase("transposed", (72, 136), FP16, last=transposed, reduction="none"),
            SampleCase("transposed_sum", (67, 3, 45), FP32, last=transposed, reduction="sum"),
            SampleCase("transposed_back", (40, 76), BFP16, BACKWARD, first=transposed),
            SampleCase(
                "broadcast_row", (37, 64), FP32, BACKWARD, last=shaped(1, 64), reduction="none"
            ),
            SampleCase("broadcast_column", (37, 64), FP16, BACKWARD, last=shaped(37, 1)),
            SampleCase(
                "broadcast_both", (29, 1), FP32, BACKWARD, last=shaped(1, 45), reduction="sum"
            ),
            SampleCase("sum_back_split", (3000, 12), FP32, BACKWARD, last=shaped(1, 12)),
            SampleCase("sum_back_scalar", (20011,), BFP16, BACKWARD, last=shaped(1)),
            SampleCase(
                "upstream0", (31, 40), FP32, BACKWARD, upstream=repeated(), reduction="none"
            ),
            SampleCase("int8_target", (1031,), FP16, last=typed("int8")),
            SampleCase("int64_target", (1031,), FP32, BACKWARD, last=typed("int64")),
            SampleCase("int32_target", (24, 32), BFP16, last=typed("int32"), reduction="none"),
            SampleCase("mixed", (1500,), FP16, BACKWARD, last=typed(FP32), results=typed(BFP16)),
            SampleCase("saved", (50, 61), FP16, BACKWARD, save=True),
            SampleCase("saving", (50, 61), FP32, save=True, reduction="none"),
        ]


class RegressionLoss(PointwiseLoss):
    """A loss whose target is meant to have the input's shape."""

    differentiable: ClassVar[tuple[str, ...]] = ("input", "target")

    input: TensorDescriptor
    target: TensorDescriptor

    def caller_warning(self) -> str | None:
        shapes = self.target.shape, self.input.shape
        return symbolic.call(BROADCAST.format, *shapes) if shapes[0] != shapes[1] else None


class Divergence(PointwiseLoss):
    """A loss between two distributions, a pair for each index of the input's dim 0."""

    differentiable: ClassVar[tuple[str, ...]] = ("input", "target")
    target_values = "probabilities"

    input: TensorDescriptor
    target: TensorDescriptor
    reduction: Literal["none", "sum", "mean", "batchmean"] = Field(  # type: ignore[assignment]
        "mean", description='How the losses are combined: "batchmean" is the mean of the pairs.'
    )

    @classmethod
    def training_case(cls, first: TensorDescriptor) -> Self:
        return super().training_case(first).model_copy(update={"reduction": "batchmean"})

    @property
    def _mean_of(self) -> int:
        is_by_pair = self.reduction == "batchmean"
        return math.prod(self.input.shape[:1]) if is_by_pair else super()._mean_of

    def caller_warning(self) -> str | None:
        return NOT_A_DIVERGENCE if self.reduction == "mean" else None


def opposed(slope: Array) -> tuple[Answer, Answer]:
    """The derivatives of a function of `input - target`."""
    return Answer(slope), Answer(-slope)
