"""Where a tensor's elements lie in memory, and the arithmetic on that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from miopy import dtypes
from miopy.dtypes import Array


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Gap-free strides with the dims in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def channels_last_order(rank: int) -> list[int]:
    """The dims, outermost first, with dim 1 moved to the end."""
    return sorted(range(rank), key=lambda dim: dim == 1)


class Span(NamedTuple):
    """The bytes from a tensor's lowest element to its highest, relative to element zero."""

    start: int = 0
    stop: int = 0

    @property
    def size(self) -> int:
        return self.stop - self.start


class Layout(NamedTuple):
    """A shape, strides in elements and a dtype. Nothing here is validated."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.shape} and strides {self.strides}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return dtypes.ITEMSIZES[self.dtype]

    @property
    def span(self) -> Span:
        if not self.size:
            return Span()
        reaches = [(size - 1) * stride for size, stride in self._moving_dims()]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0)
        return Span(low * self.itemsize, (high + 1) * self.itemsize)

    @property
    def order(self) -> list[int]:
        """The dims, outermost first. Broadcast and size-1 dims keep their places."""
        dims = range(len(self.shape))
        moving = [dim for dim in dims if self.shape[dim] > 1 and self.strides[dim]]
        by_stride = iter(sorted(moving, key=lambda dim: -abs(self.strides[dim])))
        return [next(by_stride) if dim in moving else dim for dim in dims]

    def matches(self, other: "Layout") -> bool:
        """Whether both address the same elements. Strides that are never taken don't count."""
        return (self.shape, self.dtype) == (other.shape, other.dtype) and (
            not self.size or self._moving_dims() == other._moving_dims()
        )

    def overlaps_itself(self) -> bool:
        """Whether some dim fails to step over all the dims inside it."""
        reach = 0
        for size, stride in sorted(self._moving_dims(), key=lambda dim: abs(dim[1])):
            if abs(stride) <= reach:
                return self.size > 0
            reach += (size - 1) * abs(stride)
        return False

    def broadcast_to(self, shape: tuple[int, ...]) -> "Layout":
        strides = [s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        return Layout(shape, (0,) * (len(shape) - len(strides)) + tuple(strides), self.dtype)

    def over(self, storage: Array) -> Array:
        """A NumPy array of this layout over `storage`, the bytes of its span."""
        strides = [stride * self.itemsize for stride in self.strides]
        return np.ndarray(
            self.shape, dtypes.to_numpy(self.dtype), storage, -self.span.start, strides
        )

    def _moving_dims(self) -> list[tuple[int, int]]:
        return [(n, s) for n, s in zip(self.shape, self.strides, strict=True) if n > 1]
