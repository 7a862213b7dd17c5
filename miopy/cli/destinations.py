"""What a command checks before it writes over a user's file."""

import os
from collections.abc import Iterable
from pathlib import Path

from miopy.errors import MiopyError


def expect_replaceable(option: str, path: Path, others: Iterable[tuple[str, Path]]) -> None:
    """`others` are the command's other files, each after what it is."""
    for what, other in others:
        is_linked = path.exists() and other.exists() and path.samefile(other)
        if is_linked or path.resolve() == other.resolve():
            raise MiopyError(f"{option}: expected a file other than {what}, got {path}")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise MiopyError(f"{option}: {path} is read-only, or no regular file")
