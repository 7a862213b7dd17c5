"""Holding a launch's buffers and arguments against the parameters that its kernel declares."""

import functools
import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from miopy.errors import BackendError
from miopy.plan import Buffer
from miopy.runtime.arguments import Dtypes

_MARK = b"miopy's parameters:\0"
"""kernels/signature.hip leaves this in the code, and then a row for each parameter."""
_ROW = struct.Struct("=3I")
_KINDS = {"p": "a pointer", "f": "a float", "i": "an integer", "s": "a struct"}
_HINT = 'an int is an i64 and a float a float; Scalar(n, "int32") and NumPy scalars have their type'


class Slot(NamedTuple):
    """A parameter, or one pointer or number of a launch."""

    kind: str
    offset: int
    size: int
    name: str = ""

    @property
    def end(self) -> int:
        return self.offset + self.size

    def __str__(self) -> str:
        return self.name or _KINDS[self.kind] + f" of {self.size} bytes" * (self.kind != "p")


_Dtype: TypeAlias = np.dtype[np.generic]
Parameters: TypeAlias = tuple[Slot, ...] | None


def parameters_of(code: bytes) -> Parameters:
    """None if the code does not say."""
    if (at := code.find(_MARK)) < 0:
        return None
    slots: list[Slot] = []
    for row in itertools.count(at + len(_MARK), _ROW.size):
        kind, size, alignment = _ROW.unpack_from(code, row)
        if not kind:
            break
        end = slots[-1].end if slots else 0
        slots.append(Slot(chr(kind), end + -end % alignment, size))
    return tuple(slots)


def _struct(dtypes: Dtypes) -> _Dtype:
    members = (_struct(each) if isinstance(each, tuple) else each for each in dtypes)
    return np.dtype([(f"[{index}]", each) for index, each in enumerate(members)], align=True)


def _members(dtype: _Dtype, offset: int, name: str) -> Iterator[tuple[_Dtype, int, str]]:
    for index, (member, at, *_) in (dtype.fields or {}).items():
        yield member, offset + at, name + index


def _numbers(dtype: _Dtype, offset: int, name: str) -> Iterator[Slot]:
    if dtype.fields is None:
        yield Slot("i" if dtype.kind in "iu" else "f", offset, dtype.itemsize, f"{name} ({dtype})")
    for member in _members(dtype, offset, name):
        yield from _numbers(*member)


def _fills(given: Slot, parameter: Slot) -> bool:
    """A struct takes any members, and a pointer an address in an integer too."""
    if parameter.kind == "s":
        return parameter.offset <= given.offset and given.end <= parameter.end
    kinds = "pi" if parameter.kind == "p" else parameter.kind
    return given.kind in kinds and (given.offset, given.size) == (parameter.offset, parameter.size)


@functools.lru_cache(1024)
def expect_match(
    kernel: str, parameters: Parameters, buffers: tuple[Buffer, ...], dtypes: Dtypes
) -> None:
    """Raise BackendError unless each pointer and number arrives as what it is."""
    if parameters is None:
        return
    pointers = [Slot("p", 8 * i, 8, f"the buffer {name!r}") for i, name in enumerate(buffers)]
    members = list(_members(_struct(dtypes), 8 * len(buffers), "arguments"))
    given = [*pointers, *(number for member in members for number in _numbers(*member))]
    for number, parameter in enumerate(parameters, 1):
        within = list(itertools.takewhile(lambda each: each.offset < parameter.end, given))  # noqa: B023
        wrong = next((each for each in within if not _fills(each, parameter)), None)
        if wrong or not within:
            raise BackendError(
                f"{kernel}: parameter {number} is {parameter}, but the plan passes "
                f"{wrong or next(iter(given), 'nothing')} for it; {_HINT}"
            )
        del given[: len(within)]
    if given:
        raise BackendError(f"{kernel}: it has no parameter for {given[0]}")
    expected = parameters[-1].end if parameters else 0
    got = max((at + dtype.itemsize for dtype, at, _ in members), default=8 * len(buffers))
    if got != expected:  # a struct lacks members
        raise BackendError(f"{kernel}: expected {expected} bytes of arguments, got {got}")
