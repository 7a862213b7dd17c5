"""GeGLU."""

import math

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.gate import FORMULAS, Gate, gated


def _gelu(x: Array) -> tuple[Answer, Answer]:
    factor, bend = 2 * math.sqrt(2 / math.pi), 0.044715 * x * x
    return gated(x, factor * x * (1 + bend), factor * (1 + 3 * bend))


class GeGLU(Gate):
    """gelu(gate) * up, with GELU in its tanh form."""

    op = "geglu"
    formula, formula_struct = FORMULAS, "GeGLU"

    @staticmethod
    def value(gate: Array, up: Array) -> Answer:
        return _gelu(gate)[0].scaled(up)

    @staticmethod
    def derivatives(gate: Array, up: Array) -> tuple[Answer, Answer]:
        activation, slope = _gelu(gate)
        return slope.scaled(up), activation
