"""The family of gated activations: activation(gate) * up."""

from collections.abc import Iterable
from typing import ClassVar

from pydantic import Field

from miopy.problems.activations.halved import Halved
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


class Gate(Halved):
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

    @property
    def halved_dim(self) -> int | None:
        return None if self.up else len(self.gate.shape) - 1

    def check(self) -> None:
        if not self.up and (not self.gate.shape or self.gate.shape[-1] % 2):
            raise ValueError(f"gate: expected an even last size to halve, got {self.gate.shape}")
        super().check()

    def backward_remakes(self) -> Operands:
        return self.declared_outputs if self.remake else {}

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
