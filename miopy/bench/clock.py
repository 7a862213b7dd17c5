"""The one harness that times miopy, each peer and the ceiling."""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

TimedCall = Callable[[int], Any]
"""One call on the set of tensors with this index. It returns what it allocated."""

_CACHES = 4
_MAX_SETS = 64
_MAX_CALLS = 128
_GRAPH_BYTES = 2**30
_REPLAYS = 9
_SLOW_MS = 100
"""A replay that takes longer is steady enough to be timed once."""
_SETTLING_S = 0.3
"""A pause after memory is freed, in which the driver may clear it at no timing's expense."""


class Rotation(NamedTuple):
    """How many calls are timed together, and over how many sets of tensors."""

    sets: int
    calls: int

    def play(self, work: TimedCall) -> list[Any]:
        # Holding on to each set's results makes the allocator rotate the outputs too.
        results: list[Any] = [None] * self.sets
        for call in range(self.calls):
            results[call % self.sets] = work(call % self.sets)
        return results


class Clock:
    """Wall time, for the emulator."""

    device = torch.device("cpu")

    def rotation(self, footprint: int) -> Rotation:
        return Rotation(1, 1)

    def time_us(self, work: TimedCall, rotation: Rotation, captures: bool = True) -> float:
        """The median time of one call."""
        times = []
        for _ in range(3):
            start = time.perf_counter()
            rotation.play(work)
            times.append(1e6 * (time.perf_counter() - start))
        return statistics.median(times) / rotation.calls

    def memory_bytes(self, work: TimedCall) -> int | None:
        """The most that a call allocates at once."""
        return None

    def ceiling_gb_s(self) -> float | None:
        return None

    def release_memory(self) -> None:
        pass

    def synchronize(self) -> None:
        pass


class GraphClock(Clock):
    """Device time, from replays of a graph. PyTorch's current stream must not be the default."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._properties = torch.cuda.get_device_properties(device)

    def rotation(self, footprint: int) -> Rotation:
        """Several times what L2 holds, unless the case is tiny; calls enough to hide the replay."""
        footprint = max(footprint, 1)
        sets = math.ceil(_CACHES * self._properties.L2_cache_size / footprint)
        sets = min(max(sets, 2), _MAX_SETS)
        calls = min(max(_GRAPH_BYTES // footprint, 4), _MAX_CALLS)
        return Rotation(sets, sets * math.ceil(calls / sets))

    def time_us(self, work: TimedCall, rotation: Rotation, captures: bool = True) -> float:
        if not captures:
            return self._median_us(lambda: rotation.play(work)) / rotation.calls
        # During a capture the allocator cannot give back what earlier graphs left cached.
        if torch.cuda.memory_reserved() > self._properties.total_memory // 3:
            self.release_memory()
        # torch.cuda.graph would empty the cache every time, which takes longer than most cases.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            results = rotation.play(work)
        finally:
            graph.capture_end()
        median = self._median_us(graph.replay)
        del results
        return median / rotation.calls

    def _median_us(self, replay: Callable[[], Any]) -> float:
        event: Any = torch.cuda.Event

        def spans_ms(count: int) -> list[float]:
            events = [event(enable_timing=True) for _ in range(count + 1)]
            for each in events:
                replay()
                each.record()
            self.synchronize()
            return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]

        (first,) = spans_ms(1)
        return 1e3 * (first if first > _SLOW_MS else statistics.median(spans_ms(_REPLAYS)))

    def memory_bytes(self, work: TimedCall) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work(0)
        return torch.cuda.max_memory_allocated() - before

    def ceiling_gb_s(self) -> float:
        """A copy kernel's rate. A memcpy in a graph is slower, and would flatter everything."""
        source = torch.randn(2**28, device=self.device)
        source.neg()
        time_us = self.time_us(lambda _: source.neg(), Rotation(1, 8))
        return 2 * source.nbytes / time_us / 1e3

    def release_memory(self) -> None:
        torch.cuda.empty_cache()
        time.sleep(_SETTLING_S)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)
