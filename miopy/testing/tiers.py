"""The Smoke and Full tiers: which problems are checked, and how each is varied.

An operator's cases depend on its own declaration and its family's, and on no other operator.
"""

import dataclasses
import itertools
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from miopy import dtypes
from miopy.errors import MiopyError
from miopy.execution.solution import Solution
from miopy.plan import Device, Plan
from miopy.problems import BUILT_IN, Backward, Operator, Problem
from miopy.problems.names import OPERATORS, is_built_in
from miopy.problems.problem import SAVED
from miopy.problems.sample_case import SampleCase
from miopy.runtime.handle import Handle
from miopy.solvers import SOLVERS, Solver, registry
from miopy.testing import fields, sweeps
from miopy.testing.conformance import candidates, check
from miopy.testing.posing import posed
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
        if self.solver is None and (self.is_given or is_built_in(type(self.problem.operator))):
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
        return [solution._choice.plan for solution in solutions]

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


def _turn(name: str) -> int:
    """Where to start in a round, so that different lists start in different places."""
    return zlib.crc32(name.encode())


def _from_fields(operator: type[Operator]) -> Iterator[Case]:
    """Every direction, dtype and choice. One in each direction is Smoke."""
    floats, integers = fields.moved(operator, float), fields.moved(operator, int)
    for backward in (False, True):
        made = []
        for choices, dtype in itertools.product(fields.choices(operator), dtypes.FLOATS):
            attempts = (
                posed(SampleCase("", shape, dtype), operator, dtype, backward, choices | numbers)
                for numbers in (floats | integers, floats, {})
                for shape in _PLAIN_SHAPES
            )
            if problem := next(filter(None, attempts), None):
                label = (v if isinstance(v, str) else f"{name}{v}" for name, v in choices.items())
                made.append((problem, "_".join(label) or "plain"))
        for index, (problem, name) in enumerate(made):
            is_smoke = index == (_turn(operator.op) + 5 * backward) % len(made)
            yield Case(problem, name, "Smoke" if is_smoke else "Full")


def _dealt(
    samples: Iterable[SampleCase], operators: Sequence[type[Operator]], varied: bool
) -> Iterator[Case]:
    """Each sample as written, and if `varied` in every other direction and dtype for Full.

    A family shares its kernels, so each case goes to just one of its operators that takes it.
    """
    for sample, backward, dtype in itertools.product(samples, (False, True), dtypes.FLOATS):
        as_written = (backward, dtype) == (sample.backward, sample.dtype)
        if not (as_written or varied):
            continue
        is_smoke = as_written and sample.smoke
        rng = random.Random(f"{sample.label}{backward}{dtype}")
        problems: list[Problem] = []
        for operator in rng.sample(operators, len(operators)):
            choices = (
                rng.choice(fields.choices(operator)) if sample.any_choices and not is_smoke else {}
            )
            attempts = (posed(sample, operator, dtype, backward, each) for each in (choices, {}))
            problems += itertools.islice(filter(None, attempts), 1)
        if problems:
            problem = max(problems, key=lambda each: SAVED in each.operands)
            more_configs = sample.more_configs if is_smoke else int(dtype == "float32")
            yield Case(problem, sample.label, "Smoke" if is_smoke else "Full", more_configs)


def _varied(name: str, plain: Iterable[Case]) -> Iterator[Case]:
    """Each tier of a list goes round the pointer offsets and the wave sizes."""
    turns = {tier: itertools.count(_turn(name + tier)) for tier in ("Smoke", "Full")}
    for case in plain:
        turn = next(turns[case.tier])
        offsets, wave = _OFFSETS[turn % len(_OFFSETS)], (32, 64)[turn % 2]
        yield dataclasses.replace(case, offsets=offsets, wave_size=wave)


def _samples(operator: type[Operator], bases: Iterable[type]) -> list[SampleCase]:
    """Those that these of its bases declare. A family's may not suit it, but its own must."""
    samples: dict[str, SampleCase] = {}
    for base in bases:
        for sample in vars(base)["sample_cases"].__func__(operator):
            is_own = base is operator and sample.label not in samples
            if is_own and not posed(sample, operator, sample.dtype, sample.backward):
                raise MiopyError(f"{operator.__name__} refuses its sample case {sample.label!r}")
            samples[sample.label] = sample
    return list(samples.values())


def _declaring(operator: type[Operator]) -> list[type]:
    return [base for base in operator.__mro__[::-1] if "sample_cases" in vars(base)]


def _swept(
    members: Sequence[type[Operator]], bases: Iterable[type], is_wide: bool, full: bool
) -> Iterator[Case]:
    """The sweeps and the samples of `bases`, dealt among operators that share them."""
    listed = [*sweeps.LAYOUTS, *_samples(members[0], bases)]
    has_axis = bool(fields.axis_field(members[0]))
    if is_wide:
        dealt = [*_dealt([*listed, *sweeps.wide(has_axis)], members, full)]
    else:
        dealt = [*_dealt(listed, members, full), *_dealt(sweeps.narrow(has_axis), members, False)]
    return _varied(members[0].op, dealt)


def _of_built_ins(full: bool) -> Iterator[Case]:
    """A family's samples run once, so that the suite grows with families, not members."""
    for operator in BUILT_IN.values():
        yield from _varied(operator.op, _from_fields(operator))
        bases, family = _declaring(operator), [BUILT_IN[op] for op in operator.sampled_on]
        if not family:
            yield from _swept([operator], bases, False, full)
            continue
        shared = [base for base in bases if all(issubclass(each, base) for each in family)]
        if operator is family[0]:
            yield from _swept(family, shared, False, full)
        own = _samples(operator, [base for base in bases if base not in shared])
        yield from _varied(operator.op, _dealt(own, [operator], full))


def _of_operator(
    operator: type[Operator], plugins: Sequence[type[Solver]], full: bool
) -> list[Case]:
    """miopy's samples are written for its own kernels, so those of `plugins` get more besides."""
    bases = _declaring(operator)
    has_family = any(is_built_in(base) and base is not Operator for base in bases)
    is_wide = not has_family or any(solver.is_for(operator) for solver in plugins)
    swept = _swept([operator], bases, is_wide, full)
    return [*_varied(operator.op, _from_fields(operator)), *swept]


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

    under_test = solvers or [type(solver) for solver in SOLVERS.values() if subjects]
    plugins = [solver for solver in under_test if not is_built_in(solver)]
    plain = [case for operator in operators for case in _of_operator(operator, plugins, full)]
    plain = sorted(plain if subjects else _of_built_ins(full), key=lambda c: c.tier == "Full")
    covered = {type(case.problem.operator) for case in plain}
    if not problems and (bare := [each for each in operators if each not in covered]):
        raise MiopyError(f"{bare[0].__name__} takes no generated case: pass some problems of it")
    given = [
        Case(problem, f"given{index}", "Smoke", offsets=offsets, wave_size=wave, is_given=True)
        for index, problem in enumerate(problems)
        for offsets, wave in (((0,), 32), ((1,), 64))
    ]
    chosen = [case for case in (*given, *plain) if full or case.tier == "Smoke"]
    names = [solver.name for solver in solvers] or [None]
    return [dataclasses.replace(case, solver=name) for name in names for case in chosen]
