"""The family of losses on logits of two classes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import weighed
from miopy.problems.losses.pointwise_loss import PointwiseLoss
from miopy.problems.tensor import TensorDescriptor, expect_shape


class BinaryLoss(PointwiseLoss):
    """The target has the input's shape, and holds the probability of the positive class."""

    formula_struct: ClassVar[str] = "Binary<Loss>"
    differentiable: ClassVar[tuple[str, ...]] = ("input", "target")
    target_values = "probabilities"

    input: TensorDescriptor
    target: TensorDescriptor

    @staticmethod
    @abstractmethod
    def evaluate(*operands_then_parameters: Any) -> Sequence[Answer]:
        """The reference for the value, and then for the two derivatives."""

    @classmethod
    def value(cls, *operands_then_parameters: Any) -> Answer:
        return cls.evaluate(*operands_then_parameters)[0]

    @classmethod
    def derivatives(cls, *operands_then_parameters: Any) -> Sequence[Answer]:
        return cls.evaluate(*operands_then_parameters)[1:]

    def check(self) -> None:
        super().check()
        expect_shape("target", self.target, self.input.shape)
        expect_shape("input", self.input, self.shape)


class BinaryLogit:
    """For a reference: kernels/losses/binary.hip."""

    def __init__(self, x: Array) -> None:
        self.x, self.yes, self.no = x, 1 / (1 + np.exp(-x)), 1 / (1 + np.exp(x))

    def entropy(self, positive: Any, negative: Any) -> Answer:
        linear = weighed(np.where(self.x > 0, negative, positive), Answer(np.abs(self.x)))
        return linear.plus(Answer((positive + negative) * np.log1p(np.exp(-np.abs(self.x)))))

    def slope(self, positive: Array, negative: Array) -> Answer:
        return Answer(negative * self.yes).minus(Answer(positive * self.no))
