"""The negative log-likelihood loss."""

from collections.abc import Iterable, Mapping

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.class_loss import ClassLoss
from miopy.problems.losses.class_scores import Labels
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.problem import Operands, Problem
from miopy.problems.rowwise import RowFormula
from miopy.problems.sample_case import BACKWARD, FP16, SampleCase
from miopy.problems.tensor import TensorDescriptor, dense


class NLLLoss(ClassLoss):
    """Minus the input at each position's target class."""

    op = "nll_loss"

    def default_saved(self) -> TensorDescriptor | None:
        """The total weight."""
        return dense((1,), "float32") if self.save and self.reduction == "mean" else None

    def backward_inputs(self) -> Operands:
        return {name: t for name, t in super().backward_inputs().items() if name != "input"}

    def row_formula(self, problem: Problem) -> RowFormula | None:
        if problem is self:  # a gather
            return None
        return RowFormula(
            FORMULAS / "nll_backward.hip",
            (self.axis,),
            outputs=["grad_input"],
            row_order=self.order,
            **self.targets(problem)._asdict(),
        )

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels = Labels(self, arrays)
        return self._output(Answer(-labels.weights * labels.pick(arrays["input"])), labels)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels = Labels(self, arrays)
        at_target = -labels.weights * self._upstream(arrays, labels)
        return {"grad_input": labels.masked(Answer(np.where(labels.hits, at_target, 0.0)))}

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [SampleCase("vocabulary", (3, 50257), FP16, BACKWARD)]
