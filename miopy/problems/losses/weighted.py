"""The family of regression losses with a weight for each element."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.declaration import VariantOf
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.losses.pointwise_loss import RegressionLoss
from miopy.problems.problem import SAVED
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    shaped,
    transposed,
    typed,
)
from miopy.problems.tensor import TensorDescriptor, dense, expect_shape


class WeightedLoss(RegressionLoss):
    """Each element of the loss that it is a variant of, times its weight."""

    variant_of: ClassVar[VariantOf]
    formula_struct: ClassVar[str] = "Weighted"
    formula: ClassVar[Path] = FORMULAS / "weighted.hip"
    differentiable: ClassVar[tuple[str, ...]] = ("input", "target", "weight")
    integer_operands: ClassVar[tuple[str, ...]] = ("target", "weight")

    weight: TensorDescriptor = Field(description="A weight for each element of the input.")

    @classmethod
    def _plain(cls) -> Any:
        return cls.variant_of.of

    @property
    def formula_files(self) -> list[Path]:
        return [self._plain().formula, self.formula]

    def check(self) -> None:
        super().check()
        expect_shape("weight", self.weight, self.input.shape)

    @classmethod
    def value(cls, input: Array, target: Array, weight: Array, *parameters: Any) -> Answer:
        return cast(Answer, cls._plain().value(input, target, *parameters)).scaled(weight)

    @classmethod
    def derivatives(
        cls, input: Array, target: Array, weight: Array, *rest: Any
    ) -> Sequence[Answer]:
        slopes = (slope.scaled(weight) for slope in cls._plain().derivatives(input, target, *rest))
        return *slopes, cls._plain().value(input, target, *rest)

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("weighted_ticket", (70001,), FP16),
            SampleCase("weighted_transposed", (72, 136), FP32, last=transposed),
            SampleCase("mask", (33, 48), BFP16, BACKWARD, last=typed("uint8")),
            SampleCase("wider_target", (9, 1), FP32, BACKWARD, target=shaped(9, 70), smoke=False),
        ]


class WeightedMeanLoss(WeightedLoss):
    """Its mean divides by the sum of the weights, and always saves that for the backward."""

    formula: ClassVar[Path] = WeightedLoss.formula

    @property
    def divides_by_weights(self) -> bool:
        return self.reduction == "mean"

    @property
    def output_factor(self) -> float:
        """How often a weight is broadcast, since it counts once in that sum."""
        return math.prod(self.shape) / max(self.weight.size, 1) if self.divides_by_weights else 1.0

    def check(self) -> None:
        super().check()
        if self.weight.size and not self.output_factor:
            raise ValueError(
                f"target: expected an element for each weight, got {self.target.shape}"
            )

    def default_saved(self) -> TensorDescriptor | None:
        return dense((2,), "float32") if self.divides_by_weights else None

    def may_alias(self, output: str, input: str) -> bool:
        return SAVED not in (output, input)

    def is_undefined(self, arrays: Mapping[str, Array]) -> bool:
        return super().is_undefined(arrays) or bool(np.sum(arrays["weight"]) == 0)

    def _per_weight(self, answer: Answer, arrays: Mapping[str, Array]) -> Answer:
        """Weights of both signs may cancel in their sum."""
        weights = self._broadcast(arrays)[-1]
        value, terms = answer.scaled(np.divide(1.0, np.sum(weights)))
        return Answer(value, terms + np.abs(value * np.sum(np.abs(weights)) / np.sum(weights)))

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        summed = super().reference(arrays)["output"]
        return {"output": self._per_weight(summed, arrays) if self.divides_by_weights else summed}

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        answers = super().reference_backward(arrays)
        if not self.divides_by_weights:
            return answers
        mean = self.reference(arrays)["output"].scaled(-arrays["grad_output"] * self.output_factor)
        answers["grad_weight"] = answers["grad_weight"].plus(mean)
        return {
            name: Answer(np.where(each.value == 0, 0.0, divided.value), divided.terms)
            for name, each in answers.items()
            for divided in [self._per_weight(each, arrays)]
        }
