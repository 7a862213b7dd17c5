"""The family of losses that pass over some class indices, and divide by the others' weights."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array, element_type
from miopy.plan import Buffer, Scratch
from miopy.problems.losses.class_scores import ClassIndices, Labels, Targets
from miopy.problems.problem import SAVED, Problem
from miopy.problems.rowwise import RowwiseOperator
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
from miopy.problems.tensor import TensorDescriptor, dense


class ClassLoss(RowwiseOperator, ClassIndices):
    ignore_index: int = Field(
        -100, ge=-(2**63), lt=2**63, description="The target of positions that do not count."
    )

    def ignores(self, target: Array) -> Array:
        return np.equal(target, self.ignore_index)

    @property
    def order(self) -> list[int]:
        """The target's dims in the order that the input has them."""
        return [dim - (dim > self.axis) for dim in self.input.layout.order if dim != self.axis]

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
        labels = self.labels()
        return Targets(
            {
                **labels.defines,
                "LOSS": element_type(operands[losses].dtype),
                "REDUCED": self.reduction != "none",
                "MEAN": self.reduction == "mean",
            },
            [
                losses,
                Scratch.WORKSPACE if self.needs_total_weight(problem) else saved,
                *labels.buffers,
            ],
            [*labels.arguments, self.ignore_index],
            [*labels.rows, losses],
        )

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
