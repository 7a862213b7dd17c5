"""The focal loss."""

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.binary import BinaryLogit, BinaryLoss
from miopy.problems.losses.loss import FORMULAS, Reduction, weighed


class SigmoidFocalLoss(BinaryLoss):
    """Binary cross-entropy, times the probability of a miss to the power gamma."""

    op = "sigmoid_focal_loss"
    formula = FORMULAS / "sigmoid_focal.hip"
    compiled_in = {"gamma": 2.0}  # noqa: RUF012
    call_signature = "input, target, alpha, gamma, reduction"

    reduction: Reduction = "none"
    alpha: float = Field(0.25, description="The positive class's share of the weight, or -1.")
    gamma: float = Field(2.0, ge=0, description="How much less an easy element counts.")

    def check(self) -> None:
        super().check()
        if not (0 <= self.alpha <= 1 or self.alpha == -1):
            raise ValueError(f"alpha: expected 0 to 1, or -1 for none, got {self.alpha}")

    @staticmethod
    def evaluate(input: Array, t: Array, alpha: float, gamma: float) -> list[Answer]:
        z, (positive, negative) = BinaryLogit(input), (1, 1) if alpha < 0 else (alpha, 1 - alpha)
        miss, weight = t * z.no + (1 - t) * z.yes, positive * t + negative * (1 - t)
        focus, entropy = miss**gamma, z.entropy(t, 1 - t)
        by_miss = entropy.scaled(np.where(miss == 0, 0.0, gamma * focus / miss))
        by_x = weighed(z.yes * z.no, by_miss.scaled(1 - 2 * t))
        by_x = by_x.plus(z.slope(t, 1 - t).scaled(focus))
        by_t = by_miss.scaled(z.no).minus(by_miss.scaled(z.yes))
        by_t = by_t.minus(weighed(focus, Answer(input))).scaled(weight)
        by_weight = entropy.scaled((positive - negative) * focus)
        return [entropy.scaled(weight * focus), by_x.scaled(weight), by_t.plus(by_weight)]
