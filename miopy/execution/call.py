"""A solution bound to one kind of arrays, so that a repeated call has nothing left to decide."""

import logging
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from miopy import settings
from miopy.arrays import LIBRARIES, Library, naming, view
from miopy.arrays.dlpack import DLPack, Loan
from miopy.arrays.library import Hook
from miopy.errors import OperandError
from miopy.execution import overlap
from miopy.execution.memo import Memo
from miopy.execution.ordering import Ordering
from miopy.execution.placement import WORKSPACE, Placement
from miopy.layout import Layout
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.runtime.invoker import Invoker

Arrays = dict[str, Any]
_Guarded = tuple[tuple[str, ...], Callable[..., bool] | None, Callable[[Arrays], Arrays]]

_logged: set[int] = set()
_is_logging = settings.logger.isEnabledFor


def without_none(arrays: Arrays) -> Arrays:
    """An operand that is passed as None counts as not passed."""
    for array in arrays.values():
        if array is None:
            return {name: array for name, array in arrays.items() if array is not None}
    return arrays


def signature(arrays: Mapping[str, Any]) -> Hashable:
    """Equal for two sets of arrays that differ in their pointers alone."""
    try:
        return (*arrays, *[LIBRARIES[type(a)].signature(a) for a in arrays.values()])
    except (OperandError, RuntimeError):
        for name, array in arrays.items():
            view(array, name)  # says what is wrong, and with which
        raise


def log_command(problem: Problem) -> None:
    """Print the line that reproduces `problem`, once, if MIOPY_LOG_COMMANDS asks for that."""
    if settings.flag("MIOPY_LOG_COMMANDS") and hash(problem.key) not in _logged:
        _logged.add(hash(problem.key))
        sys.stderr.write(command_line(problem) + "\n")


class Call:
    """Runs `invoker` on arrays of the same signature as `example`, allocating missing outputs."""

    def __init__(
        self, problem: Problem, solver: str, invoker: Invoker, example: Arrays, at: Placement
    ) -> None:
        settings.configure_logging()
        log_command(problem)
        self.problem = problem
        self.solver = solver
        self.invoker = invoker
        self._outputs = list(problem.outputs)
        self._layouts = dict(invoker.operands)
        if WORKSPACE in example:
            self._layouts[WORKSPACE] = self._checked_workspace(at)

        like = example[next(iter(problem.inputs))]
        library = LIBRARIES[type(like)]
        libraries = {name: LIBRARIES[type(example.get(name, like))] for name in self._layouts}
        missing = [name for name in self._outputs if name not in example]
        self._allocators = [
            (name, library.allocator(self._layouts[name], like, invoker.context))
            for name in missing
        ]
        publish = library.publish(like)
        self._publishers = [(name, publish) for name in missing if publish]
        self._pointers = [(name, each.pointer) for name, each in libraries.items()]
        self._borrowed = [name for name, each in libraries.items() if isinstance(each, DLPack)]
        self._written = [name for name in (*self._outputs, WORKSPACE) if name in example]
        self._hooks = self._hooks_of(example)
        # Plain tuples unpack faster than named ones, and a bound method is called faster.
        self._hazards = [(*h,) for h in overlap.hazards(problem, self._layouts, example)]
        self._launch = invoker.__call__
        self._apart: list[int] = []
        """The latest pointers that were found not to overlap."""

        self._ordering = Ordering(problem, invoker, at, libraries, bool(self._publishers))
        self.stream = self._ordering.stream
        self.is_direct = self._ordering.is_direct and not self._borrowed
        """Whether a launch is no more than `invoker(pointers, stream())`."""

    def __call__(self, arrays: Arrays) -> Arrays:
        """The outputs by name. Those that `arrays` lacks are added to it."""
        for name, allocate in self._allocators:
            arrays[name] = allocate()
        held = arrays | self._borrow(arrays) if self._borrowed else arrays
        pointers, outputs = [], {}  # up to Python 3.11, loops are quicker than comprehensions
        for name, pointer in self._pointers:
            pointers.append(pointer(held[name]))
        if pointers != self._apart:
            for written, other, above, below, may_coincide in self._hazards:
                distance = pointers[written] - pointers[other]
                if above < distance < below and (distance or not may_coincide):
                    overlap.check(self._layouts, pointers, written, other)
            self._apart = pointers
        for hook in self._hooks:
            hook(arrays)
        if _is_logging(logging.DEBUG):
            settings.logger.debug("%s solves %s", self.solver, command_line(self.problem))
        if self.is_direct:
            self._launch(pointers, self.stream())
        else:
            self._ordering.launch(pointers, {name: held[name] for name in self._borrowed})
            for name, publish in self._publishers:
                arrays[name] = publish(arrays[name])
        for name in self._outputs:
            outputs[name] = arrays[name]
        return outputs

    def _checked_workspace(self, at: Placement) -> Layout:
        layout, needed = at.views[WORKSPACE].layout, self.invoker.plan.workspace_bytes
        gapless = len(layout.span) == layout.size * layout.itemsize and not layout.span.start
        if len(layout.span) < needed or not gapless or layout.overlaps_itself():
            raise OperandError(f"workspace: expected {needed} contiguous bytes, got {layout}")
        return layout

    def _hooks_of(self, example: Arrays) -> list[Hook]:
        grouped: dict[Library, Arrays] = {}
        for name, array in example.items():
            grouped.setdefault(LIBRARIES[type(array)], {})[name] = array
        hooks = (
            library.before_launch(arrays, [name for name in self._written if name in arrays])
            for library, arrays in grouped.items()
        )
        return list(filter(None, hooks))

    def _borrow(self, arrays: Arrays) -> dict[str, Loan]:
        stream, loans = self.stream(), {}
        for name in self._borrowed:
            with naming(name):
                loan = loans[name] = Loan(arrays[name], stream)
                if not loan.view.layout.matches(self._layouts[name]):
                    raise OperandError(f"expected {self._layouts[name]}, got {loan.view.layout}")
                if name in self._written and loan.is_copy:
                    raise OperandError(
                        "expected the array's own memory, but its __dlpack__ exports a copy, "
                        "where the result would be lost"
                    )
        return loans


class Calls:
    """One problem's calls, each made by `bind` when arrays of its signature first come."""

    def __init__(self, bind: Callable[[Arrays], Call]) -> None:
        self._bind = bind
        self._known: Memo[Hashable, _Guarded] = Memo(32)
        self._latest: _Guarded = ((), None, dict)

    def run(self, arrays: Arrays) -> Arrays:
        names, guard, call = self._latest
        if guard and tuple(arrays) == names and guard(*arrays.values()):
            return call(arrays)
        arrays = without_none(arrays)
        key = signature(arrays)
        self._latest = found = self._known.get(key) or self._known.remember(key, self._new(arrays))
        return found[2](arrays)

    def _new(self, arrays: Arrays) -> _Guarded:
        call = self._bind(arrays)
        first, *others = (LIBRARIES[type(array)] for array in arrays.values())
        alike = all(type(other) is type(first) for other in others)
        return tuple(arrays), first.guard(list(arrays.values())) if alike else None, call.__call__
