"""`miopy compile`: fill a kernel cache for a workload, with no GPU."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from miopy import settings
from miopy.bench.cases import published
from miopy.cli import compile_pool, workload
from miopy.cli.compile_pool import Variant
from miopy.cli.console import complain, counted, print_table, progress_bar
from miopy.errors import CompileError, MiopyError
from miopy.execution.choice import planned
from miopy.plan import Config, Device, Launch, Plan
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.problems.problem import SAVED
from miopy.runtime import backends, code_object, files, kernel_cache
from miopy.runtime.launchable import expect_launchable
from miopy.runtime.program import buffers_of, steps_of
from miopy.runtime.source import assemble
from miopy.solvers import registry
from miopy.tuning import database, keys

_Tuned = dict[tuple[str, str], list[Config]]
_SHOWN = -24
"""Where a kernel's name is cut short, in the table and in a dump."""


@dataclass
class _Wanted:
    """A kernel of the workload."""

    solver: str
    variant: Variant
    launches: list[Launch] = field(default_factory=list)


def variants(plan: Plan, device: Device) -> Iterator[tuple[Variant, Launch | None]]:
    """All that a device needs to run a plan, whatever the pointers, each with what it is for."""
    for source in backends.compiler(device.backend).support:  # the first device's serves all
        yield Variant(source, backends.driver(device.backend).devices[0], aligned=True), None
    for launch in plan.launches:
        for aligned in (True, False):
            yield Variant(assemble(launch.kernel, device, aligned), device, aligned), launch


def _tuned_configs() -> _Tuned:
    """The database's configs by tuning key and solver, on whichever device they were found."""
    tuned: _Tuned = {}
    for path in sorted(settings.database_dir().glob("*/*.json")):
        if record := database.usable(path):
            key = keys.text_of(record.problem)
            tuned.setdefault((key, record.solver), []).append(record.config)
    return tuned


def _plans(
    problem: Problem, device: Device, tuned: _Tuned, exhaustive: bool, only: str | None
) -> Iterator[tuple[str, Plan]]:
    """Each solver's first guess and tuned configs: whatever `execute` or `find` may launch."""
    if SAVED in problem.inputs:  # only the forward can make that
        yield from _plans(problem.operator, device, tuned, exhaustive, only)
    if only and registry.named(only) not in registry.survey(problem, device).applicable:
        return
    texts = list(map(keys.text_of, keys.keys_of(problem)))
    solvers, failures = registry.candidates(problem, device, only), {}
    for solver in solvers:
        stored = [config for text in texts for config in tuned.get((text, solver.name), [])]
        plans = []
        try:
            for index, config in enumerate(solver.configs(problem, device)):
                if not index or exhaustive or config in stored:
                    plans.append(planned(problem, device, solver, config).plan)
        except Exception as error:
            failures[solver.name] = registry.failure(solver, error)
        for plan in plans:
            buffers_of(steps_of(plan), problem.operands)
            yield solver.name, plan
    if len(failures) == len(solvers):
        raise registry.no_solver(problem, failures)


def _dump(folder: Path, path: Path, wanted: _Wanted, texts: Mapping[str, str]) -> None:
    name = path.name[:_SHOWN] + ("" if wanted.variant.aligned else "-unaligned")
    files.make_folder(folder := folder / wanted.variant.device.arch / wanted.solver, 0o777)
    for suffix, text in texts.items():
        with files.replacing(folder / f"{name}{suffix}") as draft:
            draft.write_text(text, "utf-8", "backslashreplace")


def _store(pending: Mapping[Path, _Wanted], jobs: int, dump: Path | None) -> int:
    """Compile each kernel into its file. Returns how many did not compile."""
    failures = 0
    results = compile_pool.built([each.variant for each in pending.values()], jobs, bool(dump))
    with progress_bar("compiling") as advance, closing(results):
        for done, (path, (code, texts)) in enumerate(zip(pending, results, strict=True), 1):
            if dump and pending[path].launches:
                _dump(dump, path, pending[path], texts)
            if isinstance(code, CompileError):
                complain(code)
                failures += 1
            elif not kernel_cache.write(path, code):
                raise MiopyError(f"compiling stopped, since {path.parent} cannot be written")
            advance(done, len(pending))
    return failures


def _count_unlaunchable(kernels: Mapping[Path, _Wanted]) -> int:
    complaints = []
    for path, wanted in kernels.items():
        device = wanted.variant.device
        try:
            if wanted.launches and (code := kernel_cache.read(path)):
                expect_launchable(wanted.launches, code, device)
        except MiopyError as error:
            complaints.append(f"{wanted.solver} cannot launch on {device.arch}: {error}")
    for complaint in (distinct := dict.fromkeys(complaints)):
        complain(complaint)
    return len(distinct)


def _print_resources(kernels: Mapping[Path, _Wanted]) -> None:
    rows = []
    for path, wanted in kernels.items():
        solver, variant = wanted.solver, wanted.variant
        if variant.device.backend == "hip" and (code := kernel_cache.read(path)):
            used = code_object.resources(code)
            aligned = "yes" if variant.aligned else "no"
            what = variant.device.arch, solver, path.name[:_SHOWN], aligned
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
    solver: Annotated[
        str | None, typer.Option(help="Compile this solver only, for the problems that it serves.")
    ] = None,
    dump: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write each kernel's source, options and assembly."),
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
    if solver:
        registry.named(solver)
    tuned, failures = _tuned_configs(), 0
    kernels: dict[Path, _Wanted] = {}
    for problem in _problems(file):
        try:
            for device in devices:
                for name, plan in _plans(problem, device, tuned, exhaustive, solver):
                    for variant, launch in variants(plan, device):
                        path = kernel_cache.path_of(variant.source, variant.device, folder)
                        wanted = kernels.setdefault(path, _Wanted(name, variant))
                        wanted.launches += filter(None, [launch])
        except MiopyError as error:
            complain(f"{command_line(problem)}: {error}")
            failures += 1
    if solver and not (kernels or failures):
        raise MiopyError(f"{solver} serves none of these problems; `miopy find` says why")

    missing = [path for path in kernels if not kernel_cache.read(path)]
    for parent in {path.parent for path in missing} if output else ():
        files.make_folder(parent, 0o755)  # a folder to deploy is for other users too
    pending = kernels if dump else {path: kernels[path] for path in missing}
    broken = _store(pending, jobs or len(os.sched_getaffinity(0)), dump)
    failures += broken + _count_unlaunchable(kernels)
    _print_resources(kernels)
    compiled, kept = len(pending) - broken, len(kernels) - len(pending)
    print(f"compiled {counted(compiled, 'kernel')} into {folder.parent}; {kept:,} already there")
    if dump:
        print(f"their sources, options and assembly are in {dump}")
    if failures:
        raise MiopyError(f"the cache is incomplete, after {counted(failures, 'failure')}")
