"""The losses whose targets are class indices."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field

from miopy import dtypes
from miopy.accuracy import Answer, as_float32
from miopy.dtypes import Array
from miopy.problems.loss import Loss
from miopy.problems.problem import Operands
from miopy.problems.tensor import TensorDescriptor, dense, expect_float, expect_shape
from miopy.reference import classes as reference

MAX_CLASSES = 2**31 - 2**20
_SHORT_ROW = 256
"""Up to this many classes, a row's statistics are cheaper to compute again than to keep."""


def cross_entropy_saved_size(classes: int, rows: int) -> int:
    """The total weight, then three statistics for each long row. The sizes may be symbolic."""
    return 1 + 3 * rows if classes > _SHORT_ROW else 1


class ClassLoss(Loss):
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
        if self.classes > MAX_CLASSES:
            raise ValueError(f"input: expected at most {MAX_CLASSES} classes, got {self.classes}")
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

    def backward_inputs(self) -> Operands:
        saved = self.saved
        return self.arguments | ({"saved": saved} if saved else {})

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if name == "target":
            return rng.integers(
                min(max(self.classes, 1), np.iinfo(self.target.dtype).max), size=shape
            )
        if name == "weight":
            return rng.uniform(0.5, 2.0, shape)
        return super().sample(name, shape, rng)

    def is_undefined(self, arrays: Mapping[str, Array]) -> bool:
        labels = self._labels(arrays)
        return not (np.all(~labels.invalid) and np.sum(labels.weights) != 0)

    def _labels(self, arrays: Mapping[str, Array]) -> reference.Labels:
        return reference.Labels(
            self.input.shape, arrays["target"], arrays.get("weight"), self.ignore_index
        )

    def _output(self, losses: Answer, labels: reference.Labels) -> dict[str, Answer]:
        losses = Answer(*(np.reshape(part, self.target.shape) for part in losses))
        return {"output": self._reduced(losses, np.sum(labels.weights))}

    def _upstream(self, arrays: Mapping[str, Array], labels: reference.Labels) -> Array:
        upstream: Array = arrays["grad_output"] * self._mean_factor(np.sum(labels.weights))
        return np.reshape(upstream, labels.ignored.shape) if self.reduction == "none" else upstream


class NLLLoss(ClassLoss):
    """Minus the input at each position's target class."""

    op = "nll_loss"

    @property
    def saved(self) -> TensorDescriptor | None:
        """The total weight."""
        return dense((1,), "float32") if self.save and self.reduction == "mean" else None

    def backward_inputs(self) -> Operands:
        return {name: t for name, t in super().backward_inputs().items() if name != "input"}

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels = self._labels(arrays)
        return self._output(reference.nll(arrays["input"], labels), labels)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels = self._labels(arrays)
        return {"grad_input": reference.nll_gradient(self._upstream(arrays, labels), labels)}


class CrossEntropyLoss(ClassLoss):
    """Log-softmax over the classes and NLL, fused."""

    op = "cross_entropy"

    label_smoothing: float = Field(
        0.0, ge=0, le=1, description="The share of each target that is spread over all classes."
    )

    @property
    def saves_rows(self) -> bool:
        """Whether "saved" has each row's statistics."""
        return self.save and self.classes > _SHORT_ROW

    @property
    def saved(self) -> TensorDescriptor | None:
        size = cross_entropy_saved_size(self.classes, self.target.size)
        return dense((size,), "float32") if self.save else None

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels = self._labels(arrays)
        smoothing = as_float32(self.label_smoothing)
        return self._output(reference.cross_entropy(arrays["input"], labels, smoothing), labels)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels = self._labels(arrays)
        gradient = reference.cross_entropy_gradient(
            arrays["input"],
            self._upstream(arrays, labels),
            labels,
            as_float32(self.label_smoothing),
        )
        return {"grad_input": gradient}
