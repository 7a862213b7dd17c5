"""MIOpenDriver's command lines, as problems."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import miopy
from miopy.cli.argv import explaining
from miopy.cli.miopen_bases import BASES
from miopy.cli.miopen_flags import Base, Values
from miopy.errors import MiopyError
from miopy.problems import Problem

_DTYPES = {"": "float32", "fp32": "float32", "fp16": "float16", "bfp16": "bfloat16"}
_NAMES = {
    name + suffix: (base, _DTYPES[suffix.removesuffix("fp32")])
    for name, base in BASES.items()
    for suffix in (*_DTYPES, *base.suffixes)
}


class Command(NamedTuple):
    problems: list[Problem]
    """The forward, the backward, or both."""
    iterations: int
    verify: bool
    time: bool
    wall: bool


def knows(name: str) -> bool:
    return name.lower() in _NAMES


def _split(name: str) -> tuple[Base, str]:
    if not knows(name):
        raise MiopyError(
            f"expected one of {', '.join(BASES)}, with fp16, bfp16 or no suffix; got {name!r}"
        )
    return _NAMES[name.lower()]


def flags_of(name: str) -> Iterator[tuple[str, str]]:
    """Each flag of a base name, with its choices and default."""
    for long, short, default, choices, _ in _split(name)[0].flags.values():
        shown = "x".join(map(str, default)) if isinstance(default, tuple) else default
        yield (
            f"{short}, " * bool(short) + f"{long} {'|'.join(map(str, choices)) or 'VALUE'}",
            f"Default: {shown}.",
        )


def parse(args: Sequence[str]) -> Command:
    """What the args after `MIOpenDriver` ask for."""
    (build, flags, parser, directions, _), dtype = _split(args[0] if args else "")
    given = parser.values_of(args[1:])
    values: Values = {key: flag.default for key, flag in flags.items()}
    values |= {key: flags[key].read(text) for key, text in given.items()}
    if values["iter"] < 1:
        raise MiopyError(f"--iter (-i): expected 1 or more, got {values['iter']}")
    with explaining({key: flag.title for key, flag in flags.items()}):
        forward = build(values | {"dtype": dtype})
        # A margin ranking's target is a label there, with no gradient.
        ranks = isinstance(forward, miopy.MarginRankingLoss)
        backward = forward.backward(wanted=("input1", "input2") if ranks else None)
    problems: list[list[Problem]] = [[forward, backward], [forward], [backward]]
    switches = (bool(values[key]) for key in ("verify", "time", "wall"))
    return Command(problems[directions(values)], values["iter"], *switches)
