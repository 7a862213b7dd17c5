"""A solver and a config, chosen for a problem."""

import json
import reprlib
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from miopy import settings, stored
from miopy.errors import MiopyError
from miopy.execution import placement
from miopy.execution.call import Arrays, Call, Calls
from miopy.plan import Config, Device, Plan
from miopy.problems import Problem
from miopy.runtime.context import Context
from miopy.runtime.handle import Handle
from miopy.runtime.invoker import Invoker
from miopy.solvers import Solver, registry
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
        self,
        problem: Problem,
        solver: Solver,
        config: Config,
        device: Device,
        handle: Handle | None = None,
        time_us: float | None = None,
    ) -> None:
        self.problem = problem
        self.solver = solver.name
        self.config: Config = dict(config)
        self.time_us = time_us
        """The measured time of one call, or None if it was not measured."""
        self._solver = solver
        self._device = device
        self._is_wrong = False
        """Whether the tuning database says that it gives wrong answers."""
        if not all(isinstance(value, int | str) for value in config.values()):
            raise MiopyError(f"expected a config of ints and strings, got {config}")
        self._plan = solver.plan(problem, device, config)
        if not isinstance(self._plan, Plan):
            raise MiopyError(f"expected a Plan from plan(), got {self._plan!r}")
        self._calls = Calls(
            lambda arrays: self._bind(arrays, placement.place(problem, arrays, handle))
        )

    @property
    def workspace_bytes(self) -> int:
        return self._plan.workspace_bytes

    def execute(self, **arrays: Any) -> Arrays:
        """Run on arrays named as the operands, and return the outputs by name.

        Outputs that are not given are allocated. `workspace=` lends `workspace_bytes` of memory.
        """
        return self._calls.run(arrays)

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
        return _restore(problem, saved.solver, saved.config, device, handle, saved.time_us)

    def __repr__(self) -> str:
        return (
            f"Solution(solver={self.solver!r}, config={self.config}, time_us={self.time_us}, "
            f"workspace_bytes={self.workspace_bytes})"
        )

    def _on(self, device: Device) -> "Solution":
        if device == self._device:
            return self
        return _restore(self.problem, self.solver, self.config, device)

    def _invoker(self, context: Context) -> Invoker:
        layouts = {name: tensor.layout for name, tensor in self.problem.operands.items()}
        return Invoker(context, self._on(context.device)._plan, layouts)

    def _expect_sound(self) -> None:
        if self._is_wrong:
            reason = "find dropped it for a wrong answer; once it is mended, run find again"
            raise registry.no_solver(self.problem, {self.solver: reason})

    def _bind(self, arrays: Arrays, at: placement.Placement) -> Call:
        here = self._on(at.handle.properties)
        here._expect_sound()
        return Call(self.problem, self.solver, here._invoker(at.handle._context), arrays, at)


def _restore(
    problem: Problem,
    name: str,
    config: Config,
    device: Device,
    handle: Handle | None = None,
    time_us: float | None = None,
) -> Solution:
    """A solution that was chosen on another device or by another release."""
    (solver,) = registry.candidates(problem, device, name)
    configs = list(solver.configs(problem, device))
    if config not in configs:
        settings.warn(f"{name} has no config {config} on {device.arch}: using {configs[0]}")
        config, time_us = configs[0], None
    solution = Solution(problem, solver, config, device, handle, time_us)
    record = Records(problem, device).get(solver)
    solution._is_wrong = bool(record and record.is_wrong and record.config == config)
    return solution
