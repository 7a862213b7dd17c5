"""The squared error, with a weight for each element."""

from miopy.problems.declaration import VariantOf
from miopy.problems.losses.mse import MSELoss
from miopy.problems.losses.weighted import WeightedMeanLoss


class WeightedMSELoss(WeightedMeanLoss):
    """weight * (input - target) squared."""

    op = "weighted_mse_loss"
    variant_of = VariantOf(MSELoss, "weight")
