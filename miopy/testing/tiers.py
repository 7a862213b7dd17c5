"""The Smoke and Full tiers: which problems are checked, and how each is varied."""

import dataclasses
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from miopy import dtypes
from miopy.errors import MiopyError
from miopy.execution.solution import Solution
from miopy.plan import Device, Plan
from miopy.problems import OPERATORS, Backward, Operator, Problem
from miopy.problems.sample_case import SampleCase
from miopy.runtime.handle import Handle
from miopy.solvers import SOLVERS, Solver, registry
from miopy.testing import fields, sweeps
from miopy.testing.conformance import candidates, check
from miopy.testing.families import EVERY_OPERATOR, FAMILIES
from miopy.tuning import samples
from miopy.tuning.redzones import GUARD_BYTES

Subject = type[Operator] | type[Solver] | Problem

_DTYPE_NAMES = {"float16": "FP16", "bfloat16": "BFP16", "float32": "FP32"}
_OFFSETS = [(0,), (1,), (0,), (1, 0), (0,), (0, 1), (0,)]
_PLAIN_SHAPES = [(23, 56), (1288,), (2, 5, 8, 16), (4, 7, 48)]
"""An operator's plain cases have the first of these that it takes."""


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of `check`."""

    problem: Problem
    label: str
    tier: Literal["Smoke", "Full"]
    more_configs: int = 0
    solver: str | None = None
    offsets: tuple[int, ...] = (0,)
    wave_size: int = 32
    """The emulator's device that `suite` runs it on."""
    is_given: bool = False

    def name(self, device: str = "CPU") -> str:
        """Such as Smoke/CPU_SmoothL1LossForward_FP16/tails."""
        operator = self.problem.operator
        direction = "Backward" if isinstance(self.problem, Backward) else "Forward"
        dtype = next(iter(operator.arguments.values())).dtype
        title = f"{type(operator).__name__}{direction}_{_DTYPE_NAMES.get(dtype, dtype.upper())}"
        return f"{self.tier}/{device}_{title}/{self.label}"

    def not_covered(self, device: Device) -> str | None:
        """Why there is nothing to check, if the solvers under test openly decline the problem.

        With no solver named, a built-in operator's problem and one that was passed must be served.
        """
        if self.solver is None and (self.is_given or _is_built_in(type(self.problem.operator))):
            return None
        applicable, declined, failed = registry.survey(self.problem, device)
        asked = {*(solver.name for solver in applicable), *failed}
        if self.solver is not None:
            return None if self.solver in asked else declined.get(self.solver, "another operator's")
        reasons = "; ".join(f"{name}: {reason}" for name, reason in declined.items())
        return None if asked else reasons or None

    def plans(self, device: Device) -> list[Plan]:
        """What `check` launches there. Nothing is compiled."""
        solutions = candidates(self.problem, device, self.solver, self.more_configs)
        return [solution._plan for solution in solutions]

    def check(self, handle: Handle, *, guard_bytes: int = GUARD_BYTES) -> list[Solution]:
        """What was checked: nothing, if the case is not covered."""
        if self.not_covered(handle.properties):
            return []
        return check(
            self.problem,
            handle,
            solver=self.solver,
            offsets=self.offsets,
            more_configs=self.more_configs,
            guard_bytes=guard_bytes,
        )


def _from_fields(operator: type[Operator], turn: int) -> Iterator[Case]:
    """Every direction, dtype and choice. One in each direction is Smoke: which, goes by `turn`."""
    floats, integers = fields.moved(operator, float), fields.moved(operator, int)
    for backward in (False, True):
        made = []
        for words, dtype in itertools.product(fields.words(operator), dtypes.FLOATS):
            attempts = (
                SampleCase("", shape, dtype).problem(operator, dtype, backward, words | numbers)
                for numbers in (floats | integers, floats, {})
                for shape in _PLAIN_SHAPES
            )
            if problem := next(filter(None, attempts), None):
                label = (v if isinstance(v, str) else f"{name}{v}" for name, v in words.items())
                made.append((problem, "_".join(label) or "plain"))
        for index, (problem, name) in enumerate(made):
            is_smoke = index == (4 * turn + 5 * backward) % len(made)
            yield Case(problem, name, "Smoke" if is_smoke else "Full")


