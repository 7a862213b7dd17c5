"""What miopy needs to know of an array library."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from miopy import dtypes
from miopy.dtypes import Array
from miopy.errors import OperandError
from miopy.layout import Layout


class Place(NamedTuple):
    """Where an array's memory is: on the host, or on a backend's device."""

    backend: str
    device: int

    def __str__(self) -> str:
        return "the host" if self == HOST else f"{self.backend}:{self.device}"


HOST = Place("host", 0)


class View(NamedTuple):
    pointer: int
    layout: Layout
    place: Place
    writable: bool = True
    requires_grad: bool = False


class Memory(Protocol):
    """A device's memory, for the results of a library that cannot allocate them."""

    def reserve(self, size: int) -> tuple[int, object]:
        """The address of so many bytes, and their owner."""

    def copy(self, destination: int, source: int, size: int) -> None:
        """Copy between any two memories, and wait."""


class StreamAllocator(NamedTuple):
    """A library's own pool. It hands out freed memory again only for work on the same stream."""

    allocate: Callable[[int, int], int]
    """The address of so many bytes, for use on a stream."""
    free: Callable[[int], object]


Hook = Callable[[Mapping[str, Any]], None]


class Library(ABC):
    @abstractmethod
    def view(self, array: Any) -> View:
        """Describe an array, or raise OperandError if no kernel could take it."""

    @abstractmethod
    def signature(self, array: Any) -> Hashable:
        """All but the pointer that a call depends on, in whatever form is quickest to get."""

    def guard(self, arrays: Sequence[Any]) -> Callable[..., bool] | None:
        """If there is one, a quick test that never passes arrays of other signatures than these."""
        return None

    @abstractmethod
    def pointer(self, array: Any) -> int: ...

    def needs_gradient(self, array: Any) -> bool:
        """Whether the library would now record a use of the array, to differentiate it."""
        return False

    def before_launch(self, example: Mapping[str, Any], written: Sequence[str]) -> Hook | None:
        """What the library must check or be told, at each call, of arrays like `example`'s."""
        return None

    def stream(self, place: Place) -> Callable[[], int]:
        """A function that gives the library's current stream on a device."""
        return lambda: 0

    def stream_allocator(self, is_current: bool) -> StreamAllocator | None:
        """For scratch memory on the current device and on its current stream, or else on any."""
        return None

    @abstractmethod
    def allocator(self, layout: Layout, like: Any, memory: Memory) -> Callable[[], Any]:
        """A function that makes an array of `layout`, of the type and on the device of `like`."""

    def publish(self, like: Any) -> Callable[[Any], Any] | None:
        """What turns a filled array from `allocator` into the caller's type, if it is not yet."""
        return None


@functools.cache
def checked_dtype(dtype: object) -> str:
    name = dtypes.name_of(dtype)
    if name not in dtypes.ITEMSIZES:
        raise OperandError(f"expected a dtype among {', '.join(dtypes.ITEMSIZES)}, got {name}")
    return name


def from_byte_strides(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Layout:
    if not dtype.isnative:
        raise OperandError(f"expected this machine's byte order, got byte-swapped {dtype.name}")
    name = checked_dtype(dtype)
    if any(n > 1 and s % dtype.itemsize for n, s in zip(shape, strides, strict=True)):
        raise OperandError(f"expected strides of whole elements, got {tuple(strides)} bytes")
    return Layout(tuple(shape), tuple(stride // dtype.itemsize for stride in strides), name)


def array_at(pointer: int, layout: Layout, owner: object = None) -> Array:
    """A NumPy array over memory that belongs to `owner`."""
    interface = {
        "version": 3,
        "data": (pointer + layout.span.start or 1, False),
        "shape": (layout.span.size,),
        "typestr": "|u1",
    }
    return layout.over(np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)))
