"""The Kullback-Leibler divergence."""

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.loss import FORMULAS, weighed
from miopy.problems.losses.pointwise_loss import Divergence


class KLDivLoss(Divergence):
    """target * (log(target) - input), for an input of log-probabilities."""

    op = "kl_div"
    formula = FORMULAS / "kl_div.hip"

    log_target: bool = Field(False, description="Whether the target holds logarithms too.")

    @staticmethod
    def value(input: Array, target: Array, log_target: bool) -> Answer:
        p, log = (np.exp(target), target) if log_target else (target, np.log(target))
        return weighed(np.where(np.isnan(input), 1.0, p), Answer(log).minus(Answer(input)))

    @staticmethod
    def derivatives(input: Array, target: Array, log_target: bool) -> list[Answer]:
        p, log = (np.exp(target), target) if log_target else (target, np.log(target))
        by_p = Answer(log + 1 - input, np.abs(log) + 1 + np.abs(input))
        return [Answer(-p), weighed(p if log_target else np.where(p == 0, 0.0, 1.0), by_p)]
