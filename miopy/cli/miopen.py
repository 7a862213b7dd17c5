"""MIOpenDriver's command lines, as problems."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import miopy
from miopy.cli.argv import explaining
from miopy.cli.miopen_bases import BASES
from miopy.cli.miopen_flags import Base, Values
from miopy.errors import MiopyError
from miopy.problems import Problem

_DTYPES = {"": "float32", "fp32": "float32", "fp16": "float16", "bfp16": "bfloat16"}
_NAME = re.compile(f"({'|'.join(BASES)})({'|'.join(_DTYPES)})")


class Command(NamedTuple):
    problems: list[Problem]
    """The forward, the backward, or both."""
    iterations: int
    verify: bool
    time: bool
    wall: bool


def knows(name: str) -> bool:
    return bool(_NAME.fullmatch(name.lower()))


def _split(name: str) -> tuple[Base, str]:
    match = _NAME.fullmatch(name.lower())
    if not match:
        raise MiopyError(
            f"expected one of {', '.join(BASES)}, with fp16, bfp16 or no suffix; got {name!r}"
        )
    return BASES[match[1]], _DTYPES[match[2]]


def flags_of(name: str) -> Iterator[tuple[str, str]]:
    """Each flag of a base name, with its choices and default."""
    for long, short, default, choices, _ in _split(name)[0].flags.values():
        shown = "x".join(map(str, default)) if isinstance(default, tuple) else default
        yield f"{short}, {long} {'|'.join(map(str, choices)) or 'VALUE'}", f"Default: {shown}."


def parse(args: Sequence[str]) -> Command:
    """What the args after `MIOpenDriver` ask for."""
    (build, flags, parser), dtype = _split(args[0] if args else "")
    given = parser.values_of(args[1:])
    values: Values = {key: flag.default for key, flag in flags.items()}
    values |= {key: flags[key].read(text) for key, text in given.items()}
    if values["iter"] < 1:
        raise MiopyError(f"--iter (-i): expected 1 or more, got {values['iter']}")
    with explaining({key: f"{flag.long} ({flag.short})" for key, flag in flags.items()}):
        forward = build(values | {"dtype": dtype})
        # A margin ranking's target is a label there, with no gradient.
        ranks = isinstance(forward, miopy.MarginRankingLoss)
        backward = forward.backward(wanted=("input1", "input2") if ranks else None)
    directions: list[list[Problem]] = [[forward, backward], [forward], [backward]]
    switches = (bool(values[key]) for key in ("verify", "time", "wall"))
    return Command(directions[values["forw"]], values["iter"], *switches)
