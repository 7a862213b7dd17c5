"""Counting the calls that were served, and those that fell back to PyTorch."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from miopy import settings
from miopy.arrays.torch_private import constant_in_graphs
from miopy.errors import MiopyError


@dataclass(eq=False)
class CallReport:
    """A backward goes by its operator's name and "_backward"."""

    served: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By operator and reason."""

    def __str__(self) -> str:
        rows = [(name, count, "miopy") for name, count in self.served.items()]
        rows += [(name, n, f"PyTorch, for {why}") for (name, why), n in self.fallbacks.items()]
        rows.sort()
        lines = [("operator", "calls", "ran on"), *rows]
        width = max(len(name) for name, _, _ in lines)
        return "\n".join(f"{name:{width}}  {calls:>7}  {where}" for name, calls, where in lines)


open_reports: list[CallReport] = []
_lock = threading.Lock()


@contextmanager
def report() -> Iterator[CallReport]:
    """Count the calls of every thread, autograd's too, until the block ends."""
    with _lock:
        open_reports.append(opened := CallReport())
    try:
        yield opened
    finally:
        with _lock:
            open_reports.remove(opened)


def count_served(name: str) -> None:
    with _lock:
        for each in open_reports:
            each.served[name] += 1


def count_fallback(name: str, reason: str) -> None:
    with _lock:
        for each in open_reports:
            each.fallbacks[name, reason] += 1


@constant_in_graphs
def admit_fallback(name: str, reason: str, is_asked_for: bool = False) -> bool:
    """Log and count a fallback, unless MIOPY_STRICT forbids it."""
    if not is_asked_for and settings.is_strict():
        raise MiopyError(f"{name}: MIOPY_STRICT=1 forbids falling back to PyTorch for {reason}")
    settings.configure_logging()
    settings.logger.info("%s: falling back to PyTorch for %s", name, reason)
    count_fallback(name, reason)
    return True
