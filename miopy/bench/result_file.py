"""Keeping a run on disk while it grows."""

import shutil
import tempfile
from pathlib import Path
from typing import Self

from miopy import settings
from miopy.bench import results
from miopy.bench.results import Run
from miopy.errors import MiopyError


class ResultFile:
    """For a `with` block. The file is whole JSON after each `save`, and after a failed one.

    Earlier results stay until the block ends well, with something timed. Any other file is refused.
    """

    def __init__(self, path: Path) -> None:
        self._path = self._draft = path.resolve()
        self._is_timed = False
        self._cases = 0
        self._cases_end = 0
        self._tail = b""
        try:
            if path.exists() and path.stat().st_size:
                self._draft = self._beside_earlier_results(path)
            self._file = self._draft.open("wb", buffering=0)
        except OSError as error:
            raise MiopyError(f"cannot write {path}: {error.strerror}") from None

    def _beside_earlier_results(self, path: Path) -> Path:
        try:
            results.load([path])
        except MiopyError:
            raise MiopyError(
                f"--json: expected a new file or earlier results, and {path} is neither; "
                "a workload goes before --json FILE"
            ) from None
        with tempfile.NamedTemporaryFile(
            prefix=f"{self._path.stem}.",
            suffix=".partial.json",
            dir=self._path.parent,
            delete=False,
        ) as draft:
            shutil.copymode(self._path, draft.name)
        return Path(draft.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        self._file.close()
        if self._draft == self._path:
            return
        if not self._is_timed:
            self._draft.unlink()
        elif failure:
            settings.warn(f"{self._path} is as it was, and this run's results are in {self._draft}")
        else:
            self._draft.replace(self._path)

    def save(self, run: Run) -> None:
        """Writes the cases that are new, and then all that is no case."""
        added = b"" if self._cases_end else b'{"version": %d, "cases": [' % run.version
        new = run.cases[self._cases :]
        for index, case in enumerate(new, self._cases):
            added += b",\n" if index else b"\n"
            added += case.model_dump_json(exclude_defaults=True).encode()
        rest = run.model_dump_json(exclude={"version", "cases"}, exclude_defaults=True, indent=1)
        tail = b"\n]," + rest.encode().removeprefix(b"{")
        try:
            self._end_with(added + tail)
        except BaseException as error:
            self._end_with(self._tail)  # this fits where it stood
            if isinstance(error, OSError):
                raise MiopyError(f"cannot write {self._draft}: {error.strerror}") from None
            raise
        self._cases, self._cases_end = len(run.cases), self._cases_end + len(added)
        self._tail = tail
        self._is_timed = self._is_timed or run.model_copy(update={"cases": new}).is_timed

    def _end_with(self, content: bytes) -> None:
        self._file.seek(self._cases_end)
        while content:
            content = content[self._file.write(content) :]
        self._file.truncate()
