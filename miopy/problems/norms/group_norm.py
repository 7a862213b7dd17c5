"""Group normalisation."""

from miopy.problems.norms.grouped_norm import GroupedNorm


class GroupNorm(GroupedNorm):
    """(input - mean) / sqrt(variance + eps) * weight + bias, for each sample's channel groups."""

    op = "group_norm"
    call_signature = "input, num_groups, weight, bias, eps"
