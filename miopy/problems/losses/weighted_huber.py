"""The Huber loss, with a weight for each element."""

from pydantic import Field

from miopy.problems.declaration import VariantOf
from miopy.problems.losses.huber import HuberLoss
from miopy.problems.losses.weighted import WeightedLoss


class WeightedHuberLoss(WeightedLoss):
    """weight * the Huber loss. As in PyTorch, its mean divides by the count."""

    op = "weighted_huber_loss"
    variant_of = VariantOf(HuberLoss, "weight")

    delta: float = Field(1.0, gt=0, description="Where the loss turns linear.")
