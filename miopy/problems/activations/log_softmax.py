"""Log-softmax."""

import numpy as np

from miopy.accuracy import Answer, total
from miopy.dtypes import Array
from miopy.problems.activations.softmax_operator import Dims, SoftmaxOperator, shifted


class LogSoftmax(SoftmaxOperator):
    """The logarithm of softmax."""

    op = "log_softmax"
    _is_log = True

    @staticmethod
    def normalised(input: Array, dims: Dims) -> Answer:
        logits = shifted(input, dims)
        log_sum = np.log(total(np.exp(logits), dims))
        return Answer(logits - log_sum, np.abs(logits) + np.clip(log_sum, 1.0, None))

    @staticmethod
    def gradient(output: Array, grad_output: Array, dims: Dims) -> Answer:
        probabilities = np.exp(output)
        return Answer(
            grad_output - probabilities * total(grad_output, dims),
            np.abs(grad_output) + probabilities * total(np.abs(grad_output), dims),
        )
