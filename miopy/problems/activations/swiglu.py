"""SwiGLU."""

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.activation import self_gated
from miopy.problems.activations.gate import Gate


class SwiGLU(Gate):
    """silu(gate) * up."""

    op = "swiglu"
    formula, formula_struct = Gate.formula, "SwiGLU"

    @staticmethod
    def value(gate: Array, up: Array) -> Answer:
        return self_gated(gate, gate, 1.0)[0].scaled(up)

    @staticmethod
    def derivatives(gate: Array, up: Array) -> tuple[Answer, Answer]:
        activation, slope = self_gated(gate, gate, 1.0)
        return slope.scaled(up), activation
