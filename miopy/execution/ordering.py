"""Which stream a call goes on, and the launch of one that must wait for the device."""

import ctypes
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from miopy import dtypes, settings
from miopy.arrays import HOST, Library
from miopy.arrays.dlpack import DLPack, Loan
from miopy.arrays.library import StreamAllocator, array_at
from miopy.errors import OperandError
from miopy.execution.placement import WORKSPACE, Placement
from miopy.plan import VECTOR_BYTES
from miopy.problems import Problem
from miopy.problems.problem import SAVED
from miopy.runtime.invoker import Invoker, Layouts
from miopy.runtime.staging import Staging


class Ordering:
    """`libraries` has each operand's. With `publishes`, a result goes to a `from_dlpack`."""

    def __init__(
        self,
        problem: Problem,
        at: Placement,
        libraries: Mapping[str, Library],
        publishes: bool,
    ) -> None:
        self._op = problem.operator.op
        self._inputs, self._outputs = list(problem.inputs), list(problem.outputs)
        self._checks_numerics = settings.flag("MIOPY_CHECK_NUMERICS")
        self._staged = at.place == HOST and not at.handle._context.driver.shares_host_memory
        self._takes_workspace = WORKSPACE in libraries
        self._waits = at.place == HOST or self._checks_numerics or publishes

        named = at.handle.stream
        streams: list[Callable[[], int]] = []
        kinds = {type(library): library for library in libraries.values() if at.place != HOST}
        # DLPack orders a producer's work before ours, but has no way to order ours before what the
        # producer does next.
        self._waits |= kinds.pop(DLPack, None) is not None and named is None
        if named is None:
            streams = [library.stream(at.place) for library in kinds.values()]
        self._lender, self._is_current = next(iter(kinds.values()), None), named is None
        self.stream, *self._other_streams = streams or [lambda: named or 0]
        self.is_direct = not (self._waits or self._takes_workspace or self._other_streams)

    def allocator(self) -> StreamAllocator | None:
        """For a workspace on the call's stream."""
        return self._lender.stream_allocator(self._is_current) if self._lender else None

    def launch(self, invoker: Invoker, pointers: list[int], loans: Mapping[str, Loan]) -> None:
        context, stream = invoker.context, self.stream()
        *pointers, workspace = pointers if self._takes_workspace else [*pointers, 0]
        if workspace % VECTOR_BYTES and invoker.workspace_bytes:
            raise OperandError(f"workspace: expected a 16-byte aligned address, got {workspace:#x}")
        others = {current() for current in self._other_streams} - {stream}
        # A copy is freed with its loan, so it cannot outlast the call.
        if self._waits or others or any(loan.is_copy for loan in loans.values()):
            with context.active():
                is_capturing = context.driver.capture_id(stream)
            if not is_capturing:
                context.raise_pending()
                for other in others:
                    context.synchronize(other)
                return self._launch_and_wait(invoker, pointers, stream, workspace)
            self._check_capturable(loans)
        invoker(pointers, stream, workspace)

    def _check_capturable(self, loans: Mapping[str, Loan]) -> None:
        if self._staged:
            raise OperandError("expected device arrays inside a graph capture, got host arrays")
        for name, loan in loans.items():
            if loan.is_copy:
                raise OperandError(
                    f"{name}: expected the array's own memory inside a graph capture, "
                    "but its __dlpack__ exports a copy"
                )

    def _launch_and_wait(
        self, invoker: Invoker, pointers: list[int], stream: int, workspace: int
    ) -> None:
        context, layouts = invoker.context, invoker.operands
        given = dict(zip(layouts, pointers, strict=True))
        with Staging(context, stream) as staging, context.private_fault() as fault:
            used = self._upload(staging, layouts, given) if self._staged else given
            self._report_numerics(staging, layouts, used, self._inputs)
            workspace = 0 if self._staged else workspace
            invoker(list(used.values()), stream, workspace, ctypes.addressof(fault))
            context.synchronize(stream)
            for name in self._outputs if self._staged else ():
                layout = layouts[name]
                array_at(given[name], layout)[...] = staging.download(used[name], layout)
            fault.check()
            self._report_numerics(staging, layouts, used, self._outputs)

    def _upload(
        self, staging: Staging, layouts: Layouts, pointers: dict[str, int]
    ) -> dict[str, int]:
        return {
            name: staging.upload(p, layouts[name])
            if name in self._inputs
            else staging.empty(layouts[name])
            for name, p in pointers.items()
        }

    def _report_numerics(
        self, staging: Staging, layouts: Layouts, pointers: dict[str, int], names: Iterable[str]
    ) -> None:
        for name in names if self._checks_numerics else ():
            layout = layouts[name]
            if layout.dtype in dtypes.FLOATS and name != SAVED:
                values = staging.download(pointers[name], layout)
                nans, infinities = (np.count_nonzero(f(values)) for f in (np.isnan, np.isinf))
                if nans or infinities:
                    settings.warn(
                        f"{self._op}: {name} holds {nans} NaN and {infinities} "
                        f"inf among {layout.size} elements"
                    )
