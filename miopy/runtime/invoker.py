"""A plan made ready on one device: all that is left for a call is to write its pointers."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import cached_property

from miopy.arrays.library import StreamAllocator
from miopy.errors import BackendError, OperandError
from miopy.layout import Layout
from miopy.plan import VECTOR_BYTES, Plan
from miopy.runtime.arguments import PackedLaunch, packed
from miopy.runtime.context import Context
from miopy.runtime.program import Loaded, Program, steps_of
from miopy.runtime.scratch import PER_THREAD_STREAM

Layouts = Mapping[str, Layout]

_LOW_BITS = VECTOR_BYTES - 1
_MOST_TURNS = 4


class Invoker:
    """Launches a plan on the pointers of `operands`, given in that order. Safe from any thread.

    With an `allocator`, a call that no graph captures borrows its workspace until it is queued.
    """

    def __init__(
        self,
        program: Program,
        operands: Layouts,
        launches: Sequence[PackedLaunch],
        workspace_bytes: int,
        allocator: StreamAllocator | None = None,
    ) -> None:
        self.context = program.context
        self.operands = operands
        self.workspace_bytes = workspace_bytes
        self._program = program
        self._launches = launches
        self._allocator = allocator
        self._turns = 0
        """How often it has had to put its own sizes into the program."""

    @classmethod
    def of(cls, context: Context, plan: Plan, operands: Layouts) -> "Invoker":
        program = Program(context, steps_of(plan), list(operands))
        return cls(program, operands, list(map(packed, plan.launches)), plan.workspace_bytes)

    def prepare(self, aligned: bool = True) -> list[Loaded]:
        """Compile and load one variant, which its first call would otherwise do."""
        return self._program.load(aligned, self._launches)

    def __call__(
        self, pointers: list[int], stream: int, workspace: int = 0, fault: int = 0, counter: int = 0
    ) -> None:
        """Scratch memory that is not given is found.

        With `counter`, give `workspace` too, and make the device current.
        """
        program = self._program
        if not counter:
            if program.pending.raised and not fault:
                self.context.raise_pending()
            if not program.is_current():
                with self.context.active():
                    return self(pointers, stream, workspace, fault)
            if program.leases:
                return self._launch_with_lease(pointers, stream, workspace, fault)
        if program.takes_scratch:
            pointers = [*pointers, workspace, counter, fault or program.fault]
        with program.lock:
            # A training loop's allocator hands out the same addresses at every step.
            if pointers != program.pointers or program.launches is not self._launches:
                self._write(program, pointers, stream)
            for kernel in program.loaded:
                kernel.submit(stream)

    def _launch_with_lease(
        self, pointers: list[int], stream: int, workspace: int, fault: int
    ) -> None:
        context, allocator = self.context, self._allocator
        lease, size = context.scratch.lease(stream), 0 if workspace else self.workspace_bytes
        counter = lease.counter + self._program.counter_offset
        # No allocator says whether it knows of a capture, and so would keep the memory for it.
        if size and allocator and not lease.capture and stream != PER_THREAD_STREAM:
            workspace = allocator.allocate(size, stream)
            try:
                return self.__call__(pointers, stream, workspace, fault, counter)
            finally:
                allocator.free(workspace)
        with lease.lock:
            if lease.workspace_bytes < size:
                context.scratch.grow(lease, size, stream)
            launch = self._launch_watching if context.driver.shares_host_memory else self.__call__
            launch(pointers, stream, workspace or lease.workspace, fault, counter)

    def _launch_watching(
        self, pointers: list[int], stream: int, workspace: int, fault: int, counter: int
    ) -> None:
        """On the emulator, which outlives a kernel that fails with some of its tickets taken."""
        tickets = ctypes.c_uint32.from_address(counter)
        try:
            self(pointers, stream, workspace, fault, counter)
            if tickets.value:
                name = self._program.steps[-1].kernel.name
                raise BackendError(f"{name}: expected the counter to be left at zero")
        finally:
            tickets.value = 0

    def _write(self, program: Program, pointers: list[int], stream: int) -> None:
        """Choose the variant that suits these pointers, and put them among its arguments."""
        bits = 0
        for pointer in pointers[: len(self.operands)]:
            bits |= pointer or 1  # a null pointer gets the closer look too
        aligned = not bits & _LOW_BITS or self._tensors_aligned(pointers)
        if (loaded := program.variants[aligned]) is None:
            if program.functions[aligned] is None:
                self.context.driver.check_set_up(stream)
            loaded = program.load(aligned, self._launches)
        if program.launches is not self._launches:
            # Sharing spares a size that comes once the set-up. One that keeps coming is worth it.
            self._turns += 1
            if self._turns == _MOST_TURNS:
                self._program = program.unshared()
        program.write(loaded, self._launches, pointers)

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
