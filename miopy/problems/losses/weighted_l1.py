"""The L1 loss, with a weight for each element."""

from miopy.problems.declaration import VariantOf
from miopy.problems.losses.l1 import L1Loss
from miopy.problems.losses.weighted import WeightedMeanLoss


class WeightedL1Loss(WeightedMeanLoss):
    """weight * |input - target|."""

    op = "weighted_l1_loss"
    variant_of = VariantOf(L1Loss, "weight")
