"""Choosing a solver and its config without measuring anything."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from miopy.errors import MiopyError
from miopy.plan import Config, Device, Plan
from miopy.problems import Problem
from miopy.solvers import Solver, registry
from miopy.tuning.database import Record, Records


class Choice(NamedTuple):
    solver: Solver
    config: Config
    plan: Plan
    time_us: float | None = None
    is_wrong: bool = False
    """Whether the tuning database says that it gives wrong answers."""

    def expect_sound(self, problem: Problem) -> None:
        if self.is_wrong:
            reason = "find dropped it for a wrong answer; once it is mended, run find again"
            raise registry.no_solver(problem, {self.solver.name: reason})


def planned(
    problem: Problem, device: Device, solver: Solver, config: Config, time_us: float | None = None
) -> Choice:
    if not all(isinstance(value, int | str) for value in config.values()):
        raise MiopyError(f"expected a config of ints and strings, got {config}")
    plan = solver.plan(problem, device, config)
    if not isinstance(plan, Plan):
        raise MiopyError(f"expected a Plan from plan(), got {plan!r}")
    return Choice(solver, dict(config), plan, time_us)


def first_guess(problem: Problem, device: Device, solver: Solver) -> Choice:
    return planned(problem, device, solver, next(iter(solver.configs(problem, device))))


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


def ranked(problem: Problem, device: Device, solver: str | None = None) -> Iterator[Choice]:
    """Each applicable solver's stored result or first guess, best first, planned as it is taken."""
    solvers = registry.candidates(problem, device, solver)
    database = Records(problem, device)
    records = {each.name: record for each in solvers if (record := database.get(each))}
    failures: dict[str, str] = {}
    for each in _in_order(solvers, records):
        try:
            if record := records.get(each.name):
                choice = planned(problem, device, each, record.config, record.time_us)
                choice = choice._replace(is_wrong=record.is_wrong)
            else:
                choice = first_guess(problem, device, each)
        except Exception as error:
            if len(failures) == len(solvers) - 1:
                failures[each.name] = f"it failed with {error!r}"
                raise registry.no_solver(problem, failures) from error
            failures[each.name] = registry.failure(each, error)
        else:
            yield choice
