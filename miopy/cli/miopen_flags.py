"""MIOpenDriver's flags, and those that every base name has."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from miopy.cli.argv import Parser, integers
from miopy.errors import MiopyError
from miopy.problems import Operator

Values = dict[str, Any]
BIT, THREE = (0, 1), (0, 1, 2)


class Flag(NamedTuple):
    """The type of `default` is the flag's."""

    long: str
    short: str
    default: int | float | str | tuple[int, ...]
    choices: tuple[int | str, ...] = ()
    aliases: tuple[str, ...] = ()
    """Its names in other releases."""

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.long, self.short, *self.aliases

    def read(self, text: str) -> Any:
        name = f"{self.long} ({self.short})"
        if isinstance(self.default, tuple):
            return integers(name, text)
        try:
            value = type(self.default)(text.lower())
        except ValueError:
            value = None
        if value is None or (self.choices and value not in self.choices):
            kind = "an integer" if isinstance(self.default, int) else "a number"
            expected = f"one of {', '.join(map(str, self.choices))}" if self.choices else kind
            raise MiopyError(f"{name}: expected {expected}, got {text!r}")
        return value


COMMON = {
    "forw": Flag("--forw", "-F", 1, THREE),
    "iter": Flag("--iter", "-i", 10),
    "verify": Flag("--verify", "-V", 1, BIT),
    "time": Flag("--time", "-t", 0, BIT),
    "wall": Flag("--wall", "-w", 0, THREE),
}


class Base(NamedTuple):
    build: Callable[[Values], Operator]
    flags: Mapping[str, Flag]
    parser: Parser


def base(build: Callable[[Values], Operator], **flags: Flag) -> Base:
    flags = COMMON | flags
    return Base(build, flags, Parser({key: flag.spellings for key, flag in flags.items()}))
