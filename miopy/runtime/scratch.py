"""Workspaces and counters, kept apart for each stream and each captured graph."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from miopy.plan import KERNELS
from miopy.runtime.backend import Driver

_SLAB_BYTES = 1 << 20
_ALIGNMENT = 128
_COUNTER_BYTES = 4
_PER_THREAD_STREAM = 2  # in HIP and CUDA, one handle that names another stream in each thread


@dataclass
class Lease:
    counter: int
    """The first of several: see `ScratchPool.counter_offset`."""
    capture: int
    workspace: int = 0
    workspace_bytes: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held over a plan's launches, so that two threads' cannot interleave on one stream."""


class ScratchPool:
    """One device's scratch memory.

    Nothing is freed, since a graph or a queued kernel may still use it. A workspace grows by
    doubling, so a stream holds less than four times its largest need.
    """

    def __init__(self, driver: Driver, device: int) -> None:
        self._driver = driver
        self._device = device
        self._leases: dict[tuple[object, bool], Lease] = {}
        self._lock = threading.Lock()
        self._next = self._end = 0
        self._plugins: dict[Path, int] = {}

    def counter_offset(self, source: Path) -> int:
        """A kernel that leaves its counter dirty must not stop miopy's, which share the first."""
        if source.is_relative_to(KERNELS):
            return 0
        number = self._plugins.setdefault(source, len(self._plugins))
        return _COUNTER_BYTES * (1 + number % (_ALIGNMENT // _COUNTER_BYTES - 1))

    def lease(self, stream: int, workspace_bytes: int) -> Lease:
        capture = self._driver.capture_id(stream)
        owner = stream if stream != _PER_THREAD_STREAM else threading.current_thread()
        lease = self._leases.get((owner, capture > 0))
        if lease and lease.capture == capture and lease.workspace_bytes >= workspace_bytes:
            return lease
        with self._lock, self._driver.on(self._device):
            lease = self._leases.get((owner, capture > 0))
            if not lease or lease.capture != capture:
                counter = self._take(_ALIGNMENT, stream)
                lease = self._leases[owner, capture > 0] = Lease(counter, capture)
            if lease.workspace_bytes < workspace_bytes:
                size = max(workspace_bytes, 2 * lease.workspace_bytes)
                lease.workspace = self._take(size, stream)
                lease.workspace_bytes = size
            return lease

    def _take(self, size: int, stream: int) -> int:
        """Fresh memory. Pieces as small as a counter are zero."""
        size += -size % _ALIGNMENT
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
