"""The family of activations that are a function of one element."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.plan import KERNELS
from miopy.problems.pointwise import PointwiseOperator
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, SampleCase, transposed
from miopy.problems.tensor import TensorDescriptor


def sigmoid(x: Any) -> Array:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]


def self_gated(x: Array, z: Array, z_slope: Any) -> tuple[Answer, Answer]:
    """x * sigmoid(z) and its derivative. The exponential magnifies the rounding of z."""
    share, rest = sigmoid(z), sigmoid(-z)
    bend = np.where(share * rest == 0, 0.0, x * share * rest * z_slope)
    spread = np.where(share * rest == 0, 0.0, np.abs(z))
    value = Answer(x * share, np.abs(x * share) * rest * spread)
    return value, Answer(share, share * rest * spread).plus(Answer(bend, np.abs(bend) * spread))


class Activation(PointwiseOperator):
    formula: ClassVar[Path] = KERNELS / "activations" / "activations.hip"
    differentiable: ClassVar[tuple[str, ...]] = ("input",)
    sampled_on: ClassVar[tuple[str, ...]] = ("gelu", "silu")

    input: TensorDescriptor

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        return [
            SampleCase("tails", (40099,), BFP16, any_choices=True),
            SampleCase("crossed", (70, 136), FP16, BACKWARD, upstream=transposed, any_choices=True),
        ]
