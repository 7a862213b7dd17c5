"""Softmax and log-softmax over any set of dims."""

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array

Dims = tuple[int, ...]


def _total(x: Array, dims: Dims) -> Array:
    return np.sum(x, axis=dims, keepdims=True) if dims else x


def _shifted(x: Array, dims: Dims) -> Array:
    if 0 in x.shape:
        return x
    return x - (np.amax(x, axis=dims, keepdims=True) if dims else x)


def softmax(input: Array, dims: Dims) -> Answer:
    exponentials = np.exp(_shifted(input, dims))
    return Answer(exponentials / _total(exponentials, dims))


def log_softmax(input: Array, dims: Dims) -> Answer:
    shifted = _shifted(input, dims)
    log_sum = np.log(_total(np.exp(shifted), dims))
    return Answer(shifted - log_sum, np.abs(shifted) + np.clip(log_sum, 1.0, None))


def softmax_gradient(output: Array, grad_output: Array, dims: Dims) -> Answer:
    products = output * grad_output
    return Answer(
        output * (grad_output - _total(products, dims)),
        np.abs(products) + np.abs(output) * _total(np.abs(products), dims),
    )


def log_softmax_gradient(output: Array, grad_output: Array, dims: Dims) -> Answer:
    probabilities = np.exp(output)
    return Answer(
        grad_output - probabilities * _total(grad_output, dims),
        np.abs(grad_output) + probabilities * _total(np.abs(grad_output), dims),
    )
