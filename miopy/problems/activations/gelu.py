"""GELU."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.activation import Activation, self_gated
from miopy.problems.pointwise import Struct

_SERIES_LIMIT = 2.5


def _normal_tail(a: Array, density: Array) -> Array:
    """The mass beyond `a`, for want of erfc in NumPy: a series, and then a continued fraction."""
    near, far = np.minimum(a, _SERIES_LIMIT), np.maximum(a, _SERIES_LIMIT)
    series: Any = 1.0
    for n in range(71, 1, -2):
        series = 1 + series * near * near / n
    fraction = far
    for n in range(60, 0, -1):
        fraction = far + n / fraction
    return np.where(a < _SERIES_LIMIT, 0.5 - density * near * series, density / fraction)


def exact_gelu(x: Array) -> tuple[Answer, Answer]:
    """Its value and derivative. The exponential magnifies the rounding of x * x / 2."""
    density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    tail, spread = _normal_tail(np.abs(x), density), np.where(density == 0, 0.0, x * x / 2)
    share = Answer(np.where(x < 0, tail, 1 - tail), tail * spread)
    return share.scaled(x), share.plus(Answer(density, density * spread).scaled(x))


def tanh_gelu(x: Array) -> tuple[Answer, Answer]:
    factor, bend = 2 * math.sqrt(2 / math.pi), 0.044715 * x * x
    return self_gated(x, factor * x * (1 + bend), factor * (1 + 3 * bend))


_FORMS = {"none": exact_gelu, "tanh": tanh_gelu}


class GELU(Activation):
    """input times the standard normal's mass below it."""

    op = "gelu"
    formula = Activation.formula
    call_signature = "input, approximate"

    approximate: Literal["none", "tanh"] = Field("none", description="Which form to take.")

    @property
    def struct(self) -> Struct:
        return Struct("TanhGELU" if self.approximate == "tanh" else "GELU", {})

    @staticmethod
    def value(input: Array, approximate: str) -> Answer:
        return _FORMS[approximate](input)[0]

    @staticmethod
    def derivatives(input: Array, approximate: str) -> tuple[Answer]:
        return (_FORMS[approximate](input)[1],)
