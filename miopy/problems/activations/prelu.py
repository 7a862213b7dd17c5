"""The parametric ReLU."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.layout import Layout
from miopy.plan import KERNELS
from miopy.problems.channelwise import ChannelFormula, ChannelwiseOperator
from miopy.problems.pointwise import Part, PointwiseOperator
from miopy.problems.problem import Operands, Problem
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    channels_last,
    shaped,
    typed,
)
from miopy.problems.tensor import TensorDescriptor, dense, dense_like


class PReLU(PointwiseOperator, ChannelwiseOperator):
    """input where it is positive, else input * weight."""

    op = "prelu"
    formula = KERNELS / "activations" / "prelu.hip"
    differentiable = ("input", "weight")

    input: TensorDescriptor
    weight: TensorDescriptor = Field(description="One slope, or one for each index of dim 1.")

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        return {"input": first, "weight": dense(first.shape[1:2] or (1,), first.dtype)}

    def check(self) -> None:
        shape, channels = self.weight.shape, self.input.shape[1:2] or (1,)
        if shape not in ((), (1,), channels):
            raise ValueError(f"weight: expected one element or the shape {channels}, got {shape}")
        super().check()

    def default_output(self) -> TensorDescriptor:
        return dense_like(self.input)

    def parts(self, name: str, layout: Layout) -> dict[str, Part]:
        if name == "weight" and layout.shape:
            rank = len(self.input.shape[1:])
            shape, strides = (*layout.shape, *[1] * rank), (*layout.strides, *[0] * rank)
            layout = layout._replace(shape=shape[:rank], strides=strides[:rank])
        return super().parts(name, layout)

    def channel_formula(self, problem: Problem) -> ChannelFormula | None:
        if "grad_weight" not in problem.outputs:
            return None
        return ChannelFormula(
            self.formula.with_name("prelu_channels.hip"),
            channel_dims=(1,) if self.weight.size != 1 else (),
            inputs=["input", "grad_output"],
            outputs=["grad_input"],
            parameters=["weight", "grad_weight"],
            concludes=True,
        )

    def _broadcast(self, arrays: Mapping[str, Array]) -> list[Any]:
        weight = np.reshape(arrays["weight"], self.given["weight"].shape)
        return super()._broadcast({**arrays, "weight": weight})

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        answers = super().reference_backward(arrays)
        flat = (np.reshape(part, self.weight.shape) for part in answers["grad_weight"])
        return answers | {"grad_weight": Answer(*flat)}

    @staticmethod
    def value(input: Array, weight: Array) -> Answer:
        return Answer(np.where(input > 0, input, input * weight))

    @staticmethod
    def derivatives(input: Array, weight: Array) -> tuple[Answer, Answer]:
        return Answer(np.where(input > 0, 1.0, weight)), Answer(np.where(input > 0, 0.0, input))

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("planes", (3, 5, 8, 16), FP16, BACKWARD, last=typed(FP32)),
            SampleCase("channels_last", (2, 24, 5, 7), BFP16, BACKWARD, first=channels_last),
            SampleCase("one_slope", (4, 9, 333), FP32, BACKWARD, last=shaped(1)),
            SampleCase("no_dims", (), FP32, BACKWARD, smoke=False),
            SampleCase("scalar_slope", (3, 4), FP16, last=shaped(), smoke=False),
        ]
