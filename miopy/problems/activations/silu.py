"""SiLU."""

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.activation import Activation, self_gated


class SiLU(Activation):
    """input * sigmoid(input)."""

    op = "silu"
    formula, formula_struct = Activation.formula, "SiLU"

    @staticmethod
    def value(input: Array) -> Answer:
        return self_gated(input, input, 1.0)[0]

    @staticmethod
    def derivatives(input: Array) -> tuple[Answer]:
        return (self_gated(input, input, 1.0)[1],)
