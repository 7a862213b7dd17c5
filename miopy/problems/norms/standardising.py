"""The reference of the norms that subtract a mean and divide by a standard deviation."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer, total
from miopy.dtypes import Array

VarianceEpsilon = Annotated[float, Field(description="Added to the variance, under the root.")]


def affine(normed: Answer, weight: Any, bias: Any) -> Answer:
    """`weight` and `bias` may each be None."""
    scaled = normed if weight is None else normed.scaled(weight)
    return scaled if bias is None else scaled.plus(Answer(bias))


def product(a: Answer, b: Answer) -> Answer:
    return Answer(a.value * b.value, a.terms * np.abs(b.value) + b.terms * np.abs(a.value))


class Standardising:
    """`input` by its own statistics along `dims`, where it has `count` elements."""

    def __init__(self, input: Array, dims: tuple[int, ...], count: int, eps: float) -> None:
        self._dims, self._count = dims, count
        self.mean = self._mean(Answer(input))
        deviation = Answer(input - self.mean.value, np.abs(input) + self.mean.terms)
        self.variance = self._mean(Answer(np.square(deviation.value)))
        self._scale = 1 / np.sqrt(self.variance.value + eps)
        self.normed = deviation.scaled(self._scale)

    def _mean(self, x: Answer) -> Answer:
        sums = (total(part, self._dims) for part in (x.value, np.abs(x.value) + x.terms))
        return Answer(*(each / self._count for each in sums))

    def gradient(self, upstream: Answer) -> Answer:
        """The input's, from that of `normed`."""
        along = product(self.normed, self._mean(product(upstream, self.normed)))
        return upstream.plus(self._mean(upstream).plus(along).scaled(-1)).scaled(self._scale)


class Rescaling:
    """The same by statistics that are given."""

    def __init__(self, input: Array, mean: Array, variance: Array, eps: float) -> None:
        self._scale = 1 / np.sqrt(variance + eps)
        self.normed = Answer(input).plus(Answer(-mean)).scaled(self._scale)

    def gradient(self, upstream: Answer) -> Answer:
        value = upstream.value * self._scale
        return Answer(value, np.abs(value) + upstream.terms * self._scale)
