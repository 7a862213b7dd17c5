"""Softmax."""

import numpy as np

from miopy.accuracy import Answer, total
from miopy.dtypes import Array
from miopy.problems.activations.softmax_operator import Dims, SoftmaxOperator, shifted


class Softmax(SoftmaxOperator):
    """exp(input), normalised to sum to 1 along a dim."""

    op = "softmax"
    _is_log = False

    @staticmethod
    def normalised(input: Array, dims: Dims) -> Answer:
        exponentials = np.exp(shifted(input, dims))
        return Answer(exponentials / total(exponentials, dims))

    @staticmethod
    def gradient(output: Array, grad_output: Array, dims: Dims) -> Answer:
        products = output * grad_output
        return Answer(
            output * (grad_output - total(products, dims)),
            np.abs(products) + np.abs(output) * total(np.abs(products), dims),
        )
