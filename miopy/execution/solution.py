"""A solver and a config, chosen for a problem."""

import json
import reprlib
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from miopy import settings, stored
from miopy.errors import MiopyError, NoSolverError
from miopy.execution import cache, placement
from miopy.execution.call import Arrays, Binding, Call, sizes_of, without_none
from miopy.execution.choice import Choice, first_guess, planned, ranked
from miopy.plan import Config, Device
from miopy.problems import Problem
from miopy.runtime.context import Context
from miopy.runtime.handle import Handle
from miopy.runtime.invoker import Invoker
from miopy.solvers import registry
from miopy.tuning.database import Records


class _Saved(BaseModel, defer_build=True):
    version: Literal[1]
    problem: dict[str, Any]
    solver: str = Field(min_length=1)
    config: dict[str, int | str]
    time_us: float | None


class Solution:
    """One way to run `problem`. Get one from `find`, `solutions` or `Solution.from_json`.

    One that was made without a handle follows its arrays to their device.
    """

    def __init__(
        self, problem: Problem, choice: Choice, device: Device, handle: Handle | None = None
    ) -> None:
        self.problem = problem
        self.solver = choice.solver.name
        self.config = choice.config
        self.time_us = choice.time_us
        """The measured time of one call, or None if it was not measured."""
        self._choice = choice
        self._device = device
        self._handle = handle

    @property
    def workspace_bytes(self) -> int:
        return self._choice.plan.workspace_bytes

    def execute(self, **arrays: Any) -> Arrays:
        """Run on arrays named as the operands, and return the outputs by name.

        Outputs that are not given are allocated. `workspace=` lends `workspace_bytes` of memory.
        """
        calls = cache.calls(self, *arrays)
        for serves, call in calls:
            if serves(*arrays.values()):
                return call(arrays)  # type: ignore[no-any-return]
        if (given := without_none(arrays)) is not arrays:
            return self.execute(**given)
        return cache.remember(calls, [*arrays.values()], self._bind(arrays).__call__)(arrays)

    def to_json(self) -> str:
        saved = _Saved(
            version=1,
            problem=json.loads(self.problem.key),
            solver=self.solver,
            config=dict(self.config),
            time_us=self.time_us,
        )
        return saved.model_dump_json()

    @staticmethod
    def from_json(text: str | bytes, *, handle: Handle | None = None) -> "Solution":
        """Load what `to_json` wrote. Nothing is compiled or timed."""
        try:
            saved = _Saved.model_validate(stored.parse(text, "solution"))
        except ValidationError as error:
            first = error.errors()[0]
            got = "" if first["type"] == "missing" else f", got {reprlib.repr(first['input'])}"
            raise MiopyError(f"solution: {first['loc'][0]}: {first['msg']}{got}") from None
        problem = stored.problem_from_data(saved.problem)
        device = placement.or_default(handle).properties
        choice = _restore(problem, device, saved.solver, saved.config, saved.time_us)
        return Solution(problem, choice, device, handle)

    def __repr__(self) -> str:
        is_emulated = self.time_us is not None and self._device.backend == "cpu"
        time = f"{self.time_us}{' on the emulator' * is_emulated}"
        return (
            f"Solution(solver={self.solver!r}, config={self.config}, time_us={time}, "
            f"workspace_bytes={self.workspace_bytes})"
        )

    def _on(self, device: Device) -> Choice:
        if device == self._device:
            return self._choice
        return _restore(self.problem, device, self.solver, self.config)

    def _invoker(self, context: Context) -> Invoker:
        layouts = {name: tensor.layout for name, tensor in self.problem.operands.items()}
        return Invoker.of(context, self._on(context.device).plan, layouts)

    def _bind(self, arrays: Arrays) -> Call:
        problem = self.problem
        at = placement.place(problem, placement.views_of(arrays), self._handle)
        choice = self._on(at.handle.properties)
        choice.expect_sound(problem)
        binding = Binding(problem, choice.solver.name, choice.plan, arrays, at)
        return Call(binding, sizes_of(problem, choice.plan, at), arrays, lambda: problem)


def _restore(
    problem: Problem, device: Device, name: str, config: Config, time_us: float | None = None
) -> Choice:
    """A choice that was made on another device or by another release."""
    try:
        (solver,) = registry.candidates(problem, device, name)
    except NoSolverError:
        choice = next(ranked(problem, device))
        settings.warn(
            f"there is no solver {name!r} for this {problem.operator.op} on {device.arch}: "
            f"using {choice.solver.name}"
        )
        return choice
    if config in solver.configs(problem, device):
        choice = planned(problem, device, solver, config, time_us)
    else:
        choice = first_guess(problem, device, solver)
        settings.warn(f"{name} has no config {config} on {device.arch}: using {choice.config}")
    record = Records(problem, device).get(solver)
    is_wrong = record is not None and record.is_wrong and record.config == choice.config
    return choice._replace(is_wrong=is_wrong)
