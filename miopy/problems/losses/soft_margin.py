"""The soft margin loss."""

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS, rectified
from miopy.problems.losses.pointwise_loss import PointwiseLoss
from miopy.problems.tensor import TensorDescriptor, expect_shape


class SoftMarginLoss(PointwiseLoss):
    """log(1 + exp(-target * input))."""

    op = "soft_margin_loss"
    formula = FORMULAS / "soft_margin.hip"
    target_values = "signs"
    differentiable = ("input",)

    input: TensorDescriptor
    target: TensorDescriptor

    def check(self) -> None:
        super().check()
        expect_shape("input", self.input, self.shape)

    @staticmethod
    def value(input: Array, target: Array) -> Answer:
        z = input * target
        return Answer(rectified(-z) + np.log1p(np.exp(-np.abs(z))))

    @staticmethod
    def derivatives(input: Array, target: Array) -> tuple[Answer, ...]:
        return (Answer(-target / (1 + np.exp(input * target))),)
