"""Making the call for arrays that the cache does not know: by a replay, or else by planning.

Calls are of one family if they differ in sizes, strides and numeric parameters alone. A call
that is planned is planned again on symbols, and that recording serves its family wherever it holds.
"""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import islice
from typing import Any

from miopy import settings
from miopy.arrays import View
from miopy.execution import cache, forms, placement
from miopy.execution.call import Arrays, Binding, Call, Sizes, sizes_of
from miopy.execution.choice import Choice, ranked
from miopy.execution.placement import Placement
from miopy.layout import Layout
from miopy.problems import Problem
from miopy.runtime.handle import Handle
from miopy.runtime.program import steps_of
from miopy.solvers import SOLVERS, registry

Pose = Callable[[Any, dict[str, Layout]], Problem]
"""Makes a problem of what a caller has given, and of its arrays' layouts."""


def as_given(problem: Problem, layouts: dict[str, Layout]) -> Problem:
    return problem


def _decide(
    pose: Pose, given: Any, views: dict[str, View], handle: Handle | None, solver: str | None
) -> tuple[Problem, Placement, Choice]:
    problem = pose(given, {name: view.layout for name, view in views.items()})
    at = placement.place(problem, views, handle)
    choice = next(ranked(problem, at.handle.properties, solver))
    choice.expect_sound(problem)
    return problem, at, choice


def _outline(problem: Problem, choice: Choice) -> object:
    """What a Binding takes from these."""
    return [*problem.inputs], [*problem.outputs], choice.solver, steps_of(choice.plan)


def circumstances() -> Hashable:
    """What bears on a choice besides the call itself and the tuning database."""
    return settings.snapshot(), *SOLVERS.values()


def bind(
    pose: Pose, given: Any, arrays: Arrays, handle: Handle | None = None, solver: str | None = None
) -> Call:
    """What `execute` does for the first call on arrays like these, short of running."""
    registry.load_plugins()
    views = placement.views_of(arrays)
    numbers: list[Any] = []
    form, layouts = forms.form_of(given, numbers), {}
    on = handle and (handle._context, handle._stream)
    family: list[Hashable] = [pose, form, on, solver, circumstances()]
    for name, (_, layout, *properties) in views.items():
        layouts[name] = layout
        numbers += layout.shape + layout.strides
        family += name, type(arrays[name]), layout.dtype, len(layout.shape), *properties
    try:
        traces = cache.recordings(tuple(family))
    except TypeError:  # a parameter that cannot be hashed
        traces = None
    if traces and (replayed := traces.replay(numbers)):
        binding, sizes = replayed
        return Call(binding, sizes, arrays, partial(pose, given, layouts), traces)

    problem, at, choice = _decide(pose, given, views, handle, solver)
    sizes = sizes_of(problem, choice.plan, at)
    binding = Binding(problem, choice.solver.name, choice.plan, arrays, at)
    outline = _outline(problem, choice)

    def plan_on(symbols: list[Any]) -> tuple[Binding, Sizes]:
        rest = iter(symbols)
        symbolic_given, symbolic_views = forms.filled(form, rest), {}
        for name, view in views.items():
            shape, strides = (tuple(islice(rest, len(view.layout.shape))) for _ in range(2))
            symbolic_views[name] = view._replace(layout=Layout(shape, strides, view.layout.dtype))
        problem, at, choice = _decide(pose, symbolic_given, symbolic_views, handle, solver)
        if _outline(problem, choice) != outline:  # which also guards any symbol in a macro
            raise ValueError("its recording takes other kernels")
        return binding, sizes_of(problem, choice.plan, at)

    if traces:
        traces.record(numbers, plan_on, (binding, sizes))
    return Call(binding, sizes, arrays, partial(pose, given, layouts), traces)
