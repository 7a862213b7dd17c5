"""Batch normalisation."""

from miopy.problems.norms.across_batch import AcrossBatch


class BatchNorm(AcrossBatch):
    """(input - mean) / sqrt(variance + eps) * weight + bias, for each channel over the batch."""

    op = "batch_norm"
    call_signature = "input, running_mean, running_var, weight, bias, training, momentum, eps"
