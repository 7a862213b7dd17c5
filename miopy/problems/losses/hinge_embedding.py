"""The hinge embedding loss."""

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS, rectified
from miopy.problems.losses.pointwise_loss import PointwiseLoss
from miopy.problems.tensor import TensorDescriptor


class HingeEmbeddingLoss(PointwiseLoss):
    """The input where the target is 1, and max(0, margin - input) where it is -1."""

    op = "hinge_embedding_loss"
    formula = FORMULAS / "hinge_embedding.hip"
    target_values = "signs"
    differentiable = ("input",)
    slope_signs = (1,)
    call_signature = "input, target, margin, *, reduction"

    input: TensorDescriptor
    target: TensorDescriptor
    margin: float = Field(1.0, description="The distance from which a pair costs nothing.")

    @staticmethod
    def value(input: Array, target: Array, margin: float) -> Answer:
        similar = np.where(target != -1, input, 0.0)
        apart = np.where(target != 1, rectified(margin - input), 0.0)
        return Answer(similar + apart, np.abs(similar) + apart)

    @staticmethod
    def derivatives(input: Array, target: Array, margin: float) -> tuple[Answer, ...]:
        similar = np.where(target != -1, 1.0, 0.0)
        apart = np.where((target != 1) & (margin - input >= 0), 1.0, 0.0)
        return (Answer(similar - apart),)
