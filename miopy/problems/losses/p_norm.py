"""The p-norm of rows: the host's side of kernels/losses/p_norms.hip, and its reference."""

import math

import numpy as np

from miopy.accuracy import TERM_TOLERANCE, Answer, total
from miopy.dtypes import Array


def norm_kernel(p: float) -> tuple[dict[str, int | str], int]:
    """The macros, and how many sums a norm takes."""
    for plain in (2, 1, 0):
        if p == plain:
            return {"P": plain, "NEGATIVE": False}, 1
    return {"P": "infinite" if abs(p) == math.inf else "any", "NEGATIVE": p < 0}, 2


def p_norm(x: Array, p: float, dims: tuple[int, ...]) -> tuple[Answer, Answer]:
    """Each row's norm, and its derivative. Ties for an infinite norm share that."""
    size = np.abs(x)
    if p == 0 or 0 in x.shape:
        return Answer(total(np.where(size != 0, 1.0, 0.0), dims)), Answer(np.zeros_like(x))
    peak = (np.amax if p > 0 else np.amin)(size, axis=dims, keepdims=True) if dims else size
    ratio = np.where(size == peak, 1.0, size / peak)
    powers = total(ratio**p, dims)
    norm = peak * powers ** (1 / p)
    slope = np.where((size == 0) | (norm == 0), 0.0, np.sign(x) * ratio ** (p - 1))
    slope = slope * powers ** (1 / p - 1)
    if p in (1, 2):
        return Answer(norm), Answer(slope)
    if math.isinf(p):  # float32 may see a tie where there is none
        near = np.where(np.abs(ratio - 1) < TERM_TOLERANCE, 1.0, 0.0)
        return Answer(norm), Answer(
            slope, 2 * near * (total(near, dims) != powers) / TERM_TOLERANCE
        )
    # A power magnifies the rounding of its logarithm.
    root, power = (1 + np.log(powers)) / abs(p), abs(p - 1) * (1 + np.abs(np.log(ratio)))
    terms = np.where(slope == 0, 0.0, np.abs(slope) * (power + root * abs(p - 1)))
    return Answer(norm, norm * root), Answer(slope, terms)
