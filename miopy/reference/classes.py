"""NLL and cross-entropy, unreduced. The classes lie along dim 1, or dim 0 of a vector."""

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.reference import softmax


class Labels:
    """Class indices, spread out against an input of `shape`."""

    def __init__(
        self, shape: tuple[int, ...], target: Array, weight: Array | None, ignore_index: int
    ) -> None:
        self.dim = min(1, len(shape) - 1)
        self.classes = shape[self.dim]
        along = (self.classes,) + (1,) * (len(shape) - self.dim - 1)
        index = np.reshape(np.arange(self.classes, like=target), along)
        target = np.reshape(target, (*shape[: self.dim], 1, *shape[self.dim + 1 :]))
        self.ignored = target == ignore_index
        self.invalid = ~self.ignored & ((target < 0) | (target >= self.classes))
        self.hits = (index == target) & ~self.ignored
        self.class_weights = (
            np.where(index >= 0, 1.0, 0.0) if weight is None else np.reshape(weight, along)
        )
        self.weights = self.pick(self.class_weights)

    def total(self, x: Array) -> Array:
        return np.sum(x, axis=self.dim, keepdims=True)  # type: ignore[no-any-return]

    def pick(self, x: Array) -> Array:
        return self.total(np.where(self.hits, x, 0.0))

    def masked(self, answer: Answer) -> Answer:
        """Zero at ignored positions and NaN at those whose index is out of range."""
        value = np.where(self.ignored, 0.0, np.where(self.invalid, np.nan, answer.value))
        return Answer(value, np.where(self.ignored, 0.0, answer.terms))


def nll(input: Array, labels: Labels) -> Answer:
    return labels.masked(Answer(-labels.weights * labels.pick(input)))


def nll_gradient(upstream: Array, labels: Labels) -> Answer:
    return labels.masked(Answer(np.where(labels.hits, -labels.weights * upstream, 0.0)))


def cross_entropy(input: Array, labels: Labels, smoothing: float) -> Answer:
    logs = softmax.log_softmax(input, (labels.dim,))
    value, terms = Answer(labels.pick(logs.value), labels.pick(logs.terms)).scaled(
        (smoothing - 1) * labels.weights
    )
    if smoothing:
        spread = logs.scaled(labels.class_weights * -smoothing / labels.classes)
        value, terms = value + labels.total(spread.value), terms + labels.total(spread.terms)
    return labels.masked(Answer(value, terms))


def cross_entropy_gradient(
    input: Array, upstream: Array, labels: Labels, smoothing: float
) -> Answer:
    wanted = np.where(labels.hits, (1 - smoothing) * labels.weights, 0.0)
    if smoothing:
        wanted = wanted + labels.class_weights * smoothing / labels.classes
    predicted = softmax.softmax(input, (labels.dim,)).value * labels.total(wanted)
    terms = np.abs(predicted) + np.abs(wanted)
    return labels.masked(Answer(predicted - wanted, terms).scaled(upstream))
