"""Taking a command's args apart. They come from a shell or from a workload file alike."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from pydantic import ValidationError

from miopy.errors import MiopyError


def expect_value(flag: str, arg: str | None) -> str:
    """The arg after an option, unless that is another option, long or short."""
    if arg is None or re.match(r"--|-[A-Za-z]$", arg):
        raise MiopyError(f"{flag}: expected a value after it")
    return arg


def values_of(
    args: Iterable[str], spellings: Mapping[str, str], switches: Collection[str] = ()
) -> dict[str, str]:
    """The value of each option, under the name that `spellings` gives it.

    An option is `--name value` or `--name=value`. One of `switches` alone means "true".
    """
    values: dict[str, str] = {}
    rest = iter(args)
    for arg in rest:
        flag, equals, value = arg.partition("=")
        if flag not in spellings:
            if not arg.startswith("-"):
                raise MiopyError(f"expected an option, got {arg!r}")
            close = difflib.get_close_matches(flag.lower(), spellings, n=1, cutoff=0.7)
            hint = f"did you mean {close[0]}?" if close else "--help lists the options"
            raise MiopyError(f"no such option: {flag!r}; {hint}")
        name = spellings[flag]
        if not equals:
            value = "true" if name in switches else expect_value(flag, next(rest, None))
        if values.setdefault(name, value) != value:
            raise MiopyError(f"{flag}: given twice, as {values[name]!r} and {value!r}")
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
