"""A log's lines as a terminal, a shell or a logger has left them, and the commands in those."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_BLOCK = re.compile(rb".{1,262144}[^\r\n\x08]*", re.DOTALL)
_STYLE = re.compile(
    r"\x1b(?:\[[0-9;:]*m(?:\x1b\[K)?|\[\?[0-9;]*[hl]|[()][0-9A-Z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))"
)
"""The codes that leave the cursor where it is: colours, modes, titles and links."""
_PIECE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[0-~])|([^\s\x00-\x1b][^\x00-\x08\n\r\x0e-\x1b]*)")
"""Any other code, which like a carriage return ends a line; or else a line."""

_PROGRAM = re.compile(
    r"""(?:(?P<run>miopy(?:\s+|["'],\s*["'])run)|miopy(?:\s+|["'],\s*["'])driver"""
    r"""|MIOpenDriver(?:\.exe)?)(?:(?P<items>["'],(?=\s*["']))|(?P<quoted>["'])?(?=\s|$))""",
    re.IGNORECASE,
)
_QUOTE = re.compile(r"""(?:(?<![\w\\])|(?<=\bb))(?P<opens>["'`])(?=\S)|(?<!\\)["'`](?!\w)""")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)")\s*,?""")
_SHELL = re.compile(
    r"""(?P<redirection>(?:(?<!\S)\d+|&)?(?:>>?|<)[&|]?\s*(?:"[^"]*"|'[^']*'|[^\s|;&<>"'`])*)"""
    r"""|(?P<end>[|;&)\]]|(?<!\S)[(#]|\.{3}|\u2026|[.,]$)"""
    r"""|(?P<word>\\.|\$\([^)]*\)|\[[^\s|;&<>]*\]"""
    r"""|(?<![^\s=])(?:"(?:[^"\\]|\\.)*"|'[^']*')(?![\w-]))"""
    r"""|(?P<quote>["'`])"""
)
"""What a shell would not pass on as it stands."""


class Mention(NamedTuple):
    """A program's name, and whatever follows it up to where a command would end."""

    is_miopen: bool
    text: str


def blocks(content: bytes) -> Iterator[str]:
    """The text, some whole lines at a time. It has no colours."""
    for block in _BLOCK.finditer(content):
        yield _STYLE.sub("", block[0].decode("utf-8-sig", "replace"))


def pieces(block: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, after the count of the line feeds before it."""
    feeds = end = 0
    for piece in _PIECE.finditer(block):
        if piece[1]:
            feeds, end = feeds + block.count("\n", end, piece.start()), piece.start()
            yield feeds, piece[1].rstrip()


def joined(lines: Iterable[tuple[int, str]], limit: int) -> Iterator[tuple[int, str]]:
    """A command that ends in a backslash goes on in the next line, unless that holds another."""
    first, held = 0, ""
    for number, line in lines:
        if held:
            if len(held) < limit and not line.startswith("#") and not _PROGRAM.search(line):
                number, line = first, f"{held[:-1]} {line}"
            else:
                yield first, held
            held = ""
        if line[-1] == "\\" and _PROGRAM.search(line):
            first, held = number, line
        else:
            yield number, line
    if held:
        yield first, held


def _arguments(line: str, start: int, end: int, enclosing: str) -> str:
    """What a shell would give the program, as one text. `enclosing` is a quote that is open."""
    kept = []
    for special in _SHELL.finditer(line, start, end):
        is_escaped_break = enclosing and special[0] in ("\\n", "\\r")
        if special["end"] or is_escaped_break or special["quote"] == enclosing:
            end = special.start()
            break
        if special["redirection"]:
            kept.append(line[start : special.start()])
            start = special.end()
    return re.sub(r"\s", " ", " ".join([*kept, line[start:end]]).strip())


def _listed(line: str, start: int, end: int) -> str:
    """The rest of a list of words, as Python and JSON print one."""
    words = []
    while item := _ITEM.match(line, start, end):
        words.append(item[1] or item[2] or "")
        start = item.end()
    return shlex.join(words)


def _decoded(line: str, start: int) -> tuple[str, int] | None:
    """The JSON string that starts there, as in Docker's log, and its end."""
    try:
        string = _JSON_STRING.match(line, start)
        return string and (json.loads(string[0], strict=False), string.end())
    except ValueError:
        return None


def mentions(line: str, limit: int) -> Iterator[Mention]:
    """Those in a line that is no comment. A text longer than `limit` is cut there."""
    program, scanned, enclosing = not line.startswith("#") and _PROGRAM.search(line), 0, ""
    while program:
        opened = None
        for quote in _QUOTE.finditer(line, scanned, program.start() + 1):
            if quote[0] == enclosing:
                enclosing = ""
            elif not enclosing and quote["opens"]:
                enclosing, opened = quote[0], quote.start()
        scanned = program.end()
        if program["items"] or program["quoted"] == enclosing:
            enclosing = ""
        if enclosing == '"' and opened is not None and (decoded := _decoded(line, opened)):
            (text, scanned), enclosing = decoded, ""
            for _, piece in pieces(_STYLE.sub("", text)):
                yield from mentions(piece, limit)
            program = _PROGRAM.search(line, scanned)
            continue
        following = _PROGRAM.search(line, scanned)
        end = min(scanned + limit, following.start() if following else len(line))
        if program["items"]:
            yield Mention(not program["run"], _listed(line, scanned, end))
        else:
            yield Mention(not program["run"], _arguments(line, scanned, end, enclosing))
        program = following
