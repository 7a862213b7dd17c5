"""The mean squared error."""

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.losses.pointwise_loss import RegressionLoss, opposed


class MSELoss(RegressionLoss):
    """(input - target) squared."""

    op = "mse_loss"
    formula = FORMULAS / "mse.hip"

    @staticmethod
    def value(input: Array, target: Array) -> Answer:
        return Answer(np.square(input - target))

    @staticmethod
    def derivatives(input: Array, target: Array) -> tuple[Answer, ...]:
        return opposed(2 * (input - target))
