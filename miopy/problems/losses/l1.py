"""The L1 loss."""

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.losses.pointwise_loss import RegressionLoss, opposed


class L1Loss(RegressionLoss):
    """|input - target|."""

    op = "l1_loss"
    formula = FORMULAS / "l1.hip"
    slope_signs = (1, -1)

    @staticmethod
    def value(input: Array, target: Array) -> Answer:
        return Answer(np.abs(input - target))

    @staticmethod
    def derivatives(input: Array, target: Array) -> tuple[Answer, ...]:
        difference = input - target
        return opposed(np.where(np.isnan(difference), 0.0, np.sign(difference)))
