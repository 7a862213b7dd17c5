"""What all losses share."""

from typing import ClassVar, Literal

from pydantic import Field

from miopy.plan import KERNELS
from miopy.problems.declaration import Operator

FORMULAS = KERNELS / "losses"


class Loss(Operator):
    beta_api: ClassVar[bool] = True

    reduction: Literal["none", "sum", "mean"] = Field(
        "mean", description="How the positions' losses are combined."
    )
    save: bool = Field(False, description='Also write "saved", which makes the backward cheaper.')
