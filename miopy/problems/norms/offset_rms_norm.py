"""Root-mean-square normalisation whose weight is stored as its distance from an offset."""

from collections.abc import Iterable

from miopy.problems.norms.root_mean_square import Offset, RootMeanSquare
from miopy.problems.sample_case import BACKWARD, BFP16, FP32, SampleCase, last_dims


class OffsetRMSNorm(RootMeanSquare):
    """RMSNorm that scales by offset + weight."""

    op = "offset_rms_norm"

    offset: Offset = 1.0

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("gemma", (9, 2304), BFP16, weight=last_dims(1)),
            SampleCase("gemma_ragged", (19, 333), FP32, BACKWARD, weight=last_dims(1)),
        ]
