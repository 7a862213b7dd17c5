"""The memories that a kernel can address. An access outside them is a Fault."""

import functools

import numpy as np

from .waves import POISON, Fault

APERTURES = {"shared": 0x10000, "private": 0x20000}
"""The high word of a flat address that points there. No host address is as high."""


class Space:
    """In `read` and `write`, each of `addresses` belongs to the same place in `threads`."""

    def __init__(self, content):
        self._cells = functools.cache(
            lambda size: np.ndarray(content.size - size + 1, f"V{size}", content, strides=(1,))
        )

    def read(self, addresses, threads, size):
        offsets = self._locate(addresses, threads, size)
        return self._cells(size)[offsets]

    def write(self, addresses, threads, values):
        offsets = self._locate(addresses, threads, values.itemsize)
        self._cells(values.itemsize)[offsets] = values


class Global(Space):
    """`ranges` are the allocations within reach: sorted pairs of addresses inside `content`."""

    def __init__(self, content, ranges):
        super().__init__(content)
        self._base = content.ctypes.data
        self._starts, self._stops = np.array([(0, 0), *ranges], np.uint64).T

    def _locate(self, addresses, threads, size):
        first = self._starts.searchsorted(addresses.min(), "right") - 1
        if int(addresses.max()) + size > self._stops[first]:  # not all in one allocation
            stops = self._stops[self._starts.searchsorted(addresses, "right") - 1]
            if (outside := addresses[(addresses >= stops) | (stops - addresses < size)]).size:
                raise Fault(f"{size} bytes at {outside[0]:#x} are outside the device's allocations")
        return addresses.view(np.int64) - self._base


class Local(Space):
    """`size` bytes for each of `count` groups of so many threads: a block, or a single one."""

    def __init__(self, name, size, count, threads):
        super().__init__(np.full(size * count // 4 + 1, POISON, np.uint32).view(np.uint8))
        self._name, self._size, self._threads = name, size, threads

    def _locate(self, addresses, threads, size):
        addresses = addresses.astype(np.uint32)
        if (last := int(addresses.max())) + size > self._size:
            raise Fault(
                f"{size} bytes at {last} are outside the {self._size} of {self._name} memory"
            )
        return threads // self._threads * self._size + addresses


class Flat:
    """Any of the others, as each address says."""

    def __init__(self, spaces):
        self._spaces = dict(spaces)

    def _parts(self, addresses):
        inside = {name: addresses >> 32 == high for name, high in APERTURES.items()}
        inside["global"] = ~(inside["shared"] | inside["private"])
        return [(self._spaces[name], part) for name, part in inside.items() if part.any()]

    def read(self, addresses, threads, size):
        values = np.empty(addresses.size, f"V{size}")
        for space, part in self._parts(addresses):
            values[part] = space.read(addresses[part], threads[part], size)
        return values

    def write(self, addresses, threads, values):
        for space, part in self._parts(addresses):
            space.write(addresses[part], threads[part], values[part])
