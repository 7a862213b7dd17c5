"""A solution bound to one kind of arrays, so that a repeated call has nothing left to decide."""

import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from miopy import settings
from miopy.arrays import LIBRARIES, Library, naming
from miopy.arrays.dlpack import DLPack, Loan
from miopy.arrays.library import Hook
from miopy.errors import OperandError
from miopy.execution import overlap
from miopy.execution.ordering import Ordering
from miopy.execution.placement import WORKSPACE, Placement
from miopy.execution.traces import Traces
from miopy.layout import Layout
from miopy.plan import Plan
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.runtime.arguments import PackedLaunch, packed
from miopy.runtime.invoker import Invoker
from miopy.runtime.program import Program, steps_of

Arrays = dict[str, Any]

_logged: set[int] = set()
_is_logging = settings.logger.isEnabledFor


def without_none(arrays: Arrays) -> Arrays:
    """An operand that is passed as None counts as not passed."""
    for array in arrays.values():
        if array is None:
            return {name: array for name, array in arrays.items() if array is not None}
    return arrays


def log_command(problem: Problem) -> None:
    """Print the line that reproduces `problem`, once, if MIOPY_LOG_COMMANDS asks for that."""
    if settings.flag("MIOPY_LOG_COMMANDS") and hash(problem.key) not in _logged:
        _logged.add(hash(problem.key))
        sys.stderr.write(command_line(problem) + "\n")


class Sizes(NamedTuple):
    """All of a call that depends on sizes and scalars."""

    layouts: list[Layout]
    """The operands' in order, and then that of any workspace that the caller lends."""
    launches: list[PackedLaunch]
    workspace_bytes: int
    hazards: list[overlap.Hazard]
    warning: str | None


def sizes_of(problem: Problem, plan: Plan, at: Placement) -> Sizes:
    layouts = {name: tensor.layout for name, tensor in problem.operands.items()}
    if WORKSPACE in at.views:
        lent = layouts[WORKSPACE] = at.views[WORKSPACE].layout
        gapless = lent.span.size == lent.size * lent.itemsize and not lent.span.start
        if lent.span.size < plan.workspace_bytes or not gapless or lent.overlaps_itself():
            raise OperandError(
                f"workspace: expected {plan.workspace_bytes} contiguous bytes, got {lent}"
            )
    return Sizes(
        list(layouts.values()),
        list(map(packed, plan.launches)),
        plan.workspace_bytes,
        overlap.hazards(problem, layouts, at.views),
        problem.operator.caller_warning(),
    )


class Binding:
    """All the rest of a call: a plan's kernels, for arrays of the same kinds as `example`."""

    def __init__(
        self, problem: Problem, solver: str, plan: Plan, example: Arrays, at: Placement
    ) -> None:
        settings.configure_logging()
        self.logs_commands = settings.flag("MIOPY_LOG_COMMANDS")
        self.solver = solver
        self.problem = problem
        """One of those that it serves."""
        self.operands, self.outputs = list(problem.operands), list(problem.outputs)
        self.program = Program(at.handle._context, steps_of(plan), self.operands)
        self.names = self.operands + [WORKSPACE] * (WORKSPACE in example)

        self.leader = next(iter(problem.inputs))
        """Outputs that are not given are made like this operand."""
        like = example[self.leader]
        self.library = LIBRARIES[type(like)]
        libraries = {name: LIBRARIES[type(example.get(name, like))] for name in self.names}
        self.missing = [name for name in self.outputs if name not in example]
        publish = self.library.publish(like)
        self.publishers = [(name, publish) for name in self.missing if publish]
        self.pointers = [(name, each.pointer) for name, each in libraries.items()]
        self.borrowed = [name for name, each in libraries.items() if isinstance(each, DLPack)]
        self.written = [name for name in (*self.outputs, WORKSPACE) if name in example]
        self.hooks = self._hooks_of(example)
        self.ordering = Ordering(problem, at, libraries, bool(self.publishers))
        self.allocator = self.ordering.allocator() if self.program.leases else None

    def _hooks_of(self, example: Arrays) -> list[Hook]:
        grouped: dict[Library, Arrays] = {}
        for name, array in example.items():
            grouped.setdefault(LIBRARIES[type(array)], {})[name] = array
        hooks = (
            library.before_launch(arrays, [name for name in self.written if name in arrays])
            for library, arrays in grouped.items()
        )
        return list(filter(None, hooks))


class Call:
    """Runs on arrays that differ from `example` in their pointers alone, allocating the others.

    `problem` is called only for the log. `traces` are the recordings of its family.
    """

    def __init__(
        self,
        binding: Binding,
        sizes: Sizes,
        example: Arrays,
        problem: Callable[[], Problem],
        traces: Traces[Any] | None = None,
    ) -> None:
        if binding.logs_commands:
            log_command(problem())
        layouts, launches, workspace_bytes, self._hazards, self.warning = sizes
        self.layouts = operands = dict(zip(binding.names, layouts, strict=True))
        if WORKSPACE in operands:
            operands = dict(zip(binding.operands, layouts, strict=False))
        ordering, program = binding.ordering, binding.program
        self.invoker = Invoker(program, operands, launches, workspace_bytes, binding.allocator)
        self.stream = ordering.stream
        self.is_direct = ordering.is_direct and not binding.borrowed
        """Whether a launch is no more than `invoker(pointers, stream())`."""
        like, allocator = example[binding.leader], binding.library.allocator
        self.allocators = [
            (name, allocator(operands[name], like, program.context)) for name in binding.missing
        ]
        self.binding, self.traces = binding, traces
        self._problem = problem
        self._launch = self.invoker.__call__  # a bound method is called faster
        self._apart: list[int] = []
        """The latest pointers that were found not to overlap."""

    def __call__(self, arrays: Arrays) -> Arrays:
        """The outputs by name. Those that `arrays` lacks are added to it."""
        binding = self.binding
        for name, allocate in self.allocators:
            arrays[name] = allocate()
        held = arrays | self._borrow(arrays) if binding.borrowed else arrays
        pointers, outputs = [], {}  # up to Python 3.11, loops are quicker than comprehensions
        for name, pointer in binding.pointers:
            pointers.append(pointer(held[name]))
        if pointers != self._apart:
            for written, other, above, below, may_coincide in self._hazards:
                distance = pointers[written] - pointers[other]
                if above < distance < below and (distance or not may_coincide):
                    overlap.check(self.layouts, pointers, written, other)
            self._apart = pointers
        for hook in binding.hooks:
            hook(arrays)
        if _is_logging(logging.DEBUG):
            settings.logger.debug("%s solves %s", binding.solver, command_line(self._problem()))
        if self.is_direct:
            self._launch(pointers, self.stream())
        else:
            binding.ordering.launch(
                self.invoker, pointers, {name: held[name] for name in binding.borrowed}
            )
            for name, publish in binding.publishers:
                arrays[name] = publish(arrays[name])
        for name in binding.outputs:
            outputs[name] = arrays[name]
        return outputs

    def _borrow(self, arrays: Arrays) -> dict[str, Loan]:
        binding, stream, loans = self.binding, self.stream(), {}
        for name in binding.borrowed:
            with naming(name):
                loan = loans[name] = Loan(arrays[name], stream)
                if not loan.view.layout.matches(self.layouts[name]):
                    raise OperandError(f"expected {self.layouts[name]}, got {loan.view.layout}")
                if name in binding.written and loan.is_copy:
                    raise OperandError(
                        "expected the array's own memory, but its __dlpack__ exports a copy, "
                        "where the result would be lost"
                    )
        return loans
