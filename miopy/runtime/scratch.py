"""Counters, and the workspaces that no array library lends: apart for each stream and graph."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from miopy.plan import KERNELS
from miopy.runtime.backend import Driver

_SLAB_BYTES = 1 << 20
_COUNTERS_BYTES = 128
"""Pieces of this size hold counters alone, and so stay zero."""
_COUNTER_BYTES = 4
PER_THREAD_STREAM = 2  # in HIP and CUDA, one handle that names another stream in each thread


@dataclass
class Lease:
    capture: int
    counter: int = 0
    """The first of several: see `ScratchPool.counter_offset`."""
    workspace: int = 0
    workspace_bytes: int = 0
    pieces: list[tuple[int, int]] = field(default_factory=list)
    """Each size and address that it has had. Queued kernels may still use an earlier one."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held over a plan's launches, so that two threads' cannot interleave on one stream."""


class ScratchPool:
    """One device's scratch memory, in pieces whose sizes are powers of two.

    A stream holds less than four times its largest need. What a graph held is used again once the
    graph is gone. Nothing goes back to the driver, which would wait for the device.
    """

    def __init__(self, driver: Driver, device: int) -> None:
        self._driver = driver
        self._device = device
        self._leases: dict[tuple[object, bool], Lease] = {}
        self._of_graphs: dict[Callable[[], bool], Lease] = {}
        """By the test that the graph has ended."""
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._lock = threading.Lock()
        self._next = self._end = 0
        self._plugins: dict[Path, int] = {}

    def counter_offset(self, source: Path) -> int:
        """A kernel that leaves its counter dirty must not stop miopy's, which share the first."""
        if source.is_relative_to(KERNELS):
            return 0
        number = self._plugins.setdefault(source, len(self._plugins))
        return _COUNTER_BYTES * (1 + number % (_COUNTERS_BYTES // _COUNTER_BYTES - 1))

    def lease(self, stream: int) -> Lease:
        capture = self._driver.capture_id(stream)
        owner = stream if stream != PER_THREAD_STREAM else threading.current_thread()
        lease = self._leases.get((owner, capture > 0))
        if lease and lease.capture == capture:
            return lease
        with self._lock, self._driver.on(self._device):
            lease = self._leases.get((owner, capture > 0))
            if not lease or lease.capture != capture:
                self._reclaim()
                lease = Lease(capture)
                lease.counter = self._take(lease, _COUNTERS_BYTES, stream)
                if capture:
                    self._of_graphs[self._driver.watch_capture(stream)] = lease
                self._leases[owner, capture > 0] = lease
            return lease

    def grow(self, lease: Lease, workspace_bytes: int, stream: int) -> None:
        size = max(1 << (workspace_bytes - 1).bit_length(), 2 * _COUNTERS_BYTES)
        with self._lock, self._driver.on(self._device):
            lease.workspace, lease.workspace_bytes = self._take(lease, size, stream), size

    def _reclaim(self) -> None:
        for has_ended in [each for each in self._of_graphs if each()]:
            for size, address in self._of_graphs.pop(has_ended).pieces:
                self._spare[size].append(address)

    def _take(self, lease: Lease, size: int, stream: int) -> int:
        address = self._spare[size].pop() if self._spare[size] else self._fresh(size, stream)
        lease.pieces.append((size, address))
        return address

    def _fresh(self, size: int, stream: int) -> int:
        """Pieces as small as a counter are zero."""
        if size > _SLAB_BYTES // 4:
            return self._allocate(size, stream)
        if self._next + size > self._end:
            slab, zeros = self._allocate(_SLAB_BYTES, stream), np.zeros(_SLAB_BYTES, np.uint8)
            # Not on the caller's stream, which may be capturing and must not be waited for.
            with self._driver.private_stream() as aside:
                self._driver.copy(slab, zeros.ctypes.data, _SLAB_BYTES, aside)
                self._driver.synchronize(aside)
            self._next, self._end = slab, slab + _SLAB_BYTES
        self._next += size
        return self._next - size

    def _allocate(self, size: int, stream: int) -> int:
        self._driver.check_set_up(stream)
        return self._driver.allocate(size)
