"""Holding every applicable solver to the contract, on one problem."""

import functools
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.errors import MiopyError, VerificationError
from miopy.execution.choice import planned
from miopy.execution.immediate import execute
from miopy.execution.solution import Solution
from miopy.plan import Config, Device
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.runtime.handle import Handle
from miopy.runtime.staging import Staging
from miopy.solvers import registry
from miopy.tuning import redzones, samples
from miopy.tuning.redzones import GUARD_BYTES, NAN_BYTE, bits


def _sampled(configs: Sequence[Config], more: int, seed: str) -> list[Config]:
    """The first guess and `more` others. A config's strings tell its kind: new kinds go first."""

    def kind(config: Config) -> set[str]:
        return {value for value in config.values() if isinstance(value, str)}

    chosen, others = list(configs[:1]), list(configs[1:])
    random.Random(seed).shuffle(others)
    while others and len(chosen) <= more:
        chosen.append(min(others, key=lambda config: kind(config) in map(kind, chosen)))
        others.remove(chosen[-1])
    return chosen


def candidates(
    problem: Problem, device: Device, solver: str | None = None, more_configs: int = 0
) -> list[Solution]:
    """What `check` runs. The tuning database has no say in it."""
    _, declined, failed = registry.survey(problem, device)
    if broken := [name for name in failed if solver in (None, name)]:
        raise VerificationError(f"{broken[0]}: {declined[broken[0]]}, on {command_line(problem)}")
    return [
        Solution(problem, planned(problem, device, each, config), device)
        for each in registry.candidates(problem, device, solver)
        for config in _sampled(list(each.configs(problem, device)), more_configs, problem.key)
    ]


def _aliases(problem: Problem) -> dict[str, str]:
    """Outputs that may be computed in place, each with the input that it then overwrites."""
    inputs, aliases = problem.inputs, dict[str, str]()
    for (output, written), name in itertools.product(problem.outputs.items(), reversed(inputs)):
        free = output not in (*inputs, *aliases) and name not in aliases.values()
        if free and written.layout.matches(inputs[name].layout) and problem.may_alias(output, name):
            aliases[output] = name
    return aliases


def _verify_as(run: str, results: Mapping[str, Array], answers: Mapping[str, Answer]) -> None:
    try:
        samples.verify(results, answers)
    except VerificationError as error:
        raise VerificationError(f"{run}: {error}") from None


@dataclass(frozen=True)
class Rig:
    """Runs solutions on fenced copies of `inputs`."""

    handle: Handle
    inputs: Mapping[str, Array]
    offsets: Sequence[int] = (0,)
    guard_bytes: int = GUARD_BYTES

    def run(
        self,
        solution: Solution,
        turn: int = 0,
        stale: int = NAN_BYTE,
        aliases: Mapping[str, str] | None = None,
    ) -> dict[str, Array]:
        """The outputs of one call. They and the workspace start out full of the byte `stale`."""
        context, stream, guard = self.handle._context, self.handle.stream or 0, self.guard_bytes
        with (
            Staging(context, stream) as staging,
            redzones.launcher(solution._invoker(context), stream, guard, stale) as launch,
            context.driver.reordered(turn),
        ):
            operands = redzones.Buffers(
                staging, solution.problem, self.inputs, self.offsets, guard, stale, aliases
            )
            launch(operands, stream)
            return operands.collect()

    def verify(self, solution: Solution, answers: Mapping[str, Answer]) -> None:
        first, second = self.run(solution), self.run(solution, turn=1, stale=0x3C)
        samples.verify(first, answers)
        _verify_as("in a second run (on the emulator, with the threads reordered)", second, answers)
        for name in first:
            if count := np.count_nonzero(bits(first[name]) != bits(second[name])):
                raise VerificationError(
                    f"{name}: {count} elements differ between two runs; they are unwritten, or "
                    "depend on the order of threads or on what the workspace held"
                )
        if aliases := _aliases(solution.problem):
            _verify_as(f"in place ({aliases})", self.run(solution, 2, aliases=aliases), answers)


def check(
    problem: Problem,
    handle: Handle | None = None,
    *,
    solver: str | None = None,
    data: Mapping[str, Array] | None = None,
    offsets: Sequence[int] = (0,),
    more_configs: int = 0,
    guard_bytes: int = GUARD_BYTES,
) -> list[Solution]:
    """Raise VerificationError unless every applicable solver, or `solver`, keeps the contract.

    Each must give the reference's answer, in place too where the problem allows that, give the
    same bits twice (on the emulator, in two orders of the threads), write every output element, and
    write nothing else. Returns what was checked.

    `data` replaces seeded random inputs with NumPy arrays, by name. `offsets` moves the operands'
    pointers off their 16-byte boundaries, in elements, and repeats over the operands.
    `more_configs` are sampled besides each first guess. Under a memory sanitizer, which sees reads
    too but only outside an allocation, pass `guard_bytes=0`.
    """
    handle = handle or Handle()
    operands, values = problem.operator.inputs | problem.inputs, samples.sample(problem)
    for name, array in (data or {}).items():
        if name not in values:
            raise MiopyError(f"data: expected some of {', '.join(values)}, got {name!r}")
        values[name] = samples.laid_out(array, operands[name].layout)
    inputs = samples.inputs_from(problem, values, functools.partial(execute, handle=handle))
    rig = Rig(handle, inputs, offsets, guard_bytes)
    answers = samples.expected(problem, values, is_given=bool(data))

    solutions, failures = candidates(problem, handle.properties, solver, more_configs), []
    for solution in solutions:
        try:
            rig.verify(solution, answers)
        except MiopyError as error:
            failures.append(f"{solution.solver} {solution.config}: {error}")
    if failures:
        where = f"on {handle.properties.arch}, with pointers off by {tuple(offsets)} elements"
        raise VerificationError("\n".join([*failures, f"{where}:", command_line(problem)]))
    return solutions
