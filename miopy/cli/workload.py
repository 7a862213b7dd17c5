"""Workload files: the `miopy run` and MIOpenDriver commands among the lines of any log."""

import errno
import io
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from miopy.cli import miopen, options
from miopy.cli.argv import expect_values
from miopy.cli.console import complain, counted
from miopy.errors import MiopyError
from miopy.problems import Problem
from miopy.runtime import files

FORMAT_VERSION = 1
"""That of a file with no `# miopy workload N` line, such as a raw log."""
MAX_BYTES = 256 << 20
MAX_COMMANDS = 100_000
MAX_COMMAND_LENGTH = 8192
_MAX_REPORTED = 10

_VERSION = re.compile(r"#\s*miopy\s+workload\s+([0-9]+)\s*", re.IGNORECASE)
_PROGRAM = re.compile(r"(?:(miopy\s+run)|miopy\s+driver|MIOpenDriver(?:\.exe)?)(?:\s|$)", re.I)
# These say how to run a problem, not which, and map to whether a value follows.
_HOW_TO_DRIVE = dict.fromkeys(("--backend", "--device", "--solver"), True)
_HOW_TO_RUN = _HOW_TO_DRIVE | {"--seed": True, "--results": True}
_HOW_TO_RUN |= {"--verify": False, "--no-verify": False}


class Workload(NamedTuple):
    problems: list[Problem]
    """Each distinct one, in order."""
    summary: str
    """One line on what was read and skipped."""


class _Command(NamedTuple):
    is_miopen: bool
    text: str

    def args(self) -> Iterator[str]:
        if len(self.text) > MAX_COMMAND_LENGTH:
            raise MiopyError(f"expected a command of at most {MAX_COMMAND_LENGTH:,} characters")
        if self.text.endswith("\\"):
            raise MiopyError("expected the whole command on one line, got a backslash at its end")
        try:
            args = shlex.split(self.text, comments=True)
        except ValueError:
            raise MiopyError("a quotation is not closed") from None
        ignored = _HOW_TO_DRIVE if self.is_miopen else _HOW_TO_RUN
        expect_values(args, [flag for flag, has_value in ignored.items() if has_value])
        for arg in (rest := iter(args)):
            flag = arg.partition("=")[0]
            if flag == "--data":
                raise MiopyError("--data: a workload reads no arrays; give shapes and dtypes")
            if flag not in ignored:
                yield arg
            elif ignored[flag] and flag == arg:
                next(rest)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered as by grep: a progress bar's CR starts no new one."""
    try:
        content = files.read(path, MAX_BYTES, may_be_pipe=True)
    except OSError as error:
        advice = "; filter it with grep" if error.errno == errno.EFBIG else ""
        raise MiopyError(f"{path}: {error.strerror}{advice}") from None
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace", newline="\n")
    for number, line in enumerate(text, 1):
        for piece in click.unstyle(line).split("\r"):
            if piece := piece.strip():
                yield number, piece


def _commands(path: Path) -> tuple[dict[_Command, list[int]], int]:
    """Each distinct command with the numbers of its lines, and the count of the other lines."""
    commands: dict[_Command, list[int]] = {}
    others = 0
    for number, line in _lines(path):
        if (version := _VERSION.fullmatch(line)) and version[1] != str(FORMAT_VERSION):
            raise MiopyError(
                f"{path}:{number}: expected workload version {FORMAT_VERSION}, "
                f"got {version[1]}; upgrade miopy"
            )
        if program := not line.startswith("#") and _PROGRAM.search(line):
            command = _Command(not program[1], re.sub(r"\s", " ", line[program.end() :].strip()))
            commands.setdefault(command, []).append(number)
            if len(commands) > MAX_COMMANDS:
                raise MiopyError(f"{path}: expected at most {MAX_COMMANDS:,} distinct commands")
        elif not version:
            others += 1
    return commands, others


def _canonical(problem: Problem) -> str:
    """The same for all spellings of one problem."""
    spelling = problem.operator.spellings()[0]
    if all(getattr(problem.operator, name) == value for name, value in spelling.items()):
        return problem.key
    operator = problem.operator.model_copy(update=spelling)
    is_forward = problem is problem.operator
    return (operator if is_forward else problem.model_copy(update={"forward": operator})).key


def _problems(command: _Command) -> list[Problem]:
    if not command.is_miopen:
        return [options.parse(list(command.args()))]
    name = re.match(r"[A-Za-z]\w{0,39}(?!\S)", command.text, re.ASCII)
    if name and not miopen.knows(name[0]):
        raise MiopyError(f"miopy lacks {name[0]}")
    return miopen.parse(list(command.args())).problems


def _warn_of_skipped(path: Path, cause: str, numbers: list[int]) -> None:
    first, *others = sorted(set(numbers))
    listed = ", ".join(map(str, others[:_MAX_REPORTED]))
    more = f" and {len(others) - _MAX_REPORTED:,} more" if others[_MAX_REPORTED:] else ""
    likewise = f" (also at {listed}{more})" if others else ""
    complain(f"{path}:{first}: skipped: {cause}{likewise}", "warning")


def read(path: Path) -> Workload:
    """The problems in a file. Nothing in it is run, or given to a shell.

    MIOpen's flags vary between its releases, so a line of its own that cannot be read is skipped.
    """
    commands, others = _commands(path)
    problems: dict[str, Problem] = {}
    unread: dict[str, list[int]] = {}
    malformed = []
    for command, numbers in commands.items():
        try:
            problems.update((_canonical(problem), problem) for problem in _problems(command))
        except MiopyError as error:
            if command.is_miopen:
                unread.setdefault(str(error), []).extend(numbers)
                continue
            malformed.append(f"{path}:{numbers[0]}: {error}")
            if len(malformed) == _MAX_REPORTED:
                malformed.append("and perhaps more")
                break
    if malformed:
        raise MiopyError("\n".join(malformed))
    for cause, numbers in unread.items():
        _warn_of_skipped(path, cause, numbers)

    skipped = f"skipped {counted(others, 'other line')}"
    if lost := sum(map(len, unread.values())):
        skipped += f" and {counted(lost, 'MIOpenDriver command')}"
    if not problems:
        raise MiopyError(
            f"{path}: expected UTF-8 text with `miopy run` or MIOpenDriver commands; {skipped}"
        )
    used = sum(map(len, commands.values())) - lost
    summary = f"{counted(len(problems), 'problem')} from {counted(used, 'command')}; {skipped}"
    return Workload(list(problems.values()), summary)
