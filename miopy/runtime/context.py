"""What miopy keeps for one device: its loaded kernels, scratch memory and fault flags."""

import contextlib
import ctypes
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from miopy.arrays import Place
from miopy.errors import BackendError, TargetOutOfRange
from miopy.plan import Kernel
from miopy.runtime import backends, kernel_cache, signature
from miopy.runtime.scratch import ScratchPool
from miopy.runtime.source import assemble


class Fault(ctypes.Structure):
    """The `Fault` of losses/targets.hip, in host memory that kernels can write."""

    index: int
    raised: int
    """0, or one more than the number of classes."""
    _fields_ = (("index", ctypes.c_int64), ("raised", ctypes.c_int64))

    def check(self) -> None:
        if raised := self.raised:
            self.raised = 0
            raise TargetOutOfRange(self.index, raised - 1)


class Allocation:
    """Device memory that is freed by `free`, or when nothing refers to it."""

    def __init__(self, context: "Context", size: int) -> None:
        with context.active():
            self.address = context.driver.allocate(max(size, 1))
        self.free = weakref.finalize(self, context.free, self.address)
        self.free.atexit = False


class Context:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.driver = backends.driver(place.backend)
        count = len(self.driver.devices)
        if not 0 <= place.device < count:
            raise BackendError(
                f"device: expected 0 to {count - 1} on {place.backend}, got {place.device!r}"
            )
        self.device = self.driver.devices[place.device]
        self.scratch = ScratchPool(self.driver, place.device)
        self._functions: dict[str, tuple[Any, signature.Parameters]] = {}
        self._spare_faults: list[Fault] = []
        self.fault = self._new_fault()
        """Where the calls that nobody waits for report."""
        self._reports_at_exit = False

    def active(self) -> contextlib.AbstractContextManager[None]:
        return self.driver.on(self.place.device)

    def function(self, kernel: Kernel, aligned: bool) -> tuple[Any, signature.Parameters]:
        """The driver's function, and what it takes."""
        source = assemble(kernel, self.device, aligned)
        if source.digest not in self._functions:
            code = kernel_cache.compiled(source, self.device)
            with self.active():
                function = self.driver.load(code, source.entry)
            self._functions.setdefault(source.digest, (function, signature.parameters_of(code)))
        return self._functions[source.digest]

    def reserve(self, size: int) -> tuple[int, Allocation]:
        allocation = Allocation(self, size)
        return allocation.address, allocation

    def copy(self, destination: int, source: int, size: int) -> None:
        """Copy on the default stream, and wait."""
        with self.active():
            self.driver.copy(destination, source, size, 0)
            self.driver.synchronize(0)

    def free(self, address: int) -> None:
        with self.active():
            self.driver.free(address)

    def synchronize(self, stream: int | None = None) -> None:
        with self.active():
            self.driver.synchronize(stream)

    def raise_pending(self) -> None:
        """Raise what a call that nobody waited for has reported by now."""
        try:
            self.fault.check()
        except TargetOutOfRange as error:
            error.add_note(
                f"An earlier call on {self.place} met it, and gave NaN. "
                "MIOPY_CHECK_NUMERICS=1 raises it from that call."
            )
            raise

    def report_at_exit(self) -> None:
        """Have the process print, as it ends, a fault that no later call has raised."""
        if not self._reports_at_exit:
            self._reports_at_exit = True
            # Unlike atexit's, these run in multiprocessing's workers too, and never in a fork.
            from multiprocessing.util import Finalize

            Finalize(None, self._print_pending, exitpriority=0)

    def _print_pending(self) -> None:
        # After a crash, the device may be stuck in a collective whose other ranks are gone.
        if not hasattr(sys, "last_value"):
            with contextlib.suppress(BackendError):
                self.synchronize()
        try:
            self.fault.check()
        except TargetOutOfRange as error:
            print(f"miopy: TargetOutOfRange on {self.place} gave NaN: {error}", file=sys.stderr)

    @contextlib.contextmanager
    def private_fault(self) -> Iterator[Fault]:
        """A flag for one call that is waited for, so that it reports no other call's fault."""
        try:
            fault = self._spare_faults.pop()
        except IndexError:
            fault = self._new_fault()
        try:
            yield fault
        finally:
            fault.raised = 0
            self._spare_faults.append(fault)

    def _new_fault(self) -> Fault:
        with self.active():
            fault = Fault.from_address(self.driver.allocate_shared(ctypes.sizeof(Fault)))
        fault.raised = 0
        return fault


CONTEXTS: dict[Place, Context] = {}
"""The devices that have been used."""
_lock = threading.Lock()


def context_of(place: Place) -> Context:
    with _lock:
        if place not in CONTEXTS:
            CONTEXTS[place] = Context(place)
        return CONTEXTS[place]
