"""MIOpenDriver's flags, and those that several base names have."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from miopy.cli.argv import Parser, integers
from miopy.errors import MiopyError
from miopy.layout import channels_last_order
from miopy.problems import Operator, TensorDescriptor
from miopy.problems.tensor import dense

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
        return tuple(filter(None, (self.long, self.short, *self.aliases)))

    @property
    def title(self) -> str:
        return f"{self.long} ({self.short})" if self.short else self.long

    def read(self, text: str) -> Any:
        name = self.title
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
BOTH_WAYS = COMMON["forw"]._replace(default=0)
INPUT = Flag("--input", "-X", (100, 3, 32, 32))
LAYOUT = Flag("--layout", "-L", "nchw", ("nchw", "nhwc", "ncdhw", "ndhwc"))


def laid_out(shape: tuple[int, ...], values: Values) -> TensorDescriptor:
    """A tensor with its channels where `LAYOUT` says."""
    order = channels_last_order(len(shape)) if values["layout"].endswith("c") else None
    return dense(shape, values["dtype"], order)


class Base(NamedTuple):
    build: Callable[[Values], Operator]
    flags: Mapping[str, Flag]
    parser: Parser
    directions: Callable[[Values], int] = itemgetter("forw")
    """0 for both, 1 for the forward and 2 for the backward."""
    suffixes: tuple[str, ...] = ()
    """Those that it takes besides the usual ones."""


def base(build: Callable[[Values], Operator], **flags: Flag) -> Base:
    flags = COMMON | flags
    return Base(build, flags, Parser({key: flag.spellings for key, flag in flags.items()}))
