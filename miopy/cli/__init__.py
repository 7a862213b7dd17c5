"""The command line."""

import functools
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from typer.core import TyperCommand

import miopy
from miopy import settings
from miopy.cli import bench, caches, machine, precompile, run, shared_options, tuning
from miopy.cli.argv import expect_values, explain
from miopy.cli.console import complain
from miopy.errors import MiopyError


class _StrictCommand(TyperCommand):
    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        options = (each for each in self.params if not getattr(each, "is_flag", True))
        expect_values(args, {flag for option in options for flag in option.opts})
        return super().parse_args(context, args)

    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt as interrupt:  # typer ends with no word of it
            for note in getattr(interrupt, "__notes__", ()):
                complain(note, "interrupted")
            raise


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)
_command = functools.partial(app.command, cls=_StrictCommand)
_command(**shared_options.PASSES_ARGS)(run.run)
_command(**shared_options.PASSES_ARGS)(tuning.find)
_command()(bench.bench)
_command()(tuning.tune)
_command()(precompile.compile)
_command("cache")(caches.show_or_clear)
_command(**shared_options.PASSES_ARGS)(run.driver)
_command()(machine.info)
_command()(machine.selftest)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"miopy {miopy.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run, tune and compile miopy's operators."""
    settings.configure_logging()


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, and exit. What a user can put right is one message, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path need not be text in any encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(message, "warning")
        try:
            app(args, prog_name="miopy")
        except ValidationError as error:
            complain(explain(error, {}))
        except MemoryError as error:
            complain(f"the host is out of memory: {error}".rstrip(": "))
        except (MiopyError, OSError) as error:
            complain(error)
    raise SystemExit(1)
