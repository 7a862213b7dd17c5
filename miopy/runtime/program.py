"""A plan's kernels on one device, which plans that differ in sizes and scalars alone can share."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from miopy.errors import BackendError
from miopy.plan import Buffer, Kernel, Plan, Scratch
from miopy.runtime.context import Context


class Step(NamedTuple):
    """All of a launch that is not packed."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    has_dynamic_shared: bool


def steps_of(plan: Plan) -> list[Step]:
    return [
        Step(each.kernel, tuple(each.buffers), each.shared_bytes != 0) for each in plan.launches
    ]


class Program:
    """A call's pointers are its operands' in this order, and then one for each kind of scratch."""

    def __init__(self, context: Context, steps: Sequence[Step], operands: Sequence[str]) -> None:
        self.context = context
        self.steps = steps
        slots: list[Buffer] = [*operands, Scratch.WORKSPACE, Scratch.COUNTER, Scratch.FAULT]
        used = {buffer for step in steps for buffer in step.buffers} - {None}
        if unknown := used.difference(slots):
            raise BackendError(f"a launch wants {unknown}, but the operands are {list(operands)}")
        self.places = [
            [(place, slots.index(buffer)) for place, buffer in enumerate(step.buffers) if buffer]
            for step in steps
        ]
        """For each step, which of the call's pointers goes where among its parameters."""
        self.takes_scratch = not used.isdisjoint(Scratch)
        self.leases = Scratch.COUNTER in used or Scratch.WORKSPACE in used
        sources = (Path(step.kernel.source) for step in steps)
        self.counter_offset = max(map(context.scratch.counter_offset, sources), default=0)
        self.is_current = functools.partial(context.driver.is_current, context.place.device)
        self.variants: list[list[tuple[Any, int]] | None] = [None, None]
        """By whether they are aligned: each function, and its room for dynamic shared memory."""
        if Scratch.FAULT in used and not context.driver.shares_host_memory:
            context.report_at_exit()

    def load(self, aligned: bool) -> list[tuple[Any, int]]:
        """Compile and load one variant, unless that has been done."""
        if (loaded := self.variants[aligned]) is None:
            loaded = self.variants[aligned] = [self._function(step, aligned) for step in self.steps]
        return loaded

    def _function(self, step: Step, aligned: bool) -> tuple[Any, int]:
        context = self.context
        function = context.function(step.kernel, aligned)
        if not step.has_dynamic_shared:
            return function, 0
        with context.active():
            return function, context.driver.allow_shared(function, context.device.max_shared_bytes)
