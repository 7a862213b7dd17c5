"""One element of each pointwise loss: its value, and its derivative by each operand."""

import numpy as np

from miopy.accuracy import TERM_TOLERANCE, Answer
from miopy.dtypes import Array


def _opposed(slope: Array) -> tuple[Answer, Answer]:
    """The derivatives of a function of `input - target`."""
    return Answer(slope), Answer(-slope)


def _rectified(x: Array) -> Array:
    return np.where(x < 0, 0.0, x)


def l1(input: Array, target: Array) -> Answer:
    return Answer(np.abs(input - target))


def l1_derivatives(input: Array, target: Array) -> tuple[Answer, ...]:
    difference = input - target
    return _opposed(np.where(np.isnan(difference), 0.0, np.sign(difference)))


def mse(input: Array, target: Array) -> Answer:
    return Answer(np.square(input - target))


def mse_derivatives(input: Array, target: Array) -> tuple[Answer, ...]:
    return _opposed(2 * (input - target))


def smooth_l1(input: Array, target: Array, beta: float) -> Answer:
    distance = np.abs(input - target)
    return Answer(np.where(distance < beta, np.square(distance) / (2 * beta), distance - beta / 2))


def smooth_l1_derivatives(input: Array, target: Array, beta: float) -> tuple[Answer, ...]:
    if beta == 0:
        return l1_derivatives(input, target)
    return _opposed(np.clip((input - target) / beta, -1.0, 1.0))


def huber(input: Array, target: Array, delta: float) -> Answer:
    distance = np.abs(input - target)
    linear = delta * (distance - delta / 2)
    return Answer(np.where(distance < delta, np.square(distance) / 2, linear))


def huber_derivatives(input: Array, target: Array, delta: float) -> tuple[Answer, ...]:
    return _opposed(np.clip(input - target, -delta, delta))


def margin_ranking(input1: Array, input2: Array, target: Array, margin: float) -> Answer:
    lead = target * (input1 - input2)
    return Answer(_rectified(margin - lead), abs(margin) + np.abs(lead))


def margin_ranking_derivatives(
    input1: Array, input2: Array, target: Array, margin: float
) -> tuple[Answer, ...]:
    gap = margin - target * (input1 - input2)
    # Within rounding of the kink, though not on it, float32 may land on either side.
    unsure = (gap != 0) & (np.abs(gap) < TERM_TOLERANCE * abs(margin))
    return tuple(
        Answer(
            np.where(gap >= 0, slope, 0.0),
            np.where(unsure, np.abs(slope) / TERM_TOLERANCE, 0.0),
        )
        for slope in (-target, target, input2 - input1)
    )


def hinge_embedding(input: Array, target: Array, margin: float) -> Answer:
    similar = np.where(target != -1, input, 0.0)
    apart = np.where(target != 1, _rectified(margin - input), 0.0)
    return Answer(similar + apart, np.abs(similar) + apart)


def hinge_embedding_derivatives(input: Array, target: Array, margin: float) -> tuple[Answer, ...]:
    similar = np.where(target != -1, 1.0, 0.0)
    apart = np.where((target != 1) & (margin - input >= 0), 1.0, 0.0)
    return (Answer(similar - apart),)


def soft_margin(input: Array, target: Array) -> Answer:
    z = input * target
    return Answer(_rectified(-z) + np.log1p(np.exp(-np.abs(z))))


def soft_margin_derivatives(input: Array, target: Array) -> tuple[Answer, ...]:
    return (Answer(-target / (1 + np.exp(input * target))),)