def _dealt(
    recipes: Iterable[SampleCase], operators: Sequence[type[Operator]], varied: bool
) -> Iterator[Case]:
    """Each recipe as written, and if `varied` in every other direction and dtype for Full.

    A family shares its kernels, so each case goes to just one of its operators that takes it.
    """
    for recipe, backward, dtype in itertools.product(recipes, (False, True), dtypes.FLOATS):
        as_written = (backward, dtype) == (recipe.backward, recipe.dtype)
        if not (as_written or varied):
            continue
        is_smoke = as_written and recipe.smoke
        rng = random.Random(f"{recipe.label}{backward}{dtype}")
        problems: list[Problem] = []
        for operator in rng.sample(operators, len(operators)):
            words = rng.choice(fields.words(operator)) if recipe.any_words and not is_smoke else {}
            attempts = (recipe.problem(operator, dtype, backward, each) for each in (words, {}))
            problems += itertools.islice(filter(None, attempts), 1)
        if problems:
            problem = max(problems, key=lambda each: samples.SAVED in each.operands)
            more_configs = recipe.more_configs if is_smoke else int(dtype == "float32")
            yield Case(problem, recipe.label, "Smoke" if is_smoke else "Full", more_configs)


def _is_built_in(subject: type) -> bool:
    return subject.__module__.startswith("miopy.")


def _of_operators(
    operators: Sequence[type[Operator]], plugins: Sequence[type[Solver]], full: bool
) -> Iterator[Case]:
    """A family's list is written for miopy's kernels, so those of `plugins` get more besides."""
    families: dict[type[Operator], list[type[Operator]]] = {}
    for turn, operator in enumerate(operators):
        yield from _from_fields(operator, turn)
        family = next((base for base in operator.__mro__ if base in FAMILIES), None)
        if family and not any(solver.is_for(operator) for solver in plugins):
            families.setdefault(family, []).append(operator)
        else:
            listed = [*EVERY_OPERATOR, *(FAMILIES[family] if family else ())]
            swept = sweeps.wide(bool(fields.axis_field(operator)))
            yield from _dealt([*listed, *swept], [operator], varied=full)
    for family, members in families.items():
        yield from _dealt([*EVERY_OPERATOR, *FAMILIES[family]], members, varied=full)
        swept = sweeps.narrow(bool(fields.axis_field(members[0])))
        yield from _dealt(swept, members, varied=False)


def _varied(plain: Iterable[Case]) -> Iterator[Case]:
    """Each tier goes round the pointer offsets and the wave sizes."""
    for _, tier in itertools.groupby(
        sorted(plain, key=lambda c: c.tier == "Full"), lambda c: c.tier
    ):
        for case, offsets, wave in zip(tier, itertools.cycle(_OFFSETS), itertools.cycle((32, 64))):
            yield dataclasses.replace(case, offsets=offsets, wave_size=wave)


def _subclasses(subjects: Iterable[Any], base: Any) -> list[Any]:
    return [each for each in subjects if isinstance(each, type) and issubclass(each, base)]


def cases(*subjects: Subject, full: bool = False) -> list[Case]:
    """The Smoke tier, and with `full` the Full tier after it.

    A subject is an operator class, a problem to check besides, or a solver class, which limits the
    checks to that solver. With no operator named, they are the solvers', else the built-in ones.
    """
    registry.load_plugins()
    operators, solvers = _subclasses(subjects, Operator), _subclasses(subjects, Solver)
    problems = [subject for subject in subjects if isinstance(subject, Problem)]
    if unknown := [each for each in subjects if each not in (*operators, *solvers, *problems)]:
        raise MiopyError(
            f"expected an operator class, a solver class or a problem, got {unknown[0]!r}"
        )
    if unregistered := [s for s in solvers if type(SOLVERS.get(s.name)) is not s]:
        raise MiopyError(f"{unregistered[0].__name__}: expected a solver that is registered")
    if solvers:
        served = (each for each in OPERATORS.values() if any(s.is_for(each) for s in solvers))
        operators = operators or list(served)
    elif not subjects:
        operators = list(filter(_is_built_in, OPERATORS.values()))

    under_test = solvers or [type(solver) for solver in SOLVERS.values() if subjects]
    plugins = [solver for solver in under_test if not _is_built_in(solver)]
    plain = list(_of_operators(operators, plugins, full))
    covered = {type(case.problem.operator) for case in plain}
    if not problems and (bare := [each for each in operators if each not in covered]):
        raise MiopyError(f"{bare[0].__name__} takes no generated case: pass some problems of it")
    given = [
        Case(problem, f"given{index}", "Smoke", offsets=offsets, wave_size=wave, is_given=True)
        for index, problem in enumerate(problems)
        for offsets, wave in (((0,), 32), ((1,), 64))
    ]
    chosen = [case for case in (*given, *_varied(plain)) if full or case.tier == "Smoke"]
    names = [solver.name for solver in solvers] or [None]
    return [dataclasses.replace(case, solver=name) for name in names for case in chosen]
