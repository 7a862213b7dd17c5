"""What NVRTC's code declares of a kernel."""

import io
import math
import struct
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from miopy.runtime.arguments import MAX_BLOCK

_SIZED = 4
_MAX_THREADS, _PARAMETER_BYTES = 0x05, 0x19


class Declared(NamedTuple):
    arch: str
    parameter_bytes: int
    max_block: int


def declared(code: bytes, entry: str) -> Declared:
    elf = ELFFile(io.BytesIO(code))
    section = elf.get_section_by_name(f".nv.info.{entry}")
    assert section
    info, attributes = io.BytesIO(section.data()), dict[int, Any]()
    while record := info.read(4):
        form, name, value = struct.unpack("<BBH", record)
        attributes[name] = info.read(value) if form == _SIZED else value
    bounds = struct.unpack("<3I", attributes[_MAX_THREADS]) if _MAX_THREADS in attributes else None
    arch = elf["e_flags"] >> 8 * (elf["e_ident"]["EI_ABIVERSION"] >= 8) & 0xFF
    return Declared(
        f"sm_{arch}",
        attributes.get(_PARAMETER_BYTES, 0),
        math.prod(bounds) if bounds else MAX_BLOCK,
    )
