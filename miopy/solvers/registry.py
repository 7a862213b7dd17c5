"""Which solvers serve a problem, plugins included."""

import functools
from importlib import metadata
from typing import NamedTuple

from miopy import settings, symbolic
from miopy.errors import MiopyError, NoSolverError
from miopy.plan import Device
from miopy.problems import Problem
from miopy.solvers.solver import SOLVERS, Solver, register_solver

ENTRY_POINTS = "miopy.solvers"


@functools.cache
def load_plugins() -> None:
    """Load each entry point: a module that registers its own solvers, or a solver class."""
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            loaded = entry.load()
            if isinstance(loaded, type) and issubclass(loaded, Solver):  # noqa: SIM102
                if type(SOLVERS.get(loaded.name)) is not loaded:
                    register_solver(loaded)
        except (Exception, SystemExit) as error:
            settings.warn(f"the plugin {entry.name} ({entry.value}) failed to load: {error!r}")


class Survey(NamedTuple):
    applicable: list[Solver]
    """Highest priority first."""
    declined: dict[str, str]
    """Each other solver of the operator, with its reason."""
    failed: list[str]
    """Those of them whose own code raised."""


def expect_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise MiopyError(f"expected a problem such as miopy.Softmax(...), got {problem!r}")


def failure(solver: Solver, error: Exception) -> str:
    """Warn, once, that a solver's own code raised. Returns that as its reason to decline."""
    if symbolic.is_recording():  # it may take plain numbers well enough
        raise error
    settings.warn_once(("solver", solver.name), f"the solver {solver.name} failed with {error!r}")
    return f"it failed with {error!r}"


def survey(problem: Problem, device: Device) -> Survey:
    expect_problem(problem)
    load_plugins()
    operator, beta = problem.operator, settings.flag("MIOPY_BETA_API", default=True)
    if operator.beta_api and not beta:
        raise MiopyError(f"{type(operator).__name__} ({operator.op}) is beta, and MIOPY_BETA_API=0")
    ranked, declined, failed = [], {}, []
    for name, solver in list(SOLVERS.items()):
        try:
            if not solver.is_for(type(operator)):
                continue
            if solver.beta_api and not beta:
                declined[name] = "it is beta, and MIOPY_BETA_API=0"
            elif reason := solver.declines(problem, device):
                declined[name] = reason
            else:
                ranked.append((float(solver.priority(problem, device)), solver))
        except Exception as error:
            declined[name] = failure(solver, error)
            failed.append(name)
    ranked.sort(key=lambda pair: -pair[0])
    return Survey([solver for _, solver in ranked], declined, failed)


def no_solver(problem: Problem, reasons: dict[str, str]) -> NoSolverError:
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    operator = type(problem.operator)
    if not lines and (parents := [c for c in operator.__mro__[1:] if hasattr(c, "op")]):
        lines = f" a subclass does not inherit the solvers of {parents[0].__name__}"
    return NoSolverError(f"no solver serves this {operator.op}:{lines or ' none is known'}")


def named(name: str) -> Solver:
    load_plugins()
    if name not in SOLVERS:
        raise NoSolverError(f"no solver is named {name!r}; there are {', '.join(SOLVERS)}")
    return SOLVERS[name]


def candidates(problem: Problem, device: Device, name: str | None = None) -> list[Solver]:
    """The solvers that may run, best guess first: only `name` or MIOPY_SOLVER's if one is given.

    MIOPY_SOLVER covers a whole process, so it leaves alone operators that its solver is not for.
    """
    applicable, declined, _ = survey(problem, device)
    forced = name or settings.text("MIOPY_SOLVER")
    if forced:
        if named(forced) in applicable:
            return [SOLVERS[forced]]
        if name or forced in declined:
            raise no_solver(problem, {forced: declined.get(forced, "it is for other operators")})
    if not applicable:
        raise no_solver(problem, declined)
    return applicable
