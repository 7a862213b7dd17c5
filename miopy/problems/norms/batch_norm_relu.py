"""Batch normalisation, an optional residual add and ReLU, fused."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import Field

from miopy.accuracy import TERM_TOLERANCE, Answer
from miopy.dtypes import Array
from miopy.problems.norms.across_batch import TRACKED, TRAINING, AcrossBatch
from miopy.problems.problem import Operands
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase, channels_last, typed
from miopy.problems.tensor import TensorDescriptor


class BatchNormReLU(AcrossBatch):
    """max(BatchNorm(input) + residual, 0)."""

    op = "batch_norm_relu"
    differentiable = ("input", "weight", "bias", "residual")
    call_signature = (
        "input, running_mean, running_var, weight, bias, training, momentum, eps, residual"
    )
    activation = "Rectified"

    residual: TensorDescriptor | None = Field(None, description="Added before the ReLU.")

    def backward_inputs(self) -> Operands:
        """With a residual the output tells where the gradient passes. Else that is found again."""
        kept = super().backward_inputs()
        return kept | {"output": self.result} if kept.pop("residual", None) else kept

    def activated(self, x: Answer) -> Answer:
        return Answer(np.where(x.value < 0, 0.0, x.value), x.terms + np.abs(x.value))

    def before_activation(self, x: Answer, upstream: Answer, arrays: Mapping[str, Array]) -> Answer:
        if self.residual:
            return Answer(np.where(arrays["output"] <= 0, 0.0, upstream.value))
        # Within its rounding of the kink, an element may count as on either side.
        is_unsure = np.abs(x.value) < TERM_TOLERANCE * x.terms
        doubt = np.where(is_unsure, 2 * np.abs(upstream.value) / TERM_TOLERANCE, 0.0)
        return Answer(np.where(x.value <= 0, 0.0, upstream.value), doubt)

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        last, wide = channels_last, typed(FP32)
        return [
            SampleCase("rectified", (3, 32, 9, 11), BFP16, BACKWARD, first=last, **TRAINING),
            SampleCase("added", (3, 32, 9, 11), FP16, first=last, residual=last, **TRAINING),
            SampleCase("two_gradients", (9, 5, 7, 7), BFP16, BACKWARD, residual=wide, **TRAINING),
            SampleCase("frozen_sum", (3, 5, 8), FP32, BACKWARD, residual=wide, **TRACKED),
            SampleCase(
                "residual_alone",
                (3, 5, 8),
                FP16,
                BACKWARD,
                smoke=False,
                residual=wide,
                wanted=["residual"],
                **TRAINING,
            ),
        ]
