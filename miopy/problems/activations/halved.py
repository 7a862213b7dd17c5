"""Formulas of a gate and another operand, which may be the two halves of one tensor."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.layout import Layout
from miopy.plan import KERNELS
from miopy.problems.pointwise import Part, PointwiseOperator


class Halved(PointwiseOperator):
    formula: ClassVar[Path] = KERNELS / "activations" / "gates.hip"
    halves: ClassVar[tuple[str, str]] = ("gate", "up")
    """What the first half is to the formula, and what the second."""

    @property
    @abstractmethod
    def halved_dim(self) -> int | None:
        """Of the only operand, counted from 0. None if there are two operands."""

    @property
    def formula_operands(self) -> list[str]:
        return ["gate", "up"]

    @property
    def formula_gradients(self) -> tuple[str, ...]:
        return "gate", "up"

    def parts(self, name: str, layout: Layout) -> dict[str, Part]:
        if (dim := self.halved_dim) is None or name not in self.arguments:
            return super().parts(name, layout)
        length = layout.shape[dim] // 2
        half = layout._replace(shape=(*layout.shape[:dim], length, *layout.shape[dim + 1 :]))
        first, second = self.halves
        return {first: Part(half), second: Part(half, length * layout.strides[dim])}

    def _broadcast(self, arrays: Mapping[str, Array]) -> list[Any]:
        if (dim := self.halved_dim) is None:
            return super()._broadcast(arrays)
        (name,), length = self.arguments, self.shape[dim]
        places = np.arange(length, like=arrays[name])
        starts = (length * self.halves.index(half) for half in self.formula_operands)
        return [np.take(arrays[name], places + start, dim) for start in starts]

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        answers = super().reference_backward(arrays)
        if (dim := self.halved_dim) is None:
            return answers
        (name,), pairs = self.arguments, zip(*answers.values(), strict=True)
        return {f"grad_{name}": Answer(*(np.concatenate(list(pair), dim) for pair in pairs))}
