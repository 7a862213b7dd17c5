"""A residual add and root-mean-square normalisation, fused."""

from collections.abc import Iterable, Mapping

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.norms.norm import ResidualSum
from miopy.problems.norms.root_mean_square import Offset, RootMeanSquare
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    last_dims,
    transposed,
    typed,
)


class AddRMSNorm(RootMeanSquare, ResidualSum):
    """RMSNorm of input + residual, and that sum."""

    op = "add_rms_norm"
    differentiable = ("input", "residual", "weight")

    offset: Offset = 0.0

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return self.of_sum(super().reference, arrays)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return self.back_through_sum(super().reference_backward, arrays)

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        weight, once = last_dims(1), ["input", "weight"]
        return [
            SampleCase("one_gradient", (9, 4096), BFP16, BACKWARD, weight=weight, wanted=once),
            SampleCase(
                "wide_stream", (37, 128), BFP16, weight=last_dims(1, FP32), last=typed(FP32)
            ),
            SampleCase("ragged_sum", (5, 333), FP32, BACKWARD, weight=weight, offset=1.0),
            SampleCase("split_sum", (2, 40003), FP16, weight=weight),
            SampleCase("crossed_sum", (48, 40), FP16, BACKWARD, every=transposed, weight=weight),
        ]
