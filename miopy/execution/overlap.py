"""Refusing outputs that share memory with another operand."""

from collections.abc import Collection, Mapping

import numpy as np

from miopy.arrays.library import array_at
from miopy.errors import OperandError
from miopy.layout import Layout
from miopy.problems import Problem

_MAX_WORK = 10_000


Hazard = tuple[int, int, int, int, bool]
"""A written operand and another, by position; the two distances between their pointers within which
their spans meet; and whether they may be the very same array. A plain tuple unpacks fastest."""


def hazards(
    problem: Problem, layouts: Mapping[str, Layout], given: Collection[str]
) -> list[Hazard]:
    """The pairs to check at each call. An array that miopy allocates overlaps nothing."""
    outputs = problem.outputs
    only_read = problem.inputs.keys() - outputs
    known = [
        (i, name, t) for i, (name, t) in enumerate(layouts.items()) if name in given and t.size
    ]
    return [
        (
            i,
            j,
            b.span.start - a.span.stop,
            b.span.stop - a.span.start,
            name in outputs
            and other in only_read
            and a.matches(b)
            and problem.may_alias(name, other),
        )
        for i, name, a in known
        for j, other, b in known
        if name not in only_read and (j < i or other in only_read)
    ]


def check(layouts: Mapping[str, Layout], pointers: list[int], written: int, other: int) -> None:
    """Raise OperandError unless two operands whose spans meet are only interleaved."""
    names = list(layouts)
    # Only addresses are compared: these arrays are never read.
    a, b = (array_at(pointers[i], layouts[names[i]]) for i in (written, other))
    if np.may_share_memory(a, b, _MAX_WORK):  # type: ignore[arg-type]
        raise OperandError(
            f"{names[written]}: expected memory of its own, got an overlap with {names[other]}"
        )
