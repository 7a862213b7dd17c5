"""The conformance suite without pytest, and its report."""

import platform
import textwrap
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

import miopy
from miopy.plan import Device
from miopy.runtime import backends
from miopy.runtime.handle import Handle
from miopy.testing.selection import selected

_PACKAGES = {"hip": ["hip-python"], "cuda": ["cuda-bindings"]}


@dataclass(frozen=True)
class Report:
    """What `selftest` found. Its `str` is fit to paste into a bug report."""

    device: Device
    versions: dict[str, str]
    cases: int
    solvers: dict[str, int]
    """How many solutions of each solver were checked, in the cases that passed."""
    failures: dict[str, str]
    """Each failed case's name and message."""
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        device, passed = self.device, self.cases - len(self.failures)
        lines = [
            ", ".join(f"{name} {version}" for name, version in self.versions.items()),
            f"{device.backend}: {device.name} ({device.arch}), wave size {device.wave_size}, "
            f"{device.compute_units} compute units",
            *(
                f"FAILED {name}\n{textwrap.indent(why, '  ')}"
                for name, why in self.failures.items()
            ),
            f"{passed} of {self.cases} cases passed in {self.seconds:.0f} s "
            f"({sum(self.solvers.values())} solutions of {len(self.solvers)} solvers)",
        ]
        return "\n".join(lines)


def _versions(backend: str) -> dict[str, str]:
    versions = {"miopy": miopy.__version__, "Python": platform.python_version()}
    for package in ("numpy", *_PACKAGES.get(backend, ())):
        for found in metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return versions | {"compiler": backends.compiler(backend).version, "on": platform.platform()}


def selftest(
    handle: Handle | None = None,
    *,
    full: bool = False,
    filter: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Check the built-in operators on a device, calling `progress(done, total)` after each case.

    `filter` selects cases by name, as `--gtest_filter` does.
    """
    handle = handle or Handle()
    every, start = selected(handle, full, filter), time.perf_counter()
    solvers, failures = Counter[str](), {}
    for done, (name, case) in enumerate(every.items(), 1):
        try:
            solvers.update(solution.solver for solution in case.check(handle))
        except Exception as error:  # one broken solver must not hide the others' results
            failures[name] = f"{type(error).__name__}: {error}"
        if progress:
            progress(done, len(every))
    seconds = time.perf_counter() - start
    return Report(
        handle.properties, _versions(handle.backend), len(every), solvers, failures, seconds
    )
