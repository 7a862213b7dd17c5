"""Root-mean-square normalisation."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer, total
from miopy.dtypes import Array, as_float32
from miopy.problems.norms.norm import FORMULAS, Norm
from miopy.problems.problem import Problem
from miopy.problems.rowwise import RowFormula

_FLOAT32_EPSILON = 2.0**-23


class RMSNorm(Norm):
    """input / sqrt(mean(input squared) + eps) * weight, over the last dims."""

    op = "rms_norm"
    differentiable = ("input", "weight")
    call_signature = "input, normalized_shape, weight, eps"

    eps: float | None = Field(None, description="Added under the root. By default 2^-23.")

    @property
    def _eps(self) -> float:
        return _FLOAT32_EPSILON if self.eps is None else as_float32(self.eps)

    def row_formula(self, problem: Problem) -> RowFormula:
        backward = problem is not self
        return RowFormula(
            FORMULAS / "rms_norm.hip",
            self.dims,
            inputs=["input", "grad_output"] if backward else ["input"],
            outputs=["grad_input" if backward else "output"],
            columns=["weight"] if self.weight else [],
            column_sums=["grad_weight"] if backward else [],
            sums=1 + backward,
            row_floats=2,
            defines={"BACKWARD": backward},
            arguments=[self._eps, 1 / max(self.length, 1), self._eps * self.length],
        )

    def _mean(self, x: Array) -> Array:
        return total(x, self.dims) / self.length

    def _scale(self, input: Array) -> Array:
        return 1 / np.sqrt(self._mean(np.square(input)) + self._eps)

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        input = arrays["input"]
        return {"output": Answer(input * self._scale(input) * arrays.get("weight", 1.0))}

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        scale, upstream = self._scale(arrays["input"]), arrays["grad_output"]
        normed, weighted = arrays["input"] * scale, upstream * arrays.get("weight", 1.0)
        products = weighted * normed
        gradient = Answer(
            weighted - normed * self._mean(products),
            np.abs(weighted) + np.abs(normed) * self._mean(np.abs(products)),
        )
        return {
            "grad_input": gradient.scaled(scale),
            "grad_weight": Answer(upstream * normed).summed(tuple(range(self.dims[0]))),
        }
