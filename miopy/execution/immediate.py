"""Choosing and running a solution without measuring anything."""

import functools
import math
from collections.abc import Hashable, Iterator
from typing import Any

from miopy.execution import placement
from miopy.execution.call import Arrays, Call, Calls
from miopy.execution.memo import Memo
from miopy.execution.solution import Solution
from miopy.plan import Device
from miopy.problems import Problem
from miopy.runtime.handle import Handle
from miopy.solvers import Solver, registry
from miopy.tuning.database import Record, Records

_calls: Memo[Hashable, Calls] = Memo()
MEMOS: list[Memo[Any, Any]] = [_calls]
"""Every cache of chosen solutions."""


def forget_choices() -> None:
    """Make each problem's next call choose again, by the database and variables as they are."""
    for memo in MEMOS:
        memo.clear()


def _in_order(solvers: list[Solver], records: dict[str, Record]) -> list[Solver]:
    """The measured solvers, fastest first, then the others by priority, then those found faulty.

    A `find` of some solvers alone says nothing against the heuristic's choice, which then leads.
    """
    faulty = [s for s in solvers if s.name in records and records[s.name].time_us is None]
    faulty.sort(key=lambda solver: records[solver.name].is_wrong)
    sound = [s for s in solvers if s not in faulty]

    def time(solver: Solver) -> float:
        if record := records.get(solver.name):
            return record.time_us or 0
        return -math.inf if solver is sound[0] else math.inf

    return sorted(sound, key=time) + faulty


def ranked(
    problem: Problem, device: Device, handle: Handle | None = None, solver: str | None = None
) -> Iterator[Solution]:
    """Each applicable solver's stored result or first guess, best first, planned as it is taken."""
    solvers = registry.candidates(problem, device, solver)
    database = Records(problem, device)
    records = {each.name: record for each in solvers if (record := database.get(each))}
    failures: dict[str, str] = {}
    for each in _in_order(solvers, records):
        try:
            if record := records.get(each.name):
                solution = Solution(problem, each, record.config, device, handle, record.time_us)
                solution._is_wrong = record.is_wrong
            else:
                guess = next(iter(each.configs(problem, device)))
                solution = Solution(problem, each, guess, device, handle)
        except Exception as error:
            if len(failures) == len(solvers) - 1:
                failures[each.name] = f"it failed with {error!r}"
                raise registry.no_solver(problem, failures) from error
            failures[each.name] = registry.failure(each, error)
        else:
            yield solution


def solutions(
    problem: Problem, *, handle: Handle | None = None, solver: str | None = None
) -> list[Solution]:
    """The applicable solutions, with nothing compiled or run. `execute` takes the first."""
    return list(ranked(problem, placement.or_default(handle).properties, handle, solver))


def bind(
    problem: Problem, arrays: Arrays, handle: Handle | None = None, solver: str | None = None
) -> Call:
    """What `execute` does for the first call on arrays like these, short of running."""
    registry.expect_problem(problem)
    at = placement.place(problem, arrays, handle)
    return next(ranked(problem, at.handle.properties, handle, solver))._bind(arrays, at)


def execute(
    problem: Problem, *, handle: Handle | None = None, solver: str | None = None, **arrays: Any
) -> Arrays:
    """Run `problem` on arrays named as its operands, and return its outputs by name.

    It takes the best stored result of `find`, else the heuristic's choice, or else `solver` if
    that names one. Outputs that are not given are allocated.
    """
    try:
        key = (problem._identity, handle and (handle._context, handle._stream), solver)
    except AttributeError:
        registry.expect_problem(problem)
        placement.or_default(handle)
        raise
    calls = _calls.get(key) or _calls.remember(
        key, Calls(functools.partial(bind, problem, handle=handle, solver=solver))
    )
    return calls.run(arrays)
