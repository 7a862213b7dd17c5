"""SwiGLU."""

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.gate import FORMULAS, Gate, gated


class SwiGLU(Gate):
    """silu(gate) * up."""

    op = "swiglu"
    formula, formula_struct = FORMULAS, "SwiGLU"

    @staticmethod
    def value(gate: Array, up: Array) -> Answer:
        return gated(gate, gate, 1.0)[0].scaled(up)

    @staticmethod
    def derivatives(gate: Array, up: Array) -> tuple[Answer, Answer]:
        activation, slope = gated(gate, gate, 1.0)
        return slope.scaled(up), activation
