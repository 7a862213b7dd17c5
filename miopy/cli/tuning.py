"""`miopy find` and `miopy tune`: measure solvers, and keep the results in the database."""

import math
import statistics
from collections.abc import Iterable
from typing import Annotated

import typer

from miopy import settings
from miopy.cli import options, precompile, shared_options, workload
from miopy.cli.console import complain, config_text, counted, device_text, print_table, unit_of_time
from miopy.errors import MiopyError
from miopy.execution.solution import Solution
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.runtime import kernel_cache
from miopy.runtime.handle import Handle
from miopy.solvers import registry
from miopy.tuning.database import Records
from miopy.tuning.find import Search, searched


def _expect_stored(problem: Problem, handle: Handle) -> None:
    if Records(problem, handle.properties).unwritten:
        raise MiopyError(f"the results could not be stored in {settings.database_dir()}")


def _print_times(solutions: Iterable[Solution], unit: str) -> None:
    rows = []
    for rank, each in enumerate(solutions, 1):
        time = "dropped" if each.time_us is None else f"{each.time_us:,.2f}"
        rows.append(
            (rank, each.solver, time, f"{each.workspace_bytes:,}", config_text(each.config))
        )
    print_table(rows, header=("rank", "solver", f"time ({unit})", "workspace", "config"))


def _print_every_config(search: Search, unit: str) -> None:
    if search.pending:
        print("\nevery config:")
        _print_times(sorted(search.pending, key=lambda each: each.time_us or math.inf), unit)
    if stored := search.best.keys() - {each.solver for each in search.pending}:
        print(f"\nfrom the database: {', '.join(sorted(stored))}; --refresh times every config")


def _first_guess_us(search: Search) -> float | None:
    """The time of what `execute` takes with no tuning, if that was measured."""
    solver = registry.candidates(search.problem, search.device)[0]
    record = Records(search.problem, search.device).get(solver)
    return record.guess_us if record else None


def find(
    context: typer.Context,
    args: shared_options.Args = None,
    backend: shared_options.Backend = None,
    device: shared_options.DeviceIndex = 0,
    solver: shared_options.SolverName = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Time and list each solver's every config.")
    ] = False,
    workspace_limit: Annotated[
        int | None, typer.Option(min=0, metavar="BYTES", help="Leave out what needs more.")
    ] = None,
    refresh: shared_options.Refresh = False,
    help: shared_options.Help = False,
) -> None:
    """Rank a problem's solvers, and say why others declined."""
    if help:
        shared_options.show_problem_help(context, args)
    problem = options.parse(args or ())
    handle = Handle(backend, device)
    search = searched(problem, handle, solver, exhaustive, workspace_limit, refresh)
    print(f"{command_line(problem)}\non {device_text(handle)}\n")
    _print_times(search.ranking(), unit_of_time(handle))
    if exhaustive:
        _print_every_config(search, unit_of_time(handle))

    applicable, reasons, _ = registry.survey(problem, handle.properties)
    tried = registry.candidates(problem, handle.properties, solver)
    for each in applicable:
        if each not in tried:
            reasons[each.name] = f"only {tried[0].name} was asked for"
        elif each.name not in search.best:
            reasons[each.name] = "it failed, as the warning says"
            if workspace_limit is not None:
                reasons[each.name] = "it is over the workspace limit, unless a warning names it"
    if reasons:
        print()
        print_table(reasons.items(), header=("declined", "why"))
    _expect_stored(problem, handle)


def tune(
    file: shared_options.WorkloadFile,
    backend: shared_options.Backend = None,
    device: shared_options.DeviceIndex = 0,
    exhaustive: Annotated[
        bool, typer.Option(help="Search each solver's whole space, or time first guesses only.")
    ] = True,
    refresh: shared_options.Refresh = False,
) -> None:
    """Tune every problem of a workload on this device."""
    problems, summary = workload.read(file)
    handle = Handle(backend, device)
    print(f"{summary}\non {device_text(handle)}\n")
    failures, gains, unit = 0, [], unit_of_time(handle)
    for number, problem in enumerate(problems, 1):
        print(f"[{number}/{len(problems)}] {command_line(problem)}", flush=True)
        try:
            search = searched(problem, handle, None, exhaustive, None, refresh)
            best = search.ranking()[0]
            _expect_stored(problem, handle)
            # Timing needs the aligned variant only, and a stored result needs neither.
            for variant, _ in precompile.variants(best._choice.plan, handle.properties):
                kernel_cache.compiled(variant.source, variant.device)
        except (MiopyError, MemoryError) as error:
            complain(error)
            failures += 1
            continue
        print(f"    {best.time_us:,.2f} {unit}  {best.solver} {config_text(best.config)}")
        if best.time_us and (guess_us := _first_guess_us(search)):
            gains.append(guess_us / best.time_us)
            print(f"    {gains[-1]:.2f}x as fast as the first guess, at {guess_us:,.2f} {unit}")
        else:
            print("    the first guess has no time to compare it with")
    print(f"\ntuned {counted(len(problems) - failures, 'problem')} in {settings.database_dir()}")
    if gains:
        mean, most = statistics.geometric_mean(gains), max(gains)
        where = " on the emulator" if handle.backend == "cpu" else ""
        print(f"gained{where} {mean:.2f}x by geometric mean, and {most:.2f}x at most")
    if failures:
        raise MiopyError(f"{counted(failures, 'problem')} could not be tuned")
