"""A product with a factor that is on the device."""

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.plan import KERNELS
from miopy.problems.pointwise import PointwiseOperator
from miopy.problems.tensor import TensorDescriptor


class ScaledCast(PointwiseOperator):
    """input * factor, rounded once to the result's dtype. A zero stays zero under any factor."""

    op = "scaled_cast"
    formula = KERNELS / "activations" / "scaled_cast.hip"
    differentiable = ("input", "factor")

    input: TensorDescriptor
    factor: TensorDescriptor

    @staticmethod
    def value(input: Array, factor: Array) -> Answer:
        return Answer(np.where(input == 0, 0.0, input * factor))

    @staticmethod
    def derivatives(input: Array, factor: Array) -> tuple[Answer, Answer]:
        return Answer(factor), Answer(input)
