"""A launch's parameters as the bytes that a kernel receives, and the limits on its geometry."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from miopy import symbolic
from miopy.dtypes import as_float32
from miopy.errors import BackendError
from miopy.plan import Argument, Launch, Scalar

MAX_BLOCK = 1024
MAX_BLOCK_Z = 64
MAX_GRID_YZ = 65535
MAX_ARGUMENT_BYTES = 4096

Dim3 = tuple[int, int, int]
Dtypes: TypeAlias = tuple["str | Dtypes", ...]
"""Those of some arguments, with a tuple for each struct."""


class PackedLaunch(NamedTuple):
    """All of a launch that depends on sizes and scalars."""

    grid: Dim3
    block: Dim3
    shared_bytes: int
    arguments: bytes


_INTEGER_CODES = {
    f"{sign}int{bits}": code.upper() if sign else code
    for bits, code in zip((8, 16, 32, 64), "bhiq", strict=True)
    for sign in ("", "u")
}
_CODES = _INTEGER_CODES | {"float32": "f"}


def _encode(argument: Argument, values: list[Any]) -> tuple[str, int]:
    """The format of a scalar or struct, and its alignment. Its numbers are added to `values`."""
    if isinstance(argument, tuple):
        members, alignment = _in_sequence(argument, values)
        return _padded(members, alignment), alignment
    dtype, value = _typed(argument)
    code = f"{len(value)}s" if isinstance(argument, np.number) else _CODES[dtype]
    values.append(value)
    return code, struct.calcsize(f"={code}")


def _typed(number: object) -> tuple[str, Any]:
    """Its dtype in the kernel, and what `struct` packs for it."""
    if isinstance(number, np.number):
        return number.dtype.name, number.tobytes()
    if isinstance(number, Scalar) and number.dtype in _INTEGER_CODES:
        return number.dtype, number.value
    if isinstance(number, int):
        return "int64", number
    if isinstance(number, float):
        return "float32", as_float32(number)
    raise BackendError(f"expected a number or a tuple as a kernel argument, got {number!r}")


def dtypes_of(arguments: Sequence[Argument]) -> Dtypes:
    return tuple(
        dtypes_of(each) if isinstance(each, tuple) else _typed(each)[0] for each in arguments
    )


def _padded(codes: str, alignment: int) -> str:
    return codes + "x" * (-struct.calcsize(f"={codes}") % alignment)


def _in_sequence(arguments: Sequence[Argument], values: list[Any]) -> tuple[str, int]:
    codes, widest = "", 1
    for argument in arguments:
        code, alignment = _encode(argument, values)
        codes, widest = _padded(codes, alignment) + code, max(widest, alignment)
    return codes, widest


def pack(launch: Launch) -> bytes:
    """The parameters in C's layout, with null for each pointer."""
    values: list[Any] = []
    codes, _ = _in_sequence([*(0 for _ in launch.buffers), *launch.arguments], values)
    layout, name = struct.Struct(f"={codes}"), launch.kernel.name
    if layout.size > MAX_ARGUMENT_BYTES:
        raise BackendError(
            f"{name}: expected at most {MAX_ARGUMENT_BYTES} bytes of arguments, got {layout.size}"
        )
    try:
        return symbolic.call(layout.pack, *values)
    except struct.error:
        raise BackendError(
            f"{name}: expected integer arguments that fit their types, got {launch.arguments}"
        ) from None


def packed(launch: Launch) -> PackedLaunch:
    if not (isinstance(launch.shared_bytes, int) and launch.shared_bytes >= 0):
        raise BackendError(
            f"{launch.kernel.name}: expected 0 or more shared_bytes, got {launch.shared_bytes!r}"
        )
    block = _checked_block(launch)
    return PackedLaunch(_checked_grid(launch, block), block, launch.shared_bytes, pack(launch))


def _checked_block(launch: Launch) -> Dim3:
    """The block, held to the tightest limits of HIP and CUDA on every backend."""
    given = launch.block if isinstance(launch.block, tuple) else (launch.block,)
    x, y, z = (*given, 1, 1, 1)[:3]
    if (
        not 1 <= len(given) <= 3
        or any(size < 1 for size in given)
        or x * y * z > MAX_BLOCK
        or z > MAX_BLOCK_Z
    ):
        raise BackendError(
            f"{launch.kernel.name}: expected 1 to {MAX_BLOCK} threads a block, and at most "
            f"{MAX_BLOCK_Z} along z, got {launch.block}"
        )
    return x, y, z


def _checked_grid(launch: Launch, block: Dim3) -> Dim3:
    """The grid, likewise."""
    given = launch.grid if isinstance(launch.grid, tuple) else (launch.grid,)
    x, y, z = (*given, 1, 1)[:3]
    too_large = x >= 2**31 or x * block[0] >= 2**32 or y > MAX_GRID_YZ or z > MAX_GRID_YZ
    if too_large or len(given) > 3 or any(size < 1 for size in given):
        raise BackendError(
            f"{launch.kernel.name}: expected a grid that is not empty, of under 2^32 threads along "
            f"x and at most {MAX_GRID_YZ} blocks along y and z, got {given} blocks of "
            f"{launch.block}"
        )
    return x, y, z
