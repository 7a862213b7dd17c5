"""GeGLU."""

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.gate import Gate
from miopy.problems.activations.gelu import tanh_gelu


class GeGLU(Gate):
    """gelu(gate) * up, with GELU in its tanh form."""

    op = "geglu"
    formula, formula_struct = Gate.formula, "GeGLU"

    @staticmethod
    def value(gate: Array, up: Array) -> Answer:
        return tanh_gelu(gate)[0].scaled(up)

    @staticmethod
    def derivatives(gate: Array, up: Array) -> tuple[Answer, Answer]:
        activation, slope = tanh_gelu(gate)
        return slope.scaled(up), activation
