"""A residual add and layer normalisation, fused."""

from collections.abc import Iterable, Mapping
from typing import Any

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.norms.centred_norm import CentredNorm
from miopy.problems.norms.norm import ResidualSum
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


class AddLayerNorm(CentredNorm, ResidualSum):
    """LayerNorm of input + residual, and that sum."""

    op = "add_layer_norm"
    differentiable = ("input", "residual", "weight", "bias")

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return self.of_sum(super().reference, arrays)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return self.back_through_sum(super().reference_backward, arrays)

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        row, wide = last_dims(1), last_dims(1, FP32)
        affine: dict[str, Any] = {"weight": wide, "bias": wide}
        return [
            SampleCase(
                "autocast", (19, 768), BFP16, last=typed(FP32), output_dtype=BFP16, **affine
            ),
            SampleCase("two_gradients", (37, 128), BFP16, BACKWARD, last=typed(FP32), **affine),
            SampleCase("split_sum", (2, 40003), FP16, bias=row),
            SampleCase("crossed_sum", (48, 40), FP16, BACKWARD, every=transposed, weight=row),
        ]
