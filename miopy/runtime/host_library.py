"""A kernel as a library of the host's: loading it, and finding its shared memory."""

import contextlib
import ctypes
import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from miopy.errors import BackendError

SPACING = 256 << 10
"""Each shared variable starts on a multiple of this, which is more than any can hold."""
_DYNAMIC = "emulator_dynamic_shared"
_ENTRY = "emulator_bind"


class SharedVariable(NamedTuple):
    name: str
    offset: int
    """From the library's entry point."""
    size: int
    room: int
    """Up to whatever follows it."""


def _plain_name(symbol: str) -> str:
    """The last part of a mangled name."""
    for length in re.finditer(r"(?<=[ELN])\d+", symbol):
        end = length.end() + int(length[0])
        if end <= len(symbol) and re.fullmatch(r"(_+\d+_?|E)?", symbol[end:]):
            return symbol[length.end() : end]
    return symbol


def shared_variables(code: bytes) -> list[SharedVariable]:
    """The static ones, and last the dynamic one, whose size each launch sets."""
    elf = ELFFile(io.BytesIO(code))
    table = elf.get_section_by_name(".symtab")
    if not isinstance(table, SymbolTableSection):
        raise BackendError("the emulator needs its kernels' symbols: take -s out of CXX")
    symbols = {symbol.name: symbol.entry for symbol in table.iter_symbols()}
    entry, dynamic = symbols[_ENTRY]["st_value"], symbols[_DYNAMIC]
    zeroed = sorted(
        (symbol["st_value"], symbol["st_size"], name)
        for name, symbol in symbols.items()
        if symbol["st_shndx"] == dynamic["st_shndx"] and symbol["st_size"]
    )
    # The section's first is the C runtime's own, and the others that are not spaced are __device__.
    static = [
        SharedVariable(_plain_name(name), start - entry, size, following - start)
        for (start, size, name), (following, _, _) in itertools.pairwise(zeroed[1:])
        if start % SPACING == 0
    ]
    return [*static, SharedVariable("", dynamic["st_value"] - entry, 0, dynamic["st_size"])]


def static_shared_bytes(code: bytes) -> int:
    return sum(variable.size for variable in shared_variables(code))


@contextlib.contextmanager
def in_tmpdir() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BackendError(
            f"the cpu backend cannot write or load a kernel in TMPDIR: {error}"
        ) from error


_debuggable: list[tempfile.TemporaryDirectory[str]] = []
"""Kept until the process ends, for a sanitizer or a debugger to read lines from."""


def open_library(code: bytes, name: str) -> ctypes.CDLL:
    with in_tmpdir():
        folder = tempfile.TemporaryDirectory(prefix="miopy-")
        try:
            (path := Path(folder.name, f"{name[:100]}.so")).write_bytes(code)
            return ctypes.CDLL(str(path))
        finally:
            if b"\0.debug_line\0" in code:
                _debuggable.append(folder)
            else:
                folder.cleanup()
