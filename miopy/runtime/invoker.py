"""A plan made ready on one device: all that is left for a call is to write its pointers."""

import ctypes
import functools
import threading
from collections.abc import Mapping
from pathlib import Path

from miopy.errors import BackendError, OperandError
from miopy.layout import Layout
from miopy.plan import VECTOR_BYTES, Buffer, Launch, Plan, Scratch
from miopy.runtime import arguments
from miopy.runtime.backend import Launcher
from miopy.runtime.context import Context

_LOW_BITS = VECTOR_BYTES - 1

_Step = tuple[memoryview, list[tuple[int, int]], Launcher]
"""The pointers among a launch's arguments, the operand or scratch that each takes, the launch."""


class Invoker:
    """Launches a plan on the pointers of `operands`, given in that order. Safe from any thread."""

    def __init__(self, context: Context, plan: Plan, operands: Mapping[str, Layout]) -> None:
        self.context = context
        self.plan = plan
        self.operands = dict(operands)
        self._slots: list[Buffer] = [*operands, Scratch.WORKSPACE, Scratch.COUNTER, Scratch.FAULT]
        used = {buffer for launch in plan.launches for buffer in launch.buffers} - {None}
        if unknown := used.difference(self._slots):
            raise BackendError(f"a launch wants {unknown}, but the operands are {list(operands)}")
        self._takes_scratch = not used.isdisjoint(Scratch)
        self._leases = Scratch.COUNTER in used or Scratch.WORKSPACE in used
        self._lease = context.scratch.lease
        sources = (Path(launch.kernel.source) for launch in plan.launches)
        self._offset = max(map(context.scratch.counter_offset, sources), default=0)
        self._watches_counter = context.driver.shares_host_memory
        self._extents = [(name, t.itemsize, len(t.span)) for name, t in operands.items()]
        self._variants: list[list[_Step] | None] = [None, None]
        self._steps: list[_Step] = []
        self._written: list[int] | None = None
        self._lock = threading.Lock()
        self._is_current = functools.partial(context.driver.is_current, context.place.device)
        self._pending = context.fault
        self._fault = ctypes.addressof(context.fault)
        if Scratch.FAULT in used and not context.driver.shares_host_memory:
            context.report_at_exit()

    def prepare(self, aligned: bool = True) -> list[_Step]:
        """Compile and load one variant, which its first call would otherwise do."""
        steps = self._variants[aligned]
        if steps is None:
            steps = [self._step(launch, aligned) for launch in self.plan.launches]
            self._variants[aligned] = steps
        return steps

    def __call__(
        self, pointers: list[int], stream: int, workspace: int = 0, fault: int = 0, counter: int = 0
    ) -> None:
        """Scratch memory that is not given is the context's. With `counter`, give `workspace`."""
        if self._pending.raised and not fault:
            self.context.raise_pending()
        if not self._is_current():
            with self.context.active():
                return self(pointers, stream, workspace, fault, counter)
        if self._leases and not counter:
            lease = self._lease(stream, 0 if workspace else self.plan.workspace_bytes)
            with lease.lock:
                workspace, counter = workspace or lease.workspace, lease.counter + self._offset
                if self._watches_counter:
                    return self._launch_watching(pointers, stream, workspace, fault, counter)
                return self(pointers, stream, workspace, fault, counter)
        if self._takes_scratch:
            pointers = [*pointers, workspace, counter, fault or self._fault]
        with self._lock:
            # A training loop's allocator hands out the same addresses at every step.
            if pointers != self._written:
                self._write(pointers, stream)
            for _, _, launch in self._steps:
                launch(stream)

    def _launch_watching(
        self, pointers: list[int], stream: int, workspace: int, fault: int, counter: int
    ) -> None:
        """On the emulator, which outlives a kernel that fails with some of its tickets taken."""
        tickets = ctypes.c_uint32.from_address(counter)
        try:
            self(pointers, stream, workspace, fault, counter)
            if tickets.value:
                name = self.plan.launches[-1].kernel.name
                raise BackendError(f"{name}: expected the counter to be left at zero")
        finally:
            tickets.value = 0

    def _write(self, pointers: list[int], stream: int) -> None:
        """Choose the variant that suits these pointers, and put them among its arguments."""
        bits = 0
        for pointer in pointers[: len(self._extents)]:
            bits |= pointer or 1  # a null pointer gets the closer look too
        aligned = not bits & _LOW_BITS or self._tensors_aligned(pointers)
        if (steps := self._variants[aligned]) is None:
            self.context.driver.check_set_up(stream)
            steps = self.prepare(aligned)
        self._written = None
        for words, places, _ in steps:
            for word, slot in places:
                words[word] = pointers[slot]
        self._steps, self._written = steps, pointers.copy()

    def _tensors_aligned(self, pointers: list[int]) -> bool:
        """Whether only single elements, which no vector access touches, are off the boundary."""
        aligned = True
        for pointer, (name, itemsize, reach) in zip(pointers, self._extents, strict=False):
            if reach and not pointer:
                raise OperandError(f"{name}: expected an array with memory, got a null address")
            if reach and pointer % VECTOR_BYTES:
                if pointer % itemsize:
                    raise OperandError(
                        f"{name}: expected an address that is a multiple of {itemsize}, "
                        f"got {pointer:#x}"
                    )
                aligned &= reach == itemsize
        return aligned

    def _step(self, launch: Launch, aligned: bool) -> _Step:
        grid, packed = arguments.checked_grid(launch), arguments.pack(launch)
        buffer = ctypes.create_string_buffer(packed, len(packed))
        words = memoryview(buffer).cast("B")[: 8 * len(launch.buffers)].cast("Q")
        places = [(word, self._slots.index(b)) for word, b in enumerate(launch.buffers) if b]
        function = self.context.function(launch.kernel, aligned)
        return words, places, self.context.driver.launcher(function, grid, launch.block, buffer)
