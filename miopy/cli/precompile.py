"""`miopy compile`: fill a kernel cache for a workload, with no GPU."""

import multiprocessing
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from miopy import settings
from miopy.bench.cases import published
from miopy.cli import workload
from miopy.cli.console import complain, counted, print_table, progress_bar
from miopy.errors import CompileError, MiopyError
from miopy.plan import Config, Device, Plan
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.problems.problem import SAVED
from miopy.runtime import backends, code_object, files, kernel_cache
from miopy.runtime.source import Source, assemble
from miopy.solvers import registry
from miopy.tuning import database, keys

_Tuned = dict[tuple[str, str], list[Config]]


class Variant(NamedTuple):
    """One file of a kernel cache."""

    source: Source
    device: Device
    aligned: bool


def variants(plan: Plan, device: Device) -> Iterator[Variant]:
    """All that a device needs to run a plan, whatever the pointers."""
    for source in backends.compiler(device.backend).support:  # the first device's serves all
        yield Variant(source, backends.driver(device.backend).devices[0], aligned=True)
    for launch in plan.launches:
        for aligned in (True, False):
            yield Variant(assemble(launch.kernel, device, aligned), device, aligned)


def _tuned_configs() -> _Tuned:
    """The database's configs by tuning key and solver, on whichever device they were found."""
    tuned: _Tuned = {}
    for path in sorted(settings.database_dir().glob("*/*.json")):
        if record := database.usable(path):
            key = keys.text_of(record.problem)
            tuned.setdefault((key, record.solver), []).append(record.config)
    return tuned


def _plans(
    problem: Problem, device: Device, tuned: _Tuned, exhaustive: bool
) -> Iterator[tuple[str, Plan]]:
    """Each solver's first guess and tuned configs: whatever `execute` or `find` may launch."""
    if SAVED in problem.inputs:  # only the forward can make that
        yield from _plans(problem.operator, device, tuned, exhaustive)
    texts = list(map(keys.text_of, keys.keys_of(problem)))
    solvers, failures = registry.candidates(problem, device), {}
    for solver in solvers:
        stored = [config for text in texts for config in tuned.get((text, solver.name), [])]
        try:
            for index, config in enumerate(solver.configs(problem, device)):
                if not index or exhaustive or config in stored:
                    yield solver.name, solver.plan(problem, device, config)
        except Exception as error:
            failures[solver.name] = registry.failure(solver, error)
    if len(failures) == len(solvers):
        raise registry.no_solver(problem, failures)


def _build(variant: Variant) -> bytes | CompileError:
    try:
        return kernel_cache.compile_now(variant.source, variant.device)
    except CompileError as error:
        return error


def _built(pending: list[Variant], jobs: int) -> Generator[bytes | CompileError, None, None]:
    if min(jobs, len(pending)) < 2:
        yield from map(_build, pending)
        return
    # Not threads, since hiprtc may take a lock for a whole compile; and not forks, since this
    # process has loaded the compilers.
    pool = ProcessPoolExecutor(min(jobs, len(pending)), multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(_build, pending)
    except BrokenProcessPool:
        raise CompileError("a compiler crashed or was killed; try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _store(pending: Mapping[Path, Variant], jobs: int) -> int:
    """Compile each variant into its file. Returns how many did not compile."""
    failures = 0
    with progress_bar("compiling") as advance, closing(_built([*pending.values()], jobs)) as built:
        for done, (path, code) in enumerate(zip(pending, built, strict=True), 1):
            if isinstance(code, CompileError):
                complain(code)
                failures += 1
            elif not kernel_cache.write(path, code):
                raise MiopyError(f"compiling stopped, since {path.parent} cannot be written")
            advance(done, len(pending))
    return failures


def _print_resources(kernels: Mapping[Path, tuple[str, Variant]]) -> None:
    rows = []
    for path, (solver, variant) in kernels.items():
        if variant.device.backend == "hip" and (code := kernel_cache.read(path)):
            used = code_object.resources(code)
            what = variant.device.arch, solver, path.name[:-24], "yes" if variant.aligned else "no"
            registers = used.vector_registers, used.scalar_registers, used.spills
            memory = used.scratch_bytes, used.shared_bytes
            rows.append((*what, *registers, *memory, used.wave_size, used.occupancy))
    if rows:
        figures = "vgprs", "sgprs", "spills", "scratch", "shared", "wave", "occupancy"
        print_table(rows, header=("arch", "solver", "kernel", "aligned", *figures))


def _problems(file: Path | None) -> Iterable[Problem]:
    if file is None:
        problems = [case.problem for case in published()]
        summary = counted(len(problems), "published case")
    else:
        problems, summary = workload.read(file)
    print(summary, flush=True)
    return problems


def compile(
    arch: Annotated[
        list[str], typer.Option(help="Such as gfx942, sm_90, or the emulator's wave32. Repeatable.")
    ],
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="A workload file. Default: the published cases."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="A folder for MIOPY_SYSTEM_CACHE to name. Default: the user's cache.",
        ),
    ] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Compile each solver's whole space of configs.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Default: one for each core.")
    ] = None,
) -> None:
    """Compile a workload's kernels ahead of time. It needs no GPU."""
    devices = [backends.target(name) for name in arch]
    folder = output / kernel_cache.user_folder().name if output else kernel_cache.user_folder()
    tuned, failures = _tuned_configs(), 0
    kernels: dict[Path, tuple[str, Variant]] = {}
    for problem in _problems(file):
        try:
            for device in devices:
                for solver, plan in _plans(problem, device, tuned, exhaustive):
                    for variant in variants(plan, device):
                        path = kernel_cache.path_of(variant.source, variant.device, folder)
                        kernels.setdefault(path, (solver, variant))
        except MiopyError as error:
            complain(f"{command_line(problem)}: {error}")
            failures += 1

    pending = {
        path: variant for path, (_, variant) in kernels.items() if not kernel_cache.read(path)
    }
    for parent in {path.parent for path in pending} if output else ():
        files.make_folder(parent, 0o755)  # a folder to deploy is for other users too
    broken = _store(pending, jobs or len(os.sched_getaffinity(0)))
    compiled, failures = len(pending) - broken, failures + broken
    _print_resources(kernels)
    kept = len(kernels) - len(pending)
    print(f"compiled {counted(compiled, 'kernel')} into {folder.parent}; {kept:,} already there")
    if failures:
        raise MiopyError(f"the cache is incomplete, after {counted(failures, 'failure')}")
