"""The built-in pointwise losses."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from miopy.dtypes import Array
from miopy.problems.pointwise import PointwiseLoss
from miopy.problems.tensor import TensorDescriptor, expect_shape
from miopy.reference import pointwise as reference

FORMULAS = Path(__file__).parents[1] / "kernels" / "losses"


class RegressionLoss(PointwiseLoss):
    """A loss whose target is meant to have the input's shape."""

    differentiable: ClassVar[tuple[str, ...]] = ("input", "target")

    input: TensorDescriptor
    target: TensorDescriptor


class _SignLoss(PointwiseLoss):
    """A loss whose target is meant to hold 1 or -1."""

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if name == "target":
            return rng.integers(2, size=shape, dtype=np.int8) * 2 - 1
        return super().sample(name, shape, rng)


class L1Loss(RegressionLoss):
    """|input - target|."""

    op = "l1_loss"
    formula = FORMULAS / "l1.hip"
    slope_signs = (1, -1)
    value: ClassVar = staticmethod(reference.l1)
    derivatives: ClassVar = staticmethod(reference.l1_derivatives)


class MSELoss(RegressionLoss):
    """(input - target) squared."""

    op = "mse_loss"
    formula = FORMULAS / "mse.hip"
    value: ClassVar = staticmethod(reference.mse)
    derivatives: ClassVar = staticmethod(reference.mse_derivatives)


class SmoothL1Loss(RegressionLoss):
    """Quadratic within beta of the target, and of slope 1 beyond."""

    op = "smooth_l1_loss"
    formula = FORMULAS / "smooth_l1.hip"
    value: ClassVar = staticmethod(reference.smooth_l1)
    derivatives: ClassVar = staticmethod(reference.smooth_l1_derivatives)

    beta: float = Field(1.0, ge=0, description="Where the loss turns linear; 0 gives L1.")


class HuberLoss(RegressionLoss):
    """Quadratic within delta of the target, and of slope delta beyond."""

    op = "huber_loss"
    formula = FORMULAS / "huber.hip"
    value: ClassVar = staticmethod(reference.huber)
    derivatives: ClassVar = staticmethod(reference.huber_derivatives)

    delta: float = Field(1.0, gt=0, description="Where the loss turns linear.")


class MarginRankingLoss(_SignLoss):
    """max(0, margin - target * (input1 - input2))."""

    op = "margin_ranking_loss"
    formula = FORMULAS / "margin_ranking.hip"
    differentiable = ("input1", "input2", "target")
    value: ClassVar = staticmethod(reference.margin_ranking)
    derivatives: ClassVar = staticmethod(reference.margin_ranking_derivatives)

    input1: TensorDescriptor
    input2: TensorDescriptor
    target: TensorDescriptor
    margin: float = Field(0.0, description="The lead from which a pair costs nothing.")

    def check(self) -> None:
        ranks = {name: len(tensor.shape) for name, tensor in self.arguments.items()}
        if len(set(ranks.values())) > 1:
            raise ValueError(f"expected operands of one rank, got the ranks {ranks}")
        super().check()


class HingeEmbeddingLoss(_SignLoss):
    """The input where the target is 1, and max(0, margin - input) where it is -1."""

    op = "hinge_embedding_loss"
    formula = FORMULAS / "hinge_embedding.hip"
    differentiable = ("input",)
    slope_signs = (1,)
    value: ClassVar = staticmethod(reference.hinge_embedding)
    derivatives: ClassVar = staticmethod(reference.hinge_embedding_derivatives)

    input: TensorDescriptor
    target: TensorDescriptor
    margin: float = Field(1.0, description="The distance from which a pair costs nothing.")


class SoftMarginLoss(_SignLoss):
    """log(1 + exp(-target * input))."""

    op = "soft_margin_loss"
    formula = FORMULAS / "soft_margin.hip"
    differentiable = ("input",)
    value: ClassVar = staticmethod(reference.soft_margin)
    derivatives: ClassVar = staticmethod(reference.soft_margin_derivatives)

    input: TensorDescriptor
    target: TensorDescriptor

    def check(self) -> None:
        super().check()
        expect_shape("input", self.input, self.shape)
