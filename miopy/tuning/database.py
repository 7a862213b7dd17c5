"""The tuning database: a folder for each problem and device, and in it a JSON file a record."""

import functools
import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from miopy import settings, stored, symbolic
from miopy.errors import CompileError, MiopyError
from miopy.plan import Config, Device
from miopy.problems import Problem
from miopy.runtime import files
from miopy.runtime.source import digest, files_digest
from miopy.solvers import Solver
from miopy.tuning import keys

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
    guess_us: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The time of the solver's first guess in the same search."""
    exhaustive: bool
    ran: bool = True
    """False if it was dropped for failing to compile or launch, and so for no wrong answer."""

    @property
    def is_wrong(self) -> bool:
        return self.time_us is None and self.ran


_unwritten: dict[str, dict[str, dict[str, Record]]] = {}
"""By database, folder and solver. A process must heed what it found, stored or not."""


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


class Records:
    """The records of one problem on one device."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self._problem = problem
        self._device = device
        self._keys = keys.keys_of(problem)
        self._model = f"{device.name} ({device.arch}, {device.compute_units} compute units)"
        self._root = settings.database_dir()
        self._folder = keys.folder_name(self._keys[0], self._model)
        """Where new records go."""

    def _source(self, solver: Solver, config: Config) -> str:
        launches = solver.plan(self._problem, self._device, config).launches
        try:
            return digest(*(files_digest(launch.kernel) for launch in launches))
        except CompileError:
            return "unreadable"

    @functools.cached_property
    def _paths(self) -> list[Path]:
        """Those under the key that is stored today first, and among those the newest."""
        paths = []
        for folder in keys.existing_folders(str(self._root), self._keys, self._model, _unwritten):
            for path in (self._root / folder).glob("*@*.json"):
                with suppress(OSError):
                    paths.append((folder == self._folder, path.lstat().st_mtime_ns, path))
        return [path for *_, path in sorted(paths, reverse=True)]

    def _is_usable(self, record: Record, solver: Solver) -> bool:
        """Whether it is of this problem, and the solver still has its config."""
        if (record.device, record.solver) != (self._model, solver.name):
            return False
        is_ours = keys.text_of(record.problem) in map(keys.text_of, self._keys)
        return is_ours and record.config in solver.configs(self._problem, self._device)

    def is_current(self, record: Record, solver: Solver) -> bool:
        """Whether the kernels that it measured are the solver's still."""
        return record.source == self._source(solver, record.config)

    @property
    def unwritten(self) -> dict[str, Record]:
        """By solver, those that this process could not store."""
        return _unwritten.get(str(self._root), {}).get(self._folder, {})

    def get(self, solver: Solver) -> Record | None:
        """The solver's newest record of its present source, or else its newest time of any source.

        An edit seldom changes which config is best. It may well mend a solver that was dropped.
        """
        paths = (path for path in self._paths if path.name.startswith(f"{solver.name}@"))
        stored = filter(None, [self.unwritten.get(solver.name), *map(usable, paths)])
        try:
            records = [record for record in stored if self._is_usable(record, solver)]
            current = (record for record in records if self.is_current(record, solver))
            timed = (record for record in records if record.time_us is not None)
            return next(itertools.chain(current, timed), None)
        except Exception:  # whoever goes on to plan with this solver reports it
            if symbolic.is_recording():
                raise
            return None

    def put(
        self,
        solver: Solver,
        config: Config,
        time_us: float | None,
        exhaustive: bool,
        ran: bool = True,
        guess_us: float | None = None,
    ) -> None:
        record = Record(
            version=1,
            problem=json.loads(keys.text_of(self._keys[0])),
            device=self._model,
            solver=solver.name,
            source=self._source(solver, config),
            config=dict(config),
            time_us=time_us,
            guess_us=guess_us,
            exhaustive=exhaustive,
            ran=ran,
        )
        # Named for the first guess's source: a new best replaces the old, a stale one stays.
        guess = next(iter(solver.configs(self._problem, self._device)))
        path = self._root / self._folder / f"{solver.name}@{self._source(solver, guess)}.json"
        with suppress(MiopyError):
            if read(path) is None:  # a later release's, which is kept
                path = path.with_suffix(f".{FORMAT_VERSION}.json")
        if files.store(path, record.model_dump_json(exclude_defaults=True).encode()):
            self.unwritten.pop(solver.name, None)
        else:
            held = _unwritten.setdefault(str(self._root), {})
            held.setdefault(self._folder, {})[solver.name] = record
