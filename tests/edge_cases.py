"""Small inputs on which other libraries went wrong, with the right answers.

Each file in data/ has one case a line. The answers are PyTorch 2.13's in float64, except where
`why` starts with "TORCH BUG": there they are the mathematically right ones. `source` is the public
report that suggested the case.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from miopy import dtypes
from miopy.accuracy import Answer, verify

BAD_INDICES = ("nll_target_equals_c", "multi_margin_bad_target")
"""The errors that only a kernel can find."""


@dataclass(frozen=True)
class EdgeCase:
    name: str
    op: str
    """The name in `torch.nn.functional`."""
    dtype: str
    args: list[np.ndarray]
    """Each of `dtype`, or int64."""
    kwargs: dict
    """Scalars, and `weight` as an array."""
    error: bool
    """Whether the input is to be refused. Then there are no answers."""
    output: np.ndarray | None
    grad_output: np.ndarray | None
    grads: list[np.ndarray | None]
    """One for each of `args`, None where there is no gradient. Float64, as `output` is."""

    def check_output(self, result):
        self._check("output", result, self.output, terms=0.0)

    def check_grad(self, index, result):
        # The file has no `terms`. A 16-bit softmax's gradient also inherits its output's rounding.
        rounded = "softmax" in self.op and self.dtype != "float32"
        terms = np.max(np.abs(self.grad_output), initial=0) * 2.0**13 if rounded else 0.0
        self._check(f"gradient {index}", result, self.grads[index], terms)

    def _check(self, what, result, value, terms):
        """`result` is a NumPy array, and is held to the accuracy contract of the case's dtype."""
        verify(f"{self.name}: {what}", np.asarray(result).astype(self.dtype), Answer(value, terms))


def _array(value, dtype="float64", empty_dtype=None):
    if value is None:
        return None
    if isinstance(value, dict):
        return np.empty(value["shape"], empty_dtype or dtype)
    array = np.array(value)
    return array if array.dtype == np.int64 else array.astype(np.float64).astype(dtype)


def _case(line):
    data = json.loads(line)
    dtype, kwargs = dtypes.to_numpy(data["dtype"]), data["kwargs"]
    first, *others = data["args"]
    indices = np.int64 if data["op"] in ("nll_loss", "cross_entropy") else None
    return EdgeCase(
        name=data["name"],
        op=data["op"],
        dtype=data["dtype"],
        args=[_array(first, dtype), *(_array(arg, dtype, indices) for arg in others)],
        kwargs={k: _array(v, dtype) if k == "weight" else v for k, v in kwargs.items()},
        error=data.get("error", False),
        output=_array(data.get("output")),
        grad_output=_array(data.get("grad_output"), dtype),
        grads=[_array(grad) for grad in data.get("grads", [])],
    )


def _read(name):
    return list(map(_case, (Path(__file__).parent / "data" / name).read_text().splitlines()))


EDGE_CASES, LAYER_EDGE_CASES = _read("edge_cases.jsonl"), _read("layer_edge_cases.jsonl")
