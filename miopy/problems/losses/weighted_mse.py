"""The squared error, with a weight for each element."""

from miopy.problems.declaration import Variant
from miopy.problems.losses.mse import MSELoss
from miopy.problems.losses.weighted import WeightedMeanLoss


class WeightedMSELoss(WeightedMeanLoss):
    """weight * (input - target) squared."""

    op = "weighted_mse_loss"
    variant_of = Variant(MSELoss, "weight")
