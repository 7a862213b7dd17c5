"""Reading files within a limit, and writing them with no lock: each is renamed into place whole."""

import errno
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from miopy import settings


def read(path: Path, limit: int, *, may_be_pipe: bool = False) -> bytes:
    """The bytes of a file. Raises OSError if it has more than `limit`, or might never end."""
    status = path.stat()
    if not (may_be_pipe or stat.S_ISREG(status.st_mode)):
        raise OSError(errno.EINVAL, "expected a regular file")
    if status.st_size <= limit:
        with path.open("rb") as file:
            if len(content := file.read(status.st_size + 1)) > status.st_size:  # a pipe has no size
                content += file.read(limit + 1 - len(content))
            if len(content) <= limit:
                return content
    most = f"{limit >> 20} MiB" if limit >> 20 else f"{limit} bytes"
    raise OSError(errno.EFBIG, f"expected at most {most}")


def make_folder(folder: Path, mode: int) -> None:
    """Unlike `mkdir(parents=True)`, this gives `mode` to the parents that it makes too."""
    if not folder.is_dir():
        make_folder(folder.parent, mode)
        folder.mkdir(mode=mode, exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path`, or of a link there."""
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)


def store(path: Path, content: bytes) -> bool:
    """Write `content` to `path`. A failure warns once, since whatever is stored can be redone."""
    try:
        make_folder(path.parent, 0o700)
        with replacing(path) as draft:
            draft.write_bytes(content)
            draft.chmod(0o644)
    except OSError as error:
        settings.warn_once("storage", f"cannot write {path}, so it is not kept: {error}")
        return False
    return True
