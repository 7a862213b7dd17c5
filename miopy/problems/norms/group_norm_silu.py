"""Group normalisation and SiLU, fused."""

from collections.abc import Iterable, Mapping

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.activation import self_gated
from miopy.problems.norms.grouped_norm import GroupedNorm, affine_groups
from miopy.problems.norms.standardising import product
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, SampleCase, channels_last


class GroupNormSiLU(GroupedNorm):
    """SiLU of GroupNorm."""

    op = "group_norm_silu"
    call_signature = "input, num_groups, weight, bias, eps"
    activation = "Swished"

    def activated(self, x: Answer) -> Answer:
        value, slope = self_gated(x.value, x.value, 1.0)
        return Answer(value.value, value.terms + x.scaled(slope.value).terms)

    def before_activation(self, x: Answer, upstream: Answer, arrays: Mapping[str, Array]) -> Answer:
        _, slope = self_gated(x.value, x.value, 1.0)
        return product(upstream, Answer(slope.value, slope.terms + x.terms / 2))  # its most bend

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("swished", (3, 20, 8, 16), FP16, **affine_groups(2)),
            SampleCase(
                "unswished",
                (3, 40, 9, 11),
                BFP16,
                BACKWARD,
                first=channels_last,
                **affine_groups(4),
            ),
        ]
