"""Index arithmetic that is done once, at planning: the host's side of miopy/indexer.hip."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from miopy import symbolic
from miopy.plan import Argument, Config, Scalar

THREADS_PER_UNIT = 2048
MAX_GRID = 1 << 21
"""Keeps grid times block under HIP's 2^32. Kernels loop over the tiles beyond."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


gcd, lcm = symbolic.opaque(math.gcd), symbolic.opaque(math.lcm)


def ceil_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


@symbolic.opaque
def clamped(n: int, least: int, most: int) -> int:
    """As one step of a recording, where `min` and `max` would each be a guard."""
    return max(min(n, most), least)


@symbolic.opaque
def log2_up_to(wanted: int, most: int) -> int:
    """Of the least power of two that holds `wanted`, or else the greatest within `most`."""
    return min(max(wanted - 1, 0).bit_length(), most.bit_length() - 1)


def bucket(n: int, buckets: Iterable[int]) -> int | None:
    """The first of `buckets` that holds n."""
    return next((size for size in buckets if size >= n), None)


def below_bucket(size: int, buckets: Iterable[int]) -> int:
    """The most that the bucket before `size` holds, and so what any n in this one exceeds."""
    return max((smaller for smaller in buckets if smaller < size), default=0)


@symbolic.opaque
def summing_grid(tiles: int, blocks: int, max_steps: int) -> int:
    """The grid of a sum: up to `blocks`, or more where each would take over `max_steps` tiles."""
    steps = min(ceil_div(tiles, blocks), max_steps)
    return min(ceil_div(tiles, steps), MAX_GRID) if tiles else 1


def guess_first(guess: Config, space: Callable[[], Iterable[Config]]) -> Iterable[Config]:
    yield guess
    yield from (config for config in space() if config != guess)


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each operand."""

    def by(self, step: int) -> "Dim":
        """The same dim, counted in steps of so many elements."""
        return Dim(ceil_div(self.size, step), tuple(stride * step for stride in self.strides))


def dims_of(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[Dim]:
    return [Dim(size, tuple(each[dim] for each in strides)) for dim, size in enumerate(shape)]


def merged(dims: Iterable[Dim], operands: int, anchor: int = 0) -> list[Dim]:
    """The fewest dims that reach the same elements, innermost first in the operand `anchor`."""

    def stride(dim: Dim) -> int:
        return abs(dim.strides[anchor]) or max(map(abs, dim.strides))

    return joined(sorted((dim for dim in dims if dim.size != 1), key=stride), operands)


def joined(dims: Iterable[Dim], operands: int) -> list[Dim]:
    """The same for dims that are to keep their order, which is innermost first."""
    moving = [dim for dim in dims if dim.size != 1]
    if not moving or not count(moving):
        return [Dim(count(moving), (0,) * operands)]
    result = moving[:1]
    for dim in moving[1:]:
        inner = result[-1]
        if dim.strides == tuple(stride * inner.size for stride in inner.strides):
            result[-1] = Dim(inner.size * dim.size, inner.strides)
        else:
            result.append(dim)
    return result


def count(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def fits_32_bits(dims: Sequence[Dim]) -> bool:
    """Whether 32-bit numbers and offsets do, with room for a grid's step past the end."""
    reaches = zip(*([abs(s) * dim.size for s in dim.strides] for dim in dims), strict=True)
    return max(count(dims), *map(sum, reaches)) < 2**30


def index(value: int, narrow: bool) -> Argument:
    return Scalar(value, "int32") if narrow else value


@symbolic.opaque
def _reciprocal(size: int) -> int:
    """The magic number, and above its 32 bits the shift."""
    shift = min((size - 1).bit_length(), 31)
    return shift << 32 | ((2**32 * (2**shift - size)) // size + 1 if size < 2**31 else 0)


def divisor(size: int, narrow: bool = False) -> Argument:
    size = max(size, 1)
    shift, magic = divmod(_reciprocal(size), 2**32)
    return index(size, narrow), Scalar(magic, "uint32"), Scalar(shift, "uint32")


def small_divisor(size: int) -> Argument:
    return Scalar(size, "int32"), Scalar((2**32 - 1) // size, "uint32")


def int32s(numbers: Iterable[int]) -> tuple[Scalar, ...]:
    return tuple(Scalar(number, "int32") for number in numbers)


def teams(block: int, members: int, near: int) -> tuple[Scalar, ...]:
    """The host's side of team.hip."""
    return int32s(n.bit_length() - 1 for n in (near, block // members))


def indexer(dims: Sequence[Dim], narrow: bool = False) -> Argument:
    return tuple(
        (divisor(dim.size, narrow), *(index(stride, narrow) for stride in dim.strides))
        for dim in dims
    )
