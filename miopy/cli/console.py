"""What the commands print. Whatever they are given stays text, and is never markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from miopy.plan import Config
from miopy.runtime.handle import Handle


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def config_text(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())


def device_text(handle: Handle) -> str:
    device = handle.properties
    return f"{handle.backend}, device {handle.device}: {device.name} ({device.arch})"


def unit_of_time(handle: Handle) -> str:
    """So that nobody takes the emulator's times for a GPU's."""
    return "emulator us" if handle.backend == "cpu" else "us"


def complain(message: object, kind: str = "error") -> None:
    print(f"miopy: {kind}: {message}", file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Columns that fold to fit a terminal. In a pipe or a file, a row is always one line."""
    table = Table(box=None, pad_edge=False, show_header=bool(header))
    rows = list(rows)
    for title in header or [""] * len(rows[0]):
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, if that is a terminal. Tell it how many are done, of how many."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
