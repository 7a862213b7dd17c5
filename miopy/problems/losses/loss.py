"""What all losses share."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from miopy.accuracy import TERM_TOLERANCE, Answer
from miopy.dtypes import Array
from miopy.plan import KERNELS
from miopy.problems.declaration import Operator

FORMULAS = KERNELS / "losses"
Reduction = Annotated[
    Literal["none", "sum", "mean"], Field(description="How the positions' losses are combined.")
]


class Loss(Operator):
    beta_api: ClassVar[bool] = True
    target_values: ClassVar[Literal["any", "signs", "probabilities"]] = "any"
    """What the target is meant to hold, and so what is drawn for it."""

    reduction: Reduction = "mean"
    save: bool = Field(False, description='Also write "saved", which makes the backward cheaper.')

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if name == "target" and self.target_values == "signs":
            return rng.integers(2, size=shape, dtype=np.int8) * 2 - 1
        if name == "target" and self.target_values == "probabilities":
            return np.clip(rng.uniform(-0.5, 1.25, shape), 0, 1)  # many are exactly 0 or 1
        if name.endswith("weight"):
            return rng.uniform(0.5, 2.0, shape)
        return super().sample(name, shape, rng)


def rectified(x: Array) -> Array:
    return np.where(x < 0, 0.0, x)


def weighed(mass: Array, x: Answer) -> Answer:
    """`mass * x`, but what has no mass adds 0 even if it is infinite."""
    return Answer(*(np.where(mass == 0, 0.0, part) for part in x.scaled(mass)))


def beyond_kink(gap: Answer, share: Array, slope: Answer) -> Answer:
    """`share` of `slope`. Within rounding of the kink at `gap` 0, float32 may take any share."""
    unsure = np.abs(gap.value) < TERM_TOLERANCE * gap.terms
    value, terms = slope.scaled(share * 1.0)
    return Answer(
        value, np.where(unsure, slope.terms + 2 * np.abs(slope.value) / TERM_TOLERANCE, terms)
    )
