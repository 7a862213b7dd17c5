"""Softmax and log-softmax."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer, as_float32
from miopy.dtypes import Array
from miopy.problems.problem import Operands, Operator
from miopy.problems.tensor import TensorDescriptor, expect_float
from miopy.reference import softmax as reference


class SoftmaxOperator(Operator):
    """What softmax and log-softmax share.

    As in MIOpen, a result is `alpha * new + beta * old`, in the backward too, whose "output" is
    the unblended one. With beta 0 the old values are not read.
    """

    differentiable: ClassVar[tuple[str, ...]] = ("input",)
    _value: ClassVar[Callable[..., Answer]]
    _gradient: ClassVar[Callable[..., Answer]]

    input: TensorDescriptor
    dim: int | None = Field(
        None, description="The dim to normalise. As in PyTorch: 0 at ranks 0, 1 and 3, else 1."
    )
    mode: Literal["channel", "instance"] = Field(
        "channel", description="instance normalises over all dims but the first, in place of dim."
    )
    alpha: float = Field(1.0, description="The factor on the new result.")
    beta: float = Field(0.0, description="The factor on what the result's array held.")

    @property
    def dims(self) -> tuple[int, ...]:
        """The dims that are normalised together."""
        rank = len(self.input.shape)
        if self.mode == "instance" or rank == 0:
            return tuple(range(1, rank))
        if self.dim is None:
            return (0 if rank in (1, 3) else 1,)
        return (self.dim % rank,)

    @property
    def axis(self) -> int | None:
        """`dim` as an index from 0, its default filled in. None in instance mode and at rank 0."""
        return self.dims[0] if self.dims and self.mode == "channel" else None

    @property
    def updates_result(self) -> bool:
        return as_float32(self.beta) != 0

    @property
    def inputs(self) -> Operands:
        return self.arguments | (self.outputs if self.updates_result else {})

    def check(self) -> None:
        expect_float("input", self.input)
        rank = max(len(self.input.shape), 1)
        if self.dim is not None and self.mode == "instance":
            raise ValueError(f"dim: expected none in instance mode, got {self.dim}")
        if self.dim is not None and not -rank <= self.dim < rank:
            raise ValueError(f"dim: expected {-rank} to {rank - 1}, got {self.dim}")

    def may_alias(self, output: str, input: str) -> bool:
        return True

    def backward_inputs(self) -> Operands:
        return {"output": self.result}

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        values = super().sample(name, shape, rng)
        if name != "output" or not values.size:
            return values
        return np.asarray(self._value(values, self.dims).value)

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return self._blended("output", self._value(arrays["input"], self.dims), arrays)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        gradient = self._gradient(arrays["output"], arrays["grad_output"], self.dims)
        return self._blended("grad_input", gradient, arrays)

    def _blended(self, name: str, new: Answer, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        if self.alpha != 1:
            new = new.scaled(as_float32(self.alpha))
        if self.updates_result:
            old = arrays[name] * as_float32(self.beta)
            new = Answer(new.value + old, new.terms + np.abs(new.value) + np.abs(old))
        return {name: new}


class Softmax(SoftmaxOperator):
    """exp(input), normalised to sum to 1 along a dim."""

    op = "softmax"
    _value = staticmethod(reference.softmax)
    _gradient = staticmethod(reference.softmax_gradient)


class LogSoftmax(SoftmaxOperator):
    """The logarithm of softmax."""

    op = "log_softmax"
    _value = staticmethod(reference.log_softmax)
    _gradient = staticmethod(reference.log_softmax_gradient)
