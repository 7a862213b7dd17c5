"""`miopy cache`: show the kernel caches, and clear the user's."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from miopy import settings
from miopy.cli.console import counted, print_table
from miopy.runtime import kernel_cache

_NAME = re.compile(r"\w+-[0-9a-f]{32}")
_ABANDONED_AFTER_S = 3600


def _within(path: Path, folder: Path) -> list[Path]:
    """The folders between the two, innermost first."""
    return list(path.parents[: path.parents.index(folder)])


def _is_kernel(path: Path, folder: Path) -> bool:
    """Whether miopy wrote this file. A variable may name any folder, so a name is no proof."""
    with suppress(OSError):
        linked = any(part.is_symlink() for part in (path, *_within(path, folder)))
        if _NAME.fullmatch(path.name) and path.is_file() and not linked:
            with path.open("rb") as file:
                return kernel_cache.MAGIC.startswith(
                    file.read(len(kernel_cache.MAGIC))
                )  # it may be cut short
    return False


def _kernels(folder: Path, pattern: str = "*/*/*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if _is_kernel(path, folder))


def _abandoned_drafts(folder: Path) -> Iterator[Path]:
    """What killed writers left. A recent draft may be a living one's."""
    for path in _kernels(folder, "*/*/.writing-*/*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                yield path


def _show(title: str, folder: Path) -> None:
    sizes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for path in _kernels(folder):
        sizes[path.parts[-3:-1]].append(path.stat().st_size)
    print(f"{title}: {folder.parent}, {counted(sum(map(len, sizes.values())), 'kernel')}")
    if sizes:
        rows = [(f"  {a}", v, f"{len(s):,}", f"{sum(s):,}") for (a, v), s in sizes.items()]
        print_table(rows, header=("  arch", "compiler", "kernels", "bytes"))


def _clear(folder: Path) -> None:
    kernels = _kernels(folder)
    for path in (*kernels, *_abandoned_drafts(folder)):
        path.unlink(missing_ok=True)
        with suppress(OSError):  # at the first folder that holds something else
            for parent in _within(path, folder):
                parent.rmdir()
    print(f"deleted {counted(len(kernels), 'kernel')} from {folder.parent}")


def show_or_clear(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete the user's kernels. Tuning records stay.")
    ] = False,
) -> None:
    """Show the kernel caches, or clear the user's."""
    folder = kernel_cache.user_folder()
    if clear:
        return _clear(folder)
    _show("user cache", folder)
    if system := settings.folder("MIOPY_SYSTEM_CACHE"):
        _show("system cache", system / folder.name)
    records = sum(1 for _ in settings.database_dir().glob("*/*@*.json"))
    print(f"tuning database: {settings.database_dir()}, {counted(records, 'record')}")
