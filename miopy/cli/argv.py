"""Taking a command's arguments apart. They come from a shell or from a workload file alike."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click
from pydantic import ValidationError

from miopy.errors import MiopyError


def expect_values(args: Sequence[str], flags: Collection[str]) -> None:
    """Left to click, an option whose value is missing would take the next option for it."""
    for arg, following in itertools.pairwise([*args, "--"]):
        if arg in flags and re.match(r"--|-[A-Za-z]$", following):
            raise MiopyError(f"{arg}: expected a value after it")


class Parser:
    """Options that are `--name value` or `--name=value`, by name and with each of their spellings.

    One of `switches` alone means "true".
    """

    def __init__(
        self, spellings: Mapping[str, Sequence[str]], switches: Collection[str] = ()
    ) -> None:
        self._names = {f"option{index}": name for index, name in enumerate(spellings)}
        self._spellings = spellings
        self._valued = {
            flag for n, flags in spellings.items() if n not in switches for flag in flags
        }
        bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"}
        options: list[click.Parameter] = [
            click.Option(
                [key, *dict.fromkeys(spellings[name])],
                multiple=True,
                **bare if name in switches else {},
            )
            for key, name in self._names.items()
        ]
        command = click.Command(None, params=options, add_help_option=False)
        # Its parser alone: a whole context for each line of a workload would triple the time.
        self._parser = command.make_parser(click.Context(command))

    def values_of(self, args: Sequence[str]) -> dict[str, str]:
        expect_values(args, self._valued)
        # To click, "=" after a short option is part of its value.
        split = [
            part
            for arg in args
            for part in (
                arg.split("=", 1) if arg[2:3] == "=" and arg[:2] in self._valued else [arg]
            )
        ]
        try:
            options, rest, _ = self._parser.parse_args(split)
        except click.NoSuchOption as error:
            close = error.possibilities
            hint = f"did you mean {close[0]}?" if close else "--help lists the options"
            raise MiopyError(f"no such option: {error.option_name!r}; {hint}") from None
        if rest:
            raise MiopyError(f"expected an option, got {rest[0]!r}")
        values: dict[str, str] = {}
        for key, parsed in options.items():
            given = [value if isinstance(value, str) else "true" for value in parsed]
            for value in given:
                if values.setdefault(self._names[key], value) != value:
                    flag = self._spellings[self._names[key]][0]
                    raise MiopyError(f"{flag}: given twice, as {given[0]!r} and {value!r}")
        return values


def integers(flag: str, text: str) -> tuple[int, ...]:
    """Sizes or strides."""
    if not re.fullmatch(r"-?[0-9]{1,20}([xX,]-?[0-9]{1,20})*", text):
        raise MiopyError(f"{flag}: expected integers such as 8x21x64 or 8,21,64, got {text!r}")
    return tuple(map(int, re.split("[xX,]", text)))


def explain(error: ValidationError, names: Mapping[str, str]) -> str:
    """Pydantic's first complaint in one line, with fields called as `names` calls them."""
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if first["type"] == "missing":
        message = "it is required"
    elif first["type"] != "value_error":
        message += f", got {first['input']!r}"
    field = str(first["loc"][0]) if first["loc"] else ""
    subject = names.get(field, field)
    return f"{subject}: {message}" if subject else message


@contextmanager
def explaining(names: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise MiopyError(explain(error, names)) from None
