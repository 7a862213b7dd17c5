"""Instance normalisation."""

from collections.abc import Iterable

from pydantic import Field

from miopy.problems.norms.across_batch import AFFINE, TRACKED
from miopy.problems.norms.running_norm import RunningNorm
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase, channels_last


class InstanceNorm(RunningNorm):
    """(input - mean) / sqrt(variance + eps) * weight + bias, for each channel of each sample."""

    op = "instance_norm"
    call_signature = (
        "input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps"
    )

    use_input_stats: bool = Field(
        True, description="Take each sample's statistics, and update the running ones with them."
    )

    @property
    def measures(self) -> bool:
        return self.use_input_stats

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("tracked", (5, 6, 9, 7), FP16, **TRACKED),
            SampleCase("volumes", (2, 2, 30, 40, 64), BFP16, BACKWARD, **AFFINE),
            SampleCase("pixels", (3, 24, 9, 7), FP32, first=channels_last, **TRACKED),
            SampleCase("frozen", (3, 4, 16), FP16, BACKWARD, use_input_stats=False, **TRACKED),
        ]
