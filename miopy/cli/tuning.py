"""`miopy find` and `miopy tune`: measure solvers, and keep the results in the database."""

from typing import Annotated

import typer

from miopy import settings
from miopy.cli import options, precompile, shared_options, workload
from miopy.cli.console import complain, config_text, counted, device_text, print_table
from miopy.errors import MiopyError
from miopy.problems import Problem
from miopy.problems.command import command_line
from miopy.runtime import kernel_cache
from miopy.runtime.handle import Handle
from miopy.solvers import registry
from miopy.tuning.database import Records
from miopy.tuning.find import find as find_solutions


def _expect_stored(problem: Problem, handle: Handle) -> None:
    if Records(problem, handle.properties).unwritten:
        raise MiopyError(f"the results could not be stored in {settings.database_dir()}")


def find(
    context: typer.Context,
    args: shared_options.Args = None,
    backend: shared_options.Backend = None,
    device: shared_options.DeviceIndex = 0,
    solver: shared_options.SolverName = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Search each solver's whole space of configs.")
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
    ranking = find_solutions(
        problem,
        handle=handle,
        solver=solver,
        exhaustive=exhaustive,
        workspace_limit=workspace_limit,
        refresh=refresh,
    )
    print(f"{command_line(problem)}\non {device_text(handle)}\n")
    print_table(
        (
            (rank, s.solver, f"{s.time_us:,.2f}", f"{s.workspace_bytes:,}", config_text(s.config))
            for rank, s in enumerate(ranking, 1)
        ),
        header=("rank", "solver", "time (us)", "workspace", "config"),
    )

    applicable, reasons, _ = registry.survey(problem, handle.properties)
    tried = registry.candidates(problem, handle.properties, solver)
    for each in applicable:
        if each not in tried:
            reasons[each.name] = f"only {tried[0].name} was asked for"
        elif each.name not in {solution.solver for solution in ranking}:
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
    failures = 0
    for number, problem in enumerate(problems, 1):
        print(f"[{number}/{len(problems)}] {command_line(problem)}", flush=True)
        try:
            best = find_solutions(problem, handle=handle, exhaustive=exhaustive, refresh=refresh)[0]
            _expect_stored(problem, handle)
            # Timing needs the aligned variant only, and a stored result needs neither.
            for variant in precompile.variants(best._choice.plan, handle.properties):
                kernel_cache.compiled(variant.source, variant.device)
        except (MiopyError, MemoryError) as error:
            complain(error)
            failures += 1
        else:
            print(f"    {best.time_us:,.2f} us  {best.solver} {config_text(best.config)}")
    print(f"\ntuned {counted(len(problems) - failures, 'problem')} in {settings.database_dir()}")
    if failures:
        raise MiopyError(f"{counted(failures, 'problem')} could not be tuned")
