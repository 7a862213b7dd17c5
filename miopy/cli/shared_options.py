"""The arguments that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from miopy.cli import options
from miopy.cli.console import print_table
from miopy.problems.names import typed_names
from miopy.solvers.registry import load_plugins

PASSES_ARGS: dict[str, Any] = {
    "context_settings": {"ignore_unknown_options": True},
    "add_help_option": False,
}
"""Registers a command whose options depend on its operator, and reach it as `Args`."""

Args = Annotated[
    list[str] | None,
    typer.Argument(metavar="OP [ITS OPTIONS]", help="An operator.", show_default=False),
]
Help = Annotated[bool, typer.Option("--help", help="Show this, and after OP its options too.")]
Backend = Annotated[
    str | None,
    typer.Option(help="hip, cuda or cpu. Default: MIOPY_BACKEND, else the first with a device."),
]
DeviceIndex = Annotated[int, typer.Option(help="The backend's device.")]
SolverName = Annotated[str | None, typer.Option(help="Use this solver only.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Time again what the database holds.")]
WorkloadFile = Annotated[Path, typer.Argument(metavar="FILE", help="A workload file, or a log.")]


def show_help(context: typer.Context, title: str, rows: Iterable[tuple[str, str]]) -> NoReturn:
    print(f"{context.get_help()}\n\n{title}:")
    print_table((f"  {name}", text) for name, text in rows)
    raise typer.Exit


def show_problem_help(context: typer.Context, args: list[str] | None) -> NoReturn:
    if args:
        operator = options.operator_named(args[0])
        show_help(context, f"Options of {operator.op}", options.options_of(operator).help())
    load_plugins()
    summaries = {op: (cls.__doc__ or "").partition("\n")[0] for op, cls in typed_names().items()}
    show_help(context, "Operators", sorted(summaries.items()))
