"""Layer normalisation."""

from collections.abc import Iterable

from miopy.problems.norms.centred_norm import CentredNorm
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    last_dims,
    transposed,
)


class LayerNorm(CentredNorm):
    """(input - mean) / sqrt(variance + eps) * weight + bias, over the last dims."""

    op = "layer_norm"
    call_signature = "input, normalized_shape, weight, bias, eps"

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        row, wide = last_dims(1), last_dims(1, FP32)
        return [
            SampleCase("affine", (75, 96), FP16, weight=wide, bias=wide),
            SampleCase("both_sums", (37, 768), BFP16, BACKWARD, weight=row, bias=row),
            SampleCase("bias_alone", (21, 333), FP32, BACKWARD, bias=row, first=transposed),
        ]
