"""The accuracy contract: how far a result may lie from the float64 answer.

A reference uses NumPy's functions and operators only, never in place, so that it also runs on any
array type that implements NumPy's dispatch protocols.
"""

from typing import Any, NamedTuple

import numpy as np

from miopy.dtypes import Array
from miopy.errors import VerificationError


class Answer(NamedTuple):
    """An exact result, and the summed magnitudes of what its formula adds or subtracts."""

    value: Any
    terms: Any = 0.0

    def scaled(self, factor: Any) -> "Answer":
        return Answer(self.value * factor, self.terms * np.abs(factor))

    def plus(self, other: "Answer") -> "Answer":
        terms = self.terms + other.terms + np.abs(self.value) + np.abs(other.value)
        return Answer(self.value + other.value, terms)

    def minus(self, other: "Answer") -> "Answer":
        return self.plus(other.scaled(-1))

    def summed(self, dims: tuple[int, ...] | None = None) -> "Answer":
        terms = np.abs(self.value) + self.terms
        return Answer(np.sum(self.value, axis=dims), np.sum(terms, axis=dims))

    def totalled(self, dims: tuple[int, ...]) -> "Answer":
        """As `summed`, in a shape that broadcasts against the rows."""
        return Answer(total(self.value, dims), total(np.abs(self.value) + self.terms, dims))


def total(x: Array, dims: tuple[int, ...]) -> Array:
    """The sum of each row, in a shape that broadcasts against the rows."""
    return np.sum(x, axis=dims, keepdims=True) if dims else x


class _Precision(NamedTuple):
    relative: float
    tiny: float
    largest: float


_PRECISIONS = {
    "float16": _Precision(2.0**-10, 2.0**-24, 65504.0),
    "bfloat16": _Precision(2.0**-7, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    "float32": _Precision(2e-5, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
}
TERM_TOLERANCE = 8 * 2.0**-24


def mismatches(result: Array, answer: Answer, dtype: str) -> Array:
    """Where `result`, a tensor of `dtype` widened to float64, breaks the contract."""
    if dtype not in _PRECISIONS:
        return np.not_equal(result, answer.value)  # type: ignore[no-any-return]
    relative, tiny, largest = _PRECISIONS[dtype]
    value = answer.value
    with np.errstate(all="ignore"):
        bound = relative * np.abs(value) + (TERM_TOLERANCE * answer.terms + tiny)
        close = (np.abs(result - value) <= bound) & np.isfinite(value) & np.isfinite(result)
        if np.all(close):
            return ~close  # type: ignore[no-any-return]
        overflowed = np.isinf(result) & (np.sign(result) * value + bound >= largest)
        same = (result == value) | (np.isnan(result) & np.isnan(value))
        return ~(close | same | (overflowed & np.isfinite(value)))  # type: ignore[no-any-return]


def verify(name: str, result: Array, answer: Answer) -> None:
    """Raise VerificationError unless each element of `result` meets the contract."""
    if result.shape != np.shape(answer.value):
        raise VerificationError(
            f"{name}: expected shape {np.shape(answer.value)}, got {result.shape}"
        )
    with np.errstate(invalid="ignore"):
        wrong = mismatches(result.astype(np.float64), answer, result.dtype.name)
    if np.any(wrong):
        first = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), result.shape))
        raise VerificationError(
            f"{name}: {np.count_nonzero(wrong)} of {result.size} elements are wrong; at {first} "
            f"expected {np.asarray(answer.value)[first]:.9g}, got {float(result[first]):.9g}"
        )
