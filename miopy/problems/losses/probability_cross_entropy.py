"""Cross-entropy on probabilities."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer, total
from miopy.dtypes import Array, as_float32
from miopy.problems.activations.log_softmax import LogSoftmax
from miopy.problems.declaration import VariantOf
from miopy.problems.losses.class_scores import ClassScores
from miopy.problems.losses.cross_entropy import CrossEntropyLoss
from miopy.problems.losses.loss import FORMULAS, weighed
from miopy.problems.losses.row_loss import RowLoss
from miopy.problems.rowwise import RowFormula
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase, of_channels, typed


class ProbabilityCrossEntropyLoss(ClassScores, RowLoss):
    """Minus the sum over the classes of target * weight * log_softmax(input)."""

    op = "cross_entropy_on_probabilities"
    variant_of = VariantOf(CrossEntropyLoss, "target", floats_only=True)
    differentiable = ("input", "target")
    target_values = "probabilities"

    label_smoothing: float = Field(
        0.0, ge=0, le=1, description="The share of each target that is spread over all classes."
    )

    @property
    def _shares(self) -> tuple[float, float]:
        smoothing = as_float32(self.label_smoothing)
        return 1 - smoothing, smoothing / max(self.classes, 1)

    @property
    def mean_of(self) -> int:
        """As in PyTorch, a mean over no classes is NaN."""
        return super().mean_of if self.classes or self.reduction != "mean" else 0

    def loss_formula(self) -> RowFormula:
        source = FORMULAS / "probability_cross_entropy.hip"
        columns = ["weight"] if self.weight else []
        return RowFormula(source, self.dims, columns=columns, sums=3, arguments=self._shares)

    def evaluate(self, arrays: Mapping[str, Array]) -> list[Answer]:
        x, (kept, spread) = arrays["input"], self._shares
        weight = self.along_classes(arrays["weight"]) if self.weight else 1.0
        wanted = weight * (kept * arrays["target"] + spread)
        logs = LogSoftmax.normalised(x, self.dims)
        # The exponential magnifies the rounding of its argument.
        p = weighed(np.exp(logs.value), Answer(1.0, logs.terms))
        by_input = weighed(total(wanted, self.dims), p).minus(Answer(wanted))
        is_masked = (x == -np.inf) & (wanted == 0)
        by_target = weighed(np.where(is_masked, 0.0, weight), logs.scaled(-kept))
        return [weighed(-wanted, logs).totalled(self.dims), by_input, by_target]

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        weighted: Any = {"weight": of_channels(), "label_smoothing": 0.1}
        return [
            SampleCase("spatial", (2, 21, 8, 12), FP16, BACKWARD, **weighted),
            SampleCase("weighted_rows", (13, 300), FP32, **weighted),
            SampleCase("teacher", (3, 21841), BFP16, BACKWARD, last=typed(FP32), save=True),
        ]
