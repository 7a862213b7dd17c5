"""Root-mean-square normalisation."""

from miopy.problems.norms.root_mean_square import RootMeanSquare


class RMSNorm(RootMeanSquare):
    """input / sqrt(mean(input squared) + eps) * weight, over the last dims."""

    op = "rms_norm"
    call_signature = "input, normalized_shape, weight, eps"
