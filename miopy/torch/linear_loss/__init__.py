"""A linear layer and cross-entropy, a chunk of logits at a time."""

from miopy.torch.linear_loss.function import linear_cross_entropy

__all__ = ["linear_cross_entropy"]
