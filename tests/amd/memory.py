"""The stand-in's memory, and how it refuses a call."""

import bisect
import mmap
from typing import NamedTuple

import numpy as np

CAPACITY = 1 << 30


class Refused(Exception):
    """Holds the name of a HIP error without its prefix, and the reason."""


def require(condition, error, why):
    if not condition:
        raise Refused(error, why)


class Block(NamedTuple):
    size: int
    device: int | None
    """None for pinned host memory."""


class Memory:
    """One arena whose addresses are never reused, so that any stale pointer is known for one."""

    def __init__(self):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE
        self._map = mmap.mmap(-1, 64 * CAPACITY, flags)
        self.bytes = np.frombuffer(self._map, np.uint8)
        self._base = self._next = self.bytes.ctypes.data
        self.blocks = {}
        self.capacity = CAPACITY

    @property
    def used(self):
        return sum(block.size for block in self.blocks.values() if block.device is not None)

    def allocate(self, size, device):
        require(device is None or self.used + size <= self.capacity, "OutOfMemory", f"{size} bytes")
        address = self._next
        self._next += size + -size % mmap.PAGESIZE + mmap.PAGESIZE
        self.blocks[address] = Block(size, device)
        self.view(address, size)[:] = 0xFF  # NaN to a float, and never a counter's zero
        return address

    def view(self, address, size):
        return self.bytes[address - self._base :][:size]

    def device_of(self, address):
        require(address in self.blocks, "InvalidValue", f"{address:#x} is not allocated")
        return self.blocks[address].device

    def within_reach(self, device):
        """Where each allocation that a kernel on `device` may touch starts and stops."""
        blocks = self.blocks.items()
        return [(at, at + each.size) for at, each in blocks if each.device in (None, device)]

    def free(self, address):
        self._map.madvise(mmap.MADV_DONTNEED, address - self._base, self.blocks.pop(address).size)

    def check(self, address, size, device):
        """Whether the range is HIP's. If so, it must be live and within `device`'s reach."""
        if not self._base <= address < self._next:
            return False
        starts = list(self.blocks)
        start = starts[bisect.bisect_right(starts, address) - 1] if starts else 0
        block = self.blocks.get(start)
        inside = block and start <= address and address + size <= start + block.size
        require(inside, "IllegalAddress", f"{size} bytes at {address:#x} are not allocated")
        require(block.device in (None, device), "IllegalAddress", f"not on device {device}")
        return True
