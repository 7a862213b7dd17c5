"""`miopy info` and `miopy selftest`: what this machine has, and whether it works."""

import platform
from collections.abc import Iterator
from typing import Annotated

import typer

import miopy
from miopy.cli import shared_options
from miopy.cli.console import progress_bar
from miopy.errors import MiopyError
from miopy.problems.names import typed_names
from miopy.runtime import backends
from miopy.runtime.handle import Handle
from miopy.solvers import SOLVERS
from miopy.solvers.registry import load_plugins


def _describe(backend: str) -> Iterator[str]:
    """The compiler and the devices apart: `miopy compile` needs only the first."""
    missing = ""
    try:
        yield f"compiler: version {backends.compiler(backend).version}"
    except MiopyError as error:
        missing = str(error)
        yield f"unavailable: {missing}"
    try:
        for index, device in enumerate(backends.driver(backend).devices):
            yield (
                f"device {index}: {device.name} ({device.arch}), waves of {device.wave_size}, "
                f"{device.compute_units} compute units, "
                f"{device.shared_bytes // 1024} KiB of shared memory a block"
            )
    except MiopyError as error:
        if str(error) != missing:
            yield f"unavailable: {error}"


def info() -> None:
    """Show each backend's devices, or why it is unavailable."""
    print(f"miopy {miopy.__version__}, Python {platform.python_version()}, {platform.platform()}")
    for backend in backends.BACKENDS:
        print(f"\n{backend}{' (default)' if backend == backends.default() else ''}")
        for line in _describe(backend):
            print(f"  {line}")
    load_plugins()
    print(f"\noperators: {', '.join(typed_names())}")
    print(f"solvers: {', '.join(sorted(SOLVERS))}")


def selftest(
    backend: shared_options.Backend = None,
    device: shared_options.DeviceIndex = 0,
    full: Annotated[bool, typer.Option("--full", help="Run the Full tier, not Smoke.")] = False,
    filter: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERNS",
            help="Select cases by name, as --gtest_filter does: '*Softmax*:*NLL*-*BFP16*'.",
        ),
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="Print the cases' names, and run none.")
    ] = False,
) -> None:
    """Run the conformance suite on a device, and print a report."""
    from miopy import testing
    from miopy.testing.selection import selected

    handle = Handle(backend, device)
    if list_only:
        return print(*selected(handle, full, filter), sep="\n")
    with progress_bar("checking") as advance:
        report = testing.selftest(handle, full=full, filter=filter, progress=advance)
    print(report)
    if not report.passed:
        raise MiopyError("the self-test failed; please paste the report above into a bug report")
