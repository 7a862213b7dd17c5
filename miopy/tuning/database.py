"""The tuning database: a folder for each problem and device, and in it a JSON file a record."""

import functools
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from miopy import settings, stored
from miopy.errors import CompileError, MiopyError
from miopy.plan import Config, Device
from miopy.problems import Problem
from miopy.runtime import files
from miopy.runtime.source import digest, files_digest
from miopy.solvers import Solver

FORMAT_VERSION = 1


class Record(BaseModel, defer_build=True):
    """The best that one solver was measured to do on one problem and device."""

    version: Literal[1]
    problem: dict[str, Any]
    device: str
    solver: str
    source: str
    config: dict[str, int | str]
    time_us: float | None = Field(ge=0, allow_inf_nan=False)
    """None if `find` dropped the solver."""
    exhaustive: bool
    ran: bool = True
    """False if it was dropped for failing to compile or launch, and so for no wrong answer."""

    @property
    def is_wrong(self) -> bool:
        return self.time_us is None and self.ran


_unwritten: dict[Path, dict[str, Record]] = {}
"""By folder and solver. This process must heed what it found, whether or not that was stored."""


def read(path: Path) -> Record | None:
    """None for a record of a later format. Raises MiopyError for a damaged one."""
    try:
        data = stored.parse(files.read(path, stored.MAX_JSON_BYTES), "record")
        if isinstance(data.get("version"), int) and data["version"] > FORMAT_VERSION:
            return None
        return Record.model_validate(data)
    except (OSError, ValueError) as error:
        raise MiopyError(str(error).partition("\n")[0]) from None


def usable(path: Path) -> Record | None:
    try:
        return read(path)
    except MiopyError as error:
        settings.warn_once("storage", f"the tuning record {path} is ignored: {error}")
        return None


def tuning_key(problem: Problem) -> dict[str, Any]:
    """The problem without what does not bear on speed, and with its default layouts filled in."""
    operator = problem.operator
    scalars = [name for name, value in operator if isinstance(value, float)]
    left_out = {"version", "ignore_index", "output", "output_dtype", *operator.arguments, *scalars}
    parameters = {
        name: value
        for name, value in json.loads(operator.key).items()
        if name not in left_out and value is not None
    }
    sides = {"inputs": problem.inputs, "outputs": problem.outputs}
    return parameters | {
        side: {name: [list(t.shape), list(t.strides), t.dtype] for name, t in operands.items()}
        for side, operands in sides.items()
    }


class Records:
    """The records of one problem on one device."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self._problem = problem
        self._device = device
        self._key = tuning_key(problem)
        self._model = f"{device.name} ({device.arch}, {device.compute_units} compute units)"
        name = digest(json.dumps(self._key, sort_keys=True), self._model)
        self._folder = settings.database_dir() / name

    def _source(self, solver: Solver, config: Config) -> str:
        launches = solver.plan(self._problem, self._device, config).launches
        try:
            return digest(*(files_digest(launch.kernel) for launch in launches))
        except CompileError:
            return "unreadable"

    @functools.cached_property
    def _files(self) -> list[str]:
        try:
            return sorted(os.listdir(self._folder))  # noqa: PTH208 (only the names are wanted)
        except OSError:
            return []

    def _is_current(self, record: Record, solver: Solver) -> bool:
        if (record.problem, record.device, record.solver) != (self._key, self._model, solver.name):
            return False
        try:
            known = record.config in solver.configs(self._problem, self._device)
            return known and record.source == self._source(solver, record.config)
        except Exception:  # whoever goes on to plan with this solver reports it
            return False

    @property
    def unwritten(self) -> dict[str, Record]:
        """By solver, those that this process could not store."""
        return _unwritten.get(self._folder, {})

    def get(self, solver: Solver) -> Record | None:
        """The solver's record, unless its source or its space of configs has changed since."""
        names = (n for n in self._files if n.startswith(f"{solver.name}@") and n.endswith(".json"))
        on_disk = (usable(self._folder / name) for name in names)
        records = itertools.chain([self.unwritten.get(solver.name)], on_disk)
        return next((each for each in records if each and self._is_current(each, solver)), None)

    def put(
        self,
        solver: Solver,
        config: Config,
        time_us: float | None,
        exhaustive: bool,
        ran: bool = True,
    ) -> None:
        record = Record(
            version=1,
            problem=self._key,
            device=self._model,
            solver=solver.name,
            source=self._source(solver, config),
            config=dict(config),
            time_us=time_us,
            exhaustive=exhaustive,
            ran=ran,
        )
        # Named for the first guess's source: a new best replaces the old, a stale one stays.
        guess = next(iter(solver.configs(self._problem, self._device)))
        path = self._folder / f"{solver.name}@{self._source(solver, guess)}.json"
        with suppress(MiopyError):
            if read(path) is None:  # a later release's, which is kept
                path = path.with_suffix(f".{FORMAT_VERSION}.json")
        if files.store(path, record.model_dump_json(exclude_defaults=True).encode()):
            self.unwritten.pop(solver.name, None)
        else:
            _unwritten.setdefault(self._folder, {})[solver.name] = record
