"""A plan's kernels on one device, which plans that differ in sizes and scalars alone can share."""

import copy
import ctypes
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from miopy.errors import BackendError
from miopy.plan import Buffer, Kernel, Plan, Scratch
from miopy.runtime import signature
from miopy.runtime.arguments import Dtypes, PackedLaunch, dtypes_of
from miopy.runtime.context import Context


class Step(NamedTuple):
    """All of a launch that is not packed."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    dtypes: Dtypes
    has_dynamic_shared: bool


class Loaded(NamedTuple):
    submit: Callable[[int], None]
    configure: Callable[[PackedLaunch], None]
    pointers: memoryview
    """Those among its parameters."""
    places: list[tuple[int, int]]
    """Which of those takes which of a call's."""
    parameters: memoryview
    shared_room: int
    name: str


def steps_of(plan: Plan) -> list[Step]:
    return [
        Step(each.kernel, tuple(each.buffers), dtypes_of(each.arguments), each.shared_bytes != 0)
        for each in plan.launches
    ]


def buffers_of(steps: Sequence[Step], operands: Collection[str]) -> set[Buffer]:
    """Those that some step takes. Each must be an operand or scratch."""
    used = {buffer for step in steps for buffer in step.buffers} - {None}
    if unknown := used.difference(operands, Scratch):
        raise BackendError(f"a launch wants {unknown}, but the operands are {list(operands)}")
    return used


class Program:
    """A call's pointers are its operands' in this order, and then one for each kind of scratch."""

    def __init__(self, context: Context, steps: Sequence[Step], operands: Sequence[str]) -> None:
        self.context = context
        self.steps = steps
        self._slots: list[Buffer] = [*operands, Scratch.WORKSPACE, Scratch.COUNTER, Scratch.FAULT]
        used = buffers_of(steps, operands)
        self.takes_scratch = not used.isdisjoint(Scratch)
        self.leases = Scratch.COUNTER in used or Scratch.WORKSPACE in used
        sources = (Path(step.kernel.source) for step in steps)
        self.counter_offset = max(map(context.scratch.counter_offset, sources), default=0)
        self.pending, self.fault = context.fault, ctypes.addressof(context.fault)
        self.is_current = context.driver.test_of_current(context.place.device)
        if Scratch.FAULT in used and not context.driver.shares_host_memory:
            context.report_at_exit()
        self.functions: list[list[tuple[Any, int]] | None] = [None, None]
        """By whether they are aligned: each step's, and its room for dynamic shared memory."""
        self._forget_parameters()

    def _forget_parameters(self) -> None:
        self.variants: list[list[Loaded] | None] = [None, None]
        """Likewise: the functions, each with a buffer for its parameters."""
        self.lock = threading.Lock()
        """Guards the kernels' parameters, and the three members that say what those hold."""
        self.launches: Sequence[PackedLaunch] = ()
        self.pointers: list[int] | None = None
        self.loaded: list[Loaded] = []

    def unshared(self) -> "Program":
        """The same functions, with parameters of their own."""
        twin = copy.copy(self)
        twin._forget_parameters()
        return twin

    def load(self, aligned: bool, launches: Sequence[PackedLaunch]) -> list[Loaded]:
        """Compile and load one variant, unless that has been done."""
        if (functions := self.functions[aligned]) is None:
            functions = [self._function(step, aligned) for step in self.steps]
            self.functions[aligned] = functions
        if (loaded := self.variants[aligned]) is None:
            loaded = self.variants[aligned] = list(map(self._load, self.steps, functions, launches))
        return loaded

    def _function(self, step: Step, aligned: bool) -> tuple[Any, int]:
        context = self.context
        function, parameters = context.function(step.kernel, aligned)
        signature.expect_match(step.kernel.name, parameters, step.buffers, step.dtypes)
        if not step.has_dynamic_shared:
            return function, 0
        with context.active():
            return function, context.driver.allow_shared(function, context.device.max_shared_bytes)

    def _load(self, step: Step, loaded: tuple[Any, int], launch: PackedLaunch) -> Loaded:
        (function, room), buffer = loaded, (ctypes.c_char * len(launch.arguments))()
        parameters = memoryview(buffer).cast("B")
        pointers = parameters[: 8 * len(step.buffers)].cast("Q")
        places = [(at, self._slots.index(name)) for at, name in enumerate(step.buffers) if name]
        configure, submit = self.context.driver.launcher(function, buffer)
        return Loaded(submit, configure, pointers, places, parameters, room, step.kernel.name)

    def write(
        self, loaded: list[Loaded], launches: Sequence[PackedLaunch], pointers: list[int]
    ) -> None:
        """Make a variant's kernels ready to submit. The caller holds `lock`."""
        self.pointers = None
        if launches is not self.launches or loaded is not self.loaded:
            self.launches = ()
            for (_, configure, _, _, parameters, room, name), launch in zip(loaded, launches):  # noqa: B905
                if launch.shared_bytes > room:
                    raise BackendError(
                        f"{name}: expected at most {room} bytes of dynamic shared memory on this "
                        f"device, got {launch.shared_bytes}"
                    )
                parameters[:] = launch.arguments
                configure(launch)
            self.loaded, self.launches = loaded, launches
        for kernel in loaded:
            among = kernel.pointers
            for place, slot in kernel.places:
                among[place] = pointers[slot]
        self.pointers = pointers.copy()
