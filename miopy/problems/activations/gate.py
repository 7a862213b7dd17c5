"""The family of gated activations: activation(gate) * up."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.layout import Layout
from miopy.plan import KERNELS
from miopy.problems.pointwise import Part, PointwiseOperator
from miopy.problems.problem import Operands
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    flipped,
    shaped,
    transposed,
    typed,
)
from miopy.problems.tensor import TensorDescriptor

FORMULAS = KERNELS / "activations" / "gates.hip"


def sigmoid(x: Any) -> Array:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]


def gated(gate: Array, z: Array, z_slope: Any) -> tuple[Answer, Answer]:
    """gate * sigmoid(z) and its derivative. The exponential magnifies the rounding of z."""
    share, rest = sigmoid(z), sigmoid(-z)
    bend = np.where(share * rest == 0, 0.0, gate * share * rest * z_slope)
    spread = np.where(share * rest == 0, 0.0, np.abs(z))
    value = Answer(gate * share, np.abs(gate * share) * rest * spread)
    return value, Answer(share, share * rest * spread).plus(Answer(bend, np.abs(bend) * spread))


class Gate(PointwiseOperator):
    differentiable: ClassVar[tuple[str, ...]] = ("gate", "up")
    call_signature: ClassVar[str] = "gate, up"
    _engine_fields: ClassVar[tuple[str, ...]] = ("output_dtype", "remake")
    sampled_on: ClassVar[tuple[str, ...]] = ("swiglu", "geglu")

    gate: TensorDescriptor
    up: TensorDescriptor | None = Field(
        None, description="Without it, the halves of the gate's last dim are the gate and this."
    )
    remake: bool = Field(False, description="Have the backward write the output again.")

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        return {"gate": first, "up": first}

    def check(self) -> None:
        if not self.up and (not self.gate.shape or self.gate.shape[-1] % 2):
            raise ValueError(f"gate: expected an even last size to halve, got {self.gate.shape}")
        super().check()

    def backward_remakes(self) -> Operands:
        return self.declared_outputs if self.remake else {}

    def parts(self, name: str, layout: Layout) -> dict[str, Part]:
        if self.up or name != "gate":
            return super().parts(name, layout)
        half = layout._replace(shape=(*layout.shape[:-1], layout.shape[-1] // 2))
        return {"gate": Part(half), "up": Part(half, half.shape[-1] * layout.strides[-1])}

    def _broadcast(self, arrays: Mapping[str, Array]) -> list[Any]:
        if self.up:
            return super()._broadcast(arrays)
        whole, half = arrays["gate"], self.shape[-1]
        return [np.take(whole, np.arange(half, like=whole) + start, -1) for start in (0, half)]

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        answers = super().reference_backward(arrays)
        if self.up:
            return answers
        halves = zip(*answers.values(), strict=True)
        return {"grad_gate": Answer(*(np.concatenate(list(pair), -1) for pair in halves))}

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("tails", (40099,), BFP16),
            SampleCase("mixed", (37, 64), FP16, BACKWARD, last=typed(FP32)),
            SampleCase("broadcast", (37, 64), FP32, BACKWARD, last=shaped(64), remake=True),
            SampleCase("halves", (3, 11, 96), BFP16, up=None),
            SampleCase("halves_back", (33, 48), FP16, BACKWARD, up=None, remake=True),
            SampleCase("halves_of_a_row", (2 * 1029,), FP16, BACKWARD, up=None),
            SampleCase("halves_flipped", (5, 14), FP32, first=flipped, up=None),
            SampleCase("halves_crossed", (40, 76), FP32, BACKWARD, upstream=transposed, up=None),
        ]
