"""Running a problem by the best solution that is known, with nothing measured."""

from collections.abc import Hashable
from typing import Any

from miopy.execution import cache, placement, planning
from miopy.execution.call import Arrays, without_none
from miopy.execution.choice import ranked
from miopy.execution.solution import Solution
from miopy.problems import Problem
from miopy.runtime.handle import Handle
from miopy.solvers import registry


def solutions(
    problem: Problem, *, handle: Handle | None = None, solver: str | None = None
) -> list[Solution]:
    """The applicable solutions, with nothing compiled or run. `execute` takes the first."""
    device = placement.or_default(handle).properties
    return [Solution(problem, each, device, handle) for each in ranked(problem, device, solver)]


def execute(
    problem: Problem, *, handle: Handle | None = None, solver: str | None = None, **arrays: Any
) -> Arrays:
    """Run `problem` on arrays named as its operands, and return its outputs by name.

    It takes the best stored result of `find`, else the heuristic's choice, or else `solver` if
    that names one. Outputs that are not given are allocated.
    """
    try:
        on = handle and (handle._context, handle._stream)
        calls = cache.calls(problem._identity, on, solver, *arrays)
    except AttributeError:
        registry.expect_problem(problem)
        placement.or_default(handle)
        raise
    for serves, call in calls:
        if serves(*arrays.values()):
            return call(arrays)  # type: ignore[no-any-return]
    if (given := without_none(arrays)) is not arrays:
        return execute(problem, handle=handle, solver=solver, **given)
    registry.expect_problem(problem)
    call = planning.bind(planning.as_given, problem, arrays, handle, solver)
    return cache.remember(calls, [*arrays.values()], call.__call__)(arrays)


def execute_posed(pose: planning.Pose, given: Hashable, **arrays: Any) -> Arrays:
    """The same for a problem that follows from its arrays' layouts, and is made only if need be."""
    arrays = without_none(arrays)
    calls, like = cache.calls(pose, given, *arrays), [*arrays.values()]
    if not (call := cache.find(calls, like)):
        call = cache.remember(calls, like, planning.bind(pose, given, arrays))
    return call(arrays)  # type: ignore[no-any-return]
