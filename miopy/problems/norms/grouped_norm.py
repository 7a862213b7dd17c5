"""What the group norms share."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from pydantic import Field

from miopy.problems.norms.channel_norm import ChannelNorm
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    channels_last,
    flipped,
    of_channels,
)
from miopy.problems.tensor import TensorDescriptor

_USUAL_GROUPS = 32


def affine_groups(count: int) -> dict[str, Any]:
    """For sample cases."""
    return {"num_groups": count, "weight": of_channels(), "bias": of_channels()}


class GroupedNorm(ChannelNorm):
    sampled_on: ClassVar[tuple[str, ...]] = ("group_norm",)

    num_groups: int = Field(1, gt=0, description="Into how many groups the channels fall.")

    @property
    def members(self) -> int:
        return max(self.input.shape[1] // self.num_groups, 1)

    def check(self) -> None:
        super().check()
        shape = self.input.shape
        if shape[1] % self.num_groups:
            raise ValueError(f"num_groups: expected a divisor of {shape[1]}, got {self.num_groups}")
        if shape[0] * self.count == 1:
            raise ValueError(f"input: expected more than one element for each group, got {shape}")

    @classmethod
    def training_case(cls, first: TensorDescriptor) -> Self:
        groups = math.gcd(*first.shape[1:2], _USUAL_GROUPS)
        return super().training_case(first).model_copy(update={"num_groups": groups})

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        last, groups = channels_last, affine_groups
        return [
            SampleCase("planes", (3, 20, 8, 16), FP16, BACKWARD, more_configs=2, **groups(2)),
            SampleCase("pixels", (3, 40, 9, 11), BFP16, first=last, more_configs=2, **groups(4)),
            SampleCase("many_pixels", (2, 24, 70, 40), FP16, BACKWARD, first=last, **groups(8)),
            SampleCase("odd_pixels", (2, 6, 30, 27), FP32, BACKWARD, first=last, **groups(2)),
            SampleCase("ragged", (5, 12, 5, 7), BFP16, output_dtype=FP32, **groups(3)),
            SampleCase("long_groups", (1, 6, 200, 211), FP16, BACKWARD, **groups(2)),
            SampleCase("no_planes", (37, 48), FP32, BACKWARD, smoke=False, **groups(6)),
            SampleCase("one_group", (2, 700, 3), FP32, weight=lambda t: flipped(of_channels()(t))),
            SampleCase("no_samples", (0, 8, 3), FP16, BACKWARD, smoke=False, **groups(2)),
        ]
