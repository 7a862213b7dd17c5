"""The family of losses whose targets are class indices."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from miopy import dtypes
from miopy.accuracy import Answer, total
from miopy.dtypes import Array, element_type
from miopy.plan import Argument, Buffer, Scratch
from miopy.problems.losses.loss import Loss
from miopy.problems.problem import SAVED, Operands, Problem
from miopy.problems.rowwise import MAX_INDEXED_LENGTH, RowwiseOperator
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
from miopy.problems.tensor import TensorDescriptor, dense, expect_float, expect_shape


class Labels:
    """For a reference: class indices, spread out against the input."""

    def __init__(self, loss: "ClassLoss", arrays: Mapping[str, Array]) -> None:
        shape, self.dims = loss.input.shape, (loss.axis,)
        along = (loss.classes,) + (1,) * (len(shape) - loss.axis - 1)
        target = np.reshape(arrays["target"], (*shape[: loss.axis], 1, *shape[loss.axis + 1 :]))
        index = np.reshape(np.arange(loss.classes, like=target), along)
        self.ignored = target == loss.ignore_index
        self.invalid = ~self.ignored & ((target < 0) | (target >= loss.classes))
        self.hits = (index == target) & ~self.ignored
        self.class_weights = (
            np.reshape(arrays["weight"], along) if loss.weight else np.where(index >= 0, 1.0, 0.0)
        )
        self.weights = self.pick(self.class_weights)

    def pick(self, x: Array) -> Array:
        return total(np.where(self.hits, x, 0.0), self.dims)

    def masked(self, answer: Answer) -> Answer:
        """Zero at ignored positions and NaN at those whose index is out of range."""
        value = np.where(self.ignored, 0.0, np.where(self.invalid, np.nan, answer.value))
        return Answer(value, np.where(self.ignored, 0.0, answer.terms))


class Targets(NamedTuple):
    """The host's side of kernels/losses/targets.hip."""

    defines: dict[str, int | str]
    buffers: list[Buffer]
    arguments: list[Argument]
    rows: list[str]
    """The operands with an element for each position."""


class ClassLoss(RowwiseOperator, Loss):
    """A loss on an input of shape (C), (N, C) or (N, C, d1, ...), with a target that lacks C."""

    differentiable: ClassVar[tuple[str, ...]] = ("input",)

    input: TensorDescriptor
    target: TensorDescriptor
    weight: TensorDescriptor | None = Field(None, description="A weight for each class.")
    ignore_index: int = Field(
        -100, ge=-(2**63), lt=2**63, description="The target of positions that do not count."
    )

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        positions = first.shape[:1] + first.shape[2:] if len(first.shape) > 1 else ()
        return {"input": first, "target": dense(positions, "int64")}

    @property
    def axis(self) -> int:
        """The input's dim of classes."""
        return min(1, len(self.input.shape) - 1)

    @property
    def classes(self) -> int:
        return self.input.shape[self.axis]

    @property
    def order(self) -> list[int]:
        """The target's dims in the order that the input has them."""
        return [dim - (dim > self.axis) for dim in self.input.layout.order if dim != self.axis]

    def check(self) -> None:
        expect_float("input", self.input)
        if not self.input.shape:
            raise ValueError("input: expected shape (C), (N, C) or (N, C, d1, ...), got ()")
        if self.classes > MAX_INDEXED_LENGTH:
            raise ValueError(
                f"input: expected at most {MAX_INDEXED_LENGTH} classes, got {self.classes}"
            )
        if self.target.dtype in dtypes.FLOATS:
            raise ValueError(f"target: expected integer class indices, got {self.target.dtype}")
        expect_shape("target", self.target, self.operands_for(self.input)["target"].shape)
        if self.weight is not None:
            expect_float("weight", self.weight)
            expect_shape("weight", self.weight, (self.classes,))

    def default_output(self) -> TensorDescriptor:
        if self.reduction == "none":
            return dense(self.target.shape, self.input.dtype, self.order)
        return dense((), self.input.dtype)

    def needs_total_weight(self, problem: Problem) -> bool:
        """Whether a backward must first sum the weights, into the start of the workspace."""
        return problem is not self and self.reduction == "mean" and SAVED not in problem.inputs

    def targets(self, problem: Problem) -> Targets:
        operands, losses = problem.operands, "output" if problem is self else "grad_output"
        saved: Buffer = SAVED if SAVED in operands else None
        return Targets(
            {
                "TARGET": element_type(self.target.dtype),
                "WEIGHT": element_type(self.weight.dtype if self.weight else "float32"),
                "LOSS": element_type(operands[losses].dtype),
                "WEIGHTED": self.weight is not None,
                "REDUCED": self.reduction != "none",
                "MEAN": self.reduction == "mean",
            },
            [
                *("target", "weight" if self.weight else None, losses),
                Scratch.WORKSPACE if self.needs_total_weight(problem) else saved,
                Scratch.FAULT,
            ],
            [self.classes, self.ignore_index, self.weight.strides[0] if self.weight else 0],
            ["target", losses],
        )

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if name == "target":
            return rng.integers(
                min(max(self.classes, 1), np.iinfo(self.target.dtype).max), size=shape
            )
        if name == "weight":
            return rng.uniform(0.5, 2.0, shape)
        return super().sample(name, shape, rng)

    def is_undefined(self, arrays: Mapping[str, Array]) -> bool:
        labels = Labels(self, arrays)
        return not (np.all(~labels.invalid) and np.sum(labels.weights) != 0)

    def _mean_factor(self, labels: Labels) -> Any:
        return np.divide(1.0, np.sum(labels.weights)) if self.reduction == "mean" else 1.0

    def _output(self, losses: Answer, labels: Labels) -> dict[str, Answer]:
        losses = Answer(*(np.reshape(part, self.target.shape) for part in labels.masked(losses)))
        if self.reduction != "none":
            losses = losses.summed().scaled(self._mean_factor(labels))
        return {"output": losses}

    def _upstream(self, arrays: Mapping[str, Array], labels: Labels) -> Array:
        upstream: Array = arrays["grad_output"] * self._mean_factor(labels)
        return np.reshape(upstream, labels.ignored.shape) if self.reduction == "none" else upstream

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        weights = shaped(21)
        return [
            SampleCase("vector", (7,), FP32, BACKWARD, reduction="none"),
            SampleCase(
                "spatial", (2, 21, 24, 40), FP16, weight=weights, ignore_index=3, output_dtype=FP32
            ),
            SampleCase(
                "spatial_back", (2, 21, 8, 12), FP32, BACKWARD, weight=weights, ignore_index=3
            ),
            SampleCase("unweighted_back", (2, 21, 8, 12), FP32, BACKWARD),
            SampleCase(
                "channels_last", (2, 19, 9, 7), BFP16, BACKWARD, first=channels_last, save=True
            ),
            SampleCase(
                "many_rows", (5003, 10), FP32, last=typed("uint8"), reduction="sum", ignore_index=0
            ),
            SampleCase("interleaved", (2, 1501, 3), FP16, BACKWARD, reduction="none"),
            SampleCase("interleaved_even", (2, 700, 8), FP32, BACKWARD, ignore_index=5),
            SampleCase("int32_target", (33, 64), BFP16, last=typed("int32"), reduction="none"),
        ]
