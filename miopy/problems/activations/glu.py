"""The gated linear unit."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.activations.activation import sigmoid
from miopy.problems.activations.halved import Halved
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase, channels_last
from miopy.problems.tensor import TensorDescriptor


class GLU(Halved):
    """The input's first half along `dim`, times the sigmoid of the second."""

    op = "glu"
    formula, formula_struct = Halved.formula, "GLU"
    differentiable = ("input",)
    call_signature = "input, dim"
    halves = ("up", "gate")
    _engine_fields = ("output_dtype", "dim")

    input: TensorDescriptor
    dim: int = Field(-1, description="The dim to halve.")

    @property
    def halved_dim(self) -> int:
        return self.dim % len(self.input.shape)

    def check(self) -> None:
        shape = self.input.shape
        if not -len(shape) <= self.dim < len(shape):
            raise ValueError(f"dim: expected a dim of the shape {shape}, got {self.dim}")
        if shape[self.dim] % 2:
            raise ValueError(f"input: expected an even size at dim {self.dim}, got {shape}")
        super().check()

    def spellings(self) -> list[dict[str, Any]]:
        return [{"dim": self.halved_dim}, {"dim": self.halved_dim - len(self.input.shape)}]

    @staticmethod
    def value(gate: Array, up: Array) -> Answer:
        return Answer(sigmoid(gate) * up)

    @staticmethod
    def derivatives(gate: Array, up: Array) -> tuple[Answer, Answer]:
        return Answer(sigmoid(gate) * sigmoid(-gate) * up), Answer(sigmoid(gate))

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("last", (5, 11, 96), BFP16, BACKWARD),
            SampleCase("outermost", (6, 1029), FP16, dim=0),
            SampleCase("channels", (3, 32, 5, 7), FP32, BACKWARD, first=channels_last, dim=1),
        ]
