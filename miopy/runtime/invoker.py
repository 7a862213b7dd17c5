"""A plan made ready on one device: all that is left for a call is to write its pointers."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property

from miopy.arrays.library import StreamAllocator
from miopy.errors import BackendError, OperandError
from miopy.layout import Layout
from miopy.plan import VECTOR_BYTES, Plan
from miopy.runtime.arguments import PackedLaunch, packed
from miopy.runtime.backend import Launcher
from miopy.runtime.context import Context
from miopy.runtime.program import Program, steps_of

Layouts = Mapping[str, Layout]

_LOW_BITS = VECTOR_BYTES - 1
_Ready = tuple[memoryview, list[tuple[int, int]], Launcher]
"""The pointers among a launch's arguments, the operand or scratch that each takes, the launch."""


class Invoker:
    """Launches a plan on the pointers of `operands`, given in that order. Safe from any thread.

    With an `allocator`, each call takes its workspace from that, and frees it once it is queued.
    """

    def __init__(
        self,
        program: Program,
        operands: Layouts,
        launches: Sequence[PackedLaunch],
        workspace_bytes: int,
        allocator: StreamAllocator | None = None,
    ) -> None:
        self.context = context = program.context
        self.operands = operands
        self.workspace_bytes = workspace_bytes
        self._program = program
        self._launches = launches
        self._allocator = allocator
        self._is_current = program.is_current
        self._takes_scratch = program.takes_scratch
        self._pending = context.fault
        self._variants: list[list[_Ready] | None] = [None, None]
        self._ready: list[_Ready] = []
        self._written: list[int] | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, context: Context, plan: Plan, operands: Layouts) -> "Invoker":
        program = Program(context, steps_of(plan), list(operands))
        return cls(program, operands, list(map(packed, plan.launches)), plan.workspace_bytes)

    def prepare(self, aligned: bool = True) -> list[_Ready]:
        """Compile and load one variant, which its first call would otherwise do."""
        if (ready := self._variants[aligned]) is None:
            program, ready = self._program, []
            for step, places, (function, room), launch in zip(
                program.steps, program.places, program.load(aligned), self._launches, strict=True
            ):
                if launch.shared_bytes > room:
                    raise BackendError(
                        f"{step.kernel.name}: expected at most {room} bytes of dynamic shared "
                        f"memory on this device, got {launch.shared_bytes}"
                    )
                buffer = (ctypes.c_char * len(launch.arguments)).from_buffer_copy(launch.arguments)
                pointers = memoryview(buffer).cast("B")[: 8 * len(step.buffers)].cast("Q")
                ready.append(
                    (pointers, places, self.context.driver.launcher(function, launch, buffer))
                )
            self._variants[aligned] = ready
        return ready

    def __call__(
        self, pointers: list[int], stream: int, workspace: int = 0, fault: int = 0, counter: int = 0
    ) -> None:
        """Scratch memory that is not given is found. With `counter`, give `workspace`."""
        if self._pending.raised and not fault:
            self.context.raise_pending()
        if not self._is_current():
            with self.context.active():
                return self(pointers, stream, workspace, fault, counter)
        if self._takes_scratch:
            fault = fault or ctypes.addressof(self._pending)
            if self._program.leases and not counter:
                return self._launch_with_lease(pointers, stream, workspace, fault)
            pointers = [*pointers, workspace, counter, fault]
        with self._lock:  # as `_launch`, less a frame
            if pointers != self._written:
                self._write(pointers, stream)
            for _, _, launch in self._ready:
                launch(stream)

    def _launch(self, pointers: list[int], stream: int) -> None:
        with self._lock:
            # A training loop's allocator hands out the same addresses at every step.
            if pointers != self._written:
                self._write(pointers, stream)
            for _, _, launch in self._ready:
                launch(stream)

    def _launch_with_lease(
        self, pointers: list[int], stream: int, workspace: int, fault: int
    ) -> None:
        context, allocator = self.context, self._allocator
        lease, size = context.scratch.lease(stream), 0 if workspace else self.workspace_bytes
        counter = lease.counter + self._program.counter_offset
        if size and allocator and (not lease.capture or allocator.serves_capture()):
            workspace = allocator.allocate(size, stream)
            try:
                return self._launch([*pointers, workspace, counter, fault], stream)
            finally:
                allocator.free(workspace)
        with lease.lock:
            if lease.workspace_bytes < size:
                context.scratch.grow(lease, size, stream)
            pointers = [*pointers, workspace or lease.workspace, counter, fault]
            if context.driver.shares_host_memory:
                return self._launch_watching(pointers, stream, counter)
            self._launch(pointers, stream)

    def _launch_watching(self, pointers: list[int], stream: int, counter: int) -> None:
        """On the emulator, which outlives a kernel that fails with some of its tickets taken."""
        tickets = ctypes.c_uint32.from_address(counter)
        try:
            self._launch(pointers, stream)
            if tickets.value:
                name = self._program.steps[-1].kernel.name
                raise BackendError(f"{name}: expected the counter to be left at zero")
        finally:
            tickets.value = 0

    def _write(self, pointers: list[int], stream: int) -> None:
        """Choose the variant that suits these pointers, and put them among its arguments."""
        bits = 0
        for pointer in pointers[: len(self.operands)]:
            bits |= pointer or 1  # a null pointer gets the closer look too
        aligned = not bits & _LOW_BITS or self._tensors_aligned(pointers)
        if (ready := self._variants[aligned]) is None:
            if self._program.variants[aligned] is None:
                self.context.driver.check_set_up(stream)
            ready = self.prepare(aligned)
        self._written = None
        for parameters, places, _ in ready:
            for place, slot in places:
                parameters[place] = pointers[slot]
        self._ready, self._written = ready, pointers.copy()

    @cached_property
    def _extents(self) -> list[tuple[str, int, int]]:
        return [(name, each.itemsize, each.span.size) for name, each in self.operands.items()]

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
