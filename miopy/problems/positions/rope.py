"""The rotary position embedding."""

from collections.abc import Iterable, Mapping
from typing import Any

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.positions.rotary import Rotary, tables
from miopy.problems.problem import Operands
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    channels_last,
    heads_transposed,
    stepped,
    transposed,
)


class RoPE(Rotary):
    """Turns pairs of the last dim's elements: input * cos + rotate_half(input) * sin."""

    op = "rope"
    differentiable = ("input",)

    def backward_inputs(self) -> Operands:
        return {"cos": self.cos, "sin": self.sin}

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return {"output": self.rotated(arrays["input"], arrays)}

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        return {"grad_input": self.rotated(arrays["grad_output"], arrays, back=True)}

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        paired: dict[str, Any] = {"interleaved": True}
        return [
            SampleCase("heads", (2, 7, 9, 128), BFP16, first=heads_transposed, more_configs=1),
            SampleCase("partial", (2, 3, 9, 104), FP16, BACKWARD, **tables(2, 1, 9, 48)),
            SampleCase("wide_tables", (2, 4, 5, 64), BFP16, **tables(5, 64, dtype=FP32), **paired),
            SampleCase("odd", (6, 5, 11), FP32, BACKWARD, **tables(5, 6), **paired),
            SampleCase("own_angles", (3, 5, 12), FP16, every=stepped, **tables(3, 5, 12)),
            SampleCase("across", (3, 7, 2, 21), FP16, BACKWARD, every=channels_last),
            SampleCase("across_input", (2, 19, 10), FP32, first=transposed, **paired),
            SampleCase("none_turn", (3, 8), FP32, **tables(0)),
        ]
