"""The operands of a loss on a score for each class, and its class indices if it has those."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from miopy import dtypes
from miopy.accuracy import Answer, total
from miopy.dtypes import Array, element_type
from miopy.plan import Argument, Buffer, Scratch
from miopy.problems.losses.loss import Loss
from miopy.problems.problem import Operands
from miopy.problems.rowwise import MAX_INDEXED_LENGTH
from miopy.problems.tensor import TensorDescriptor, dense, expect_float, expect_shape


class ClassScores(Loss):
    """A loss on an input of shape (C), (N, C) or (N, C, d1, ...)."""

    input: TensorDescriptor
    target: TensorDescriptor
    weight: TensorDescriptor | None = Field(None, description="A weight for each class.")

    @property
    def axis(self) -> int:
        """The input's dim of classes."""
        return min(1, len(self.input.shape) - 1)

    @property
    def dims(self) -> tuple[int, ...]:
        return (self.axis,)

    @property
    def classes(self) -> int:
        return self.input.shape[self.axis]

    def check(self) -> None:
        expect_float("input", self.input)
        if not self.input.shape:
            raise ValueError("input: expected shape (C), (N, C) or (N, C, d1, ...), got ()")
        if self.classes > MAX_INDEXED_LENGTH:
            raise ValueError(
                f"input: expected at most {MAX_INDEXED_LENGTH} classes, got {self.classes}"
            )
        if self.weight is not None:
            expect_float("weight", self.weight)
            expect_shape("weight", self.weight, (self.classes,))
        super().check()

    def along_classes(self, values: Array) -> Array:
        """For a reference: a value for each class, in a shape that broadcasts to the input's."""
        return np.reshape(values, (self.classes,) + (1,) * len(self.input.shape[self.axis + 1 :]))


class Targets(NamedTuple):
    """The host's side of kernels/losses/labels.hip, or of targets.hip."""

    defines: dict[str, int | str]
    buffers: list[Buffer]
    arguments: list[Argument]
    rows: list[str]
    """The operands with an element for each position."""


class ClassIndices(ClassScores):
    """Its target holds class indices, and lacks C."""

    differentiable: ClassVar[tuple[str, ...]] = ("input",)

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        positions = first.shape[:1] + first.shape[2:] if len(first.shape) > 1 else ()
        return {"input": first, "target": dense(positions, "int64")}

    def check(self) -> None:
        super().check()
        if self.target.dtype in dtypes.FLOATS:
            raise ValueError(f"target: expected integer class indices, got {self.target.dtype}")
        expect_shape("target", self.target, self.operands_for(self.input)["target"].shape)

    def ignores(self, target: Array) -> Array:
        """For a reference: the positions that do not count."""
        return np.zeros_like(target, dtype=bool)

    def labels(self) -> Targets:
        return Targets(
            {
                "TARGET": element_type(self.target.dtype),
                "WEIGHT": element_type(self.weight.dtype if self.weight else "float32"),
                "WEIGHTED": self.weight is not None,
            },
            ["target", "weight" if self.weight else None, Scratch.FAULT],
            [self.classes, self.weight.strides[0] if self.weight else 0],
            ["target"],
        )

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if name == "target":
            return rng.integers(
                min(max(self.classes, 1), np.iinfo(self.target.dtype).max), size=shape
            )
        return super().sample(name, shape, rng)

    def is_undefined(self, arrays: Mapping[str, Array]) -> bool:
        labels = Labels(self, arrays)
        return not (np.all(~labels.invalid) and np.sum(labels.weights) != 0)


class Labels:
    """For a reference: class indices, spread out against the input."""

    def __init__(self, loss: ClassIndices, arrays: Mapping[str, Array]) -> None:
        shape, self.dims = loss.input.shape, loss.dims
        target = np.reshape(arrays["target"], (*shape[: loss.axis], 1, *shape[loss.axis + 1 :]))
        index = loss.along_classes(np.arange(loss.classes, like=target))
        self.ignored = loss.ignores(target)
        self.invalid = ~self.ignored & ((target < 0) | (target >= loss.classes))
        self.hits = (index == target) & ~self.ignored
        self.class_weights = (
            loss.along_classes(arrays["weight"]) if loss.weight else np.where(index >= 0, 1.0, 0.0)
        )
        self.weights = self.pick(self.class_weights)

    def pick(self, x: Array) -> Array:
        return total(np.where(self.hits, x, 0.0), self.dims)

    def masked(self, answer: Answer) -> Answer:
        """Zero at ignored positions and NaN at those whose index is out of range."""
        value = np.where(self.ignored, 0.0, np.where(self.invalid, np.nan, answer.value))
        return Answer(value, np.where(self.ignored, 0.0, answer.terms))
