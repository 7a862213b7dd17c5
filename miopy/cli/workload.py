"""Workload files: the `miopy run` and MIOpenDriver commands among the lines of any log."""

import errno
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from miopy.cli import log_lines, miopen, options
from miopy.cli.argv import expect_values
from miopy.cli.console import complain, counted
from miopy.cli.log_lines import Mention
from miopy.errors import MiopyError
from miopy.problems import Problem, names
from miopy.runtime import files
from miopy.solvers.registry import load_plugins

FORMAT_VERSION = 1
"""That of a file with no `# miopy workload N` line, such as a raw log."""
MAX_BYTES = 256 << 20
MAX_COMMANDS = 100_000
MAX_COMMAND_LENGTH = 8192
_MAX_REPORTED = 10

_VERSION = re.compile(r"#\s*miopy\s+workload\s+([0-9]+)\s*", re.IGNORECASE)
_HELP = re.compile(r"(?<!\S)(--help|--version|-\?)(?!\S)")
# These say how to run a problem, not which, and map to whether a value follows.
_HOW_TO_DRIVE = dict.fromkeys(("--backend", "--device", "--solver"), True)
_HOW_TO_RUN = _HOW_TO_DRIVE | {"--seed": True, "--results": True}
_HOW_TO_RUN |= {"--verify": False, "--no-verify": False}


class Workload(NamedTuple):
    problems: list[Problem]
    """Each distinct one, in order."""
    summary: str
    """One line on what was read and skipped."""


def _is_command(mention: Mention) -> bool:
    """Whether it goes on as a command does, and not as a sentence or another program's options."""
    name, following, *_ = *mention.text.split(maxsplit=2), "", ""
    if _HELP.search(mention.text):
        return False
    if name.startswith("-"):
        return name.partition("=")[0] in _HOW_TO_DRIVE or not mention.is_miopen
    if re.match(r"--?[A-Za-z]|\\$", following):
        return True
    load_plugins()
    is_known = miopen.knows(name) if mention.is_miopen else name in names.typed_names()
    return is_known and not following[:1].isalpha()


def _without(args: list[str], ignored: Mapping[str, bool]) -> Iterator[str]:
    expect_values(args, [flag for flag, has_value in ignored.items() if has_value])
    for arg in (rest := iter(args)):
        flag = arg.partition("=")[0]
        if flag == "--data":
            raise MiopyError("--data: a workload reads no arrays; give shapes and dtypes")
        if flag not in ignored:
            yield arg
        elif ignored[flag] and flag == arg:
            next(rest)


def _args(command: Mention) -> list[str]:
    """Those that say which problem it is."""
    if len(command.text) > MAX_COMMAND_LENGTH:
        raise MiopyError(f"expected a command of at most {MAX_COMMAND_LENGTH:,} characters")
    if command.text.endswith("\\"):
        raise MiopyError("expected the whole command on one line, or its rest after the backslash")
    try:
        args = shlex.split(command.text, comments=True)
    except ValueError:
        raise MiopyError("a quotation is not closed") from None
    args = list(_without(args, _HOW_TO_DRIVE if command.is_miopen else _HOW_TO_RUN))
    if command.is_miopen or (args and args[0][:1] != "-" and options.has_own_config(args[0])):
        return args
    return list(_without(args, {options.CONFIG: True}))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered as by grep: a progress bar's CR starts no new one."""
    try:
        content = files.read(path, MAX_BYTES, may_be_pipe=True)
    except OSError as error:
        advice = "; filter it with grep" if error.errno == errno.EFBIG else ""
        raise MiopyError(f"{path}: {error.strerror}{advice}") from None
    first = 1
    for block in log_lines.blocks(content):
        for feeds, line in log_lines.pieces(block):
            yield first + feeds, line
        first += block.count("\n")


def _commands(path: Path) -> tuple[dict[Mention, list[int]], int]:
    """Each distinct command with the numbers of its lines, and the count of the other lines."""
    commands: dict[Mention, list[int]] = {}
    others = 0
    for number, line in log_lines.joined(_lines(path), MAX_COMMAND_LENGTH):
        if "miop" not in line.lower():
            others += 1
        elif version := _VERSION.fullmatch(line):
            if version[1] != str(FORMAT_VERSION):
                raise MiopyError(
                    f"{path}:{number}: expected workload version {FORMAT_VERSION}, "
                    f"got {version[1]}; upgrade miopy"
                )
        else:
            is_other = True
            for command in log_lines.mentions(line, 2 * MAX_COMMAND_LENGTH):
                if command in commands or _is_command(command):
                    commands.setdefault(command, []).append(number)
                    is_other = False
                if len(commands) > MAX_COMMANDS:
                    raise MiopyError(f"{path}: expected at most {MAX_COMMANDS:,} distinct commands")
            others += is_other
    return commands, others


def _canonical(problem: Problem) -> str:
    """The same for all spellings of one problem."""
    spelling = problem.operator.spellings()[0]
    if all(getattr(problem.operator, name) == value for name, value in spelling.items()):
        return problem.key
    operator = problem.operator.model_copy(update=spelling)
    is_forward = problem is problem.operator
    return (operator if is_forward else problem.model_copy(update={"forward": operator})).key


def _problems(command: Mention) -> list[Problem]:
    if not command.is_miopen:
        return [options.parse(_args(command))]
    name = re.match(r"[A-Za-z]\w{0,39}(?!\S)", command.text, re.ASCII)
    if name and not miopen.knows(name[0]):
        raise MiopyError(f"miopy lacks {name[0]}")
    return miopen.parse(_args(command)).problems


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
