"""What all losses share."""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.problems.problem import Operands, Operator
from miopy.problems.tensor import TensorDescriptor


class Loss(Operator):
    beta_api: ClassVar[bool] = True

    reduction: Literal["none", "sum", "mean"] = Field(
        "mean", description="How the positions' losses are combined."
    )
    save: bool = Field(False, description='Also write "saved", which makes the backward cheaper.')

    @property
    def saved(self) -> TensorDescriptor | None:
        """The opaque extra output, if one was asked for and this loss has something to keep."""
        return None

    @property
    def outputs(self) -> Operands:
        saved = self.saved
        return super().outputs | ({"saved": saved} if saved else {})

    def _reduced(self, losses: Answer, divisor: Any) -> Answer:
        if self.reduction == "none":
            return losses
        return losses.summed().scaled(self._mean_factor(divisor))

    def _mean_factor(self, divisor: Any) -> Any:
        return np.divide(1.0, divisor) if self.reduction == "mean" else 1.0
