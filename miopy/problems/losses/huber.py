"""The Huber loss."""

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.losses.pointwise_loss import RegressionLoss, opposed


class HuberLoss(RegressionLoss):
    """Quadratic within delta of the target, and of slope delta beyond."""

    op = "huber_loss"
    formula = FORMULAS / "huber.hip"
    call_signature = "input, target, reduction, delta, weight"

    delta: float = Field(1.0, gt=0, description="Where the loss turns linear.")

    @staticmethod
    def value(input: Array, target: Array, delta: float) -> Answer:
        distance = np.abs(input - target)
        linear = delta * (distance - delta / 2)
        return Answer(np.where(distance < delta, np.square(distance) / 2, linear))

    @staticmethod
    def derivatives(input: Array, target: Array, delta: float) -> tuple[Answer, ...]:
        return opposed(np.clip(input - target, -delta, delta))
