"""The smooth L1 loss."""

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.l1 import L1Loss
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.losses.pointwise_loss import RegressionLoss, opposed


class SmoothL1Loss(RegressionLoss):
    """Quadratic within beta of the target, and of slope 1 beyond."""

    op = "smooth_l1_loss"
    formula = FORMULAS / "smooth_l1.hip"

    beta: float = Field(1.0, ge=0, description="Where the loss turns linear; 0 gives L1.")

    @staticmethod
    def value(input: Array, target: Array, beta: float) -> Answer:
        distance = np.abs(input - target)
        quadratic = np.square(distance) / (2 * beta)
        return Answer(np.where(distance < beta, quadratic, distance - beta / 2))

    @staticmethod
    def derivatives(input: Array, target: Array, beta: float) -> tuple[Answer, ...]:
        if beta == 0:
            return L1Loss.derivatives(input, target)
        return opposed(np.clip((input - target) / beta, -1.0, 1.0))
