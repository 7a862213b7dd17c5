"""The instructions of an AMD code object, by comgr's disassembler."""

import ctypes
import functools
import io
import re
from collections.abc import Iterator
from ctypes import CFUNCTYPE, byref, c_char_p, c_uint64, c_void_p
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from miopy.errors import CompileError
from miopy.runtime.code_object import resources

_BRANCH = re.compile(r"(s_c?branch\w*) (-?\d+)")
_printed: list[bytes] = []


def _copy(address: int, destination: int, size: int, end: int) -> int:
    ctypes.memmove(destination, address, size := min(size, end - address))
    return size


_read = CFUNCTYPE(c_uint64, c_uint64, c_void_p, c_uint64, c_uint64)(_copy)
_print = CFUNCTYPE(None, c_char_p, c_void_p)(lambda line, _: _printed.append(line))
_annotate = CFUNCTYPE(None, c_uint64, c_void_p)(lambda *_: None)


@functools.cache
def _disassembler(arch: str) -> Any:
    from miopy.runtime import rocm  # which needs hip-python

    comgr, info, isa = rocm.library("amd_comgr"), c_uint64(), f"amdgcn-amd-amdhsa--{arch}".encode()
    if comgr.amd_comgr_create_disassembly_info(isa, _read, _print, _annotate, byref(info)):
        raise CompileError(f"comgr cannot disassemble for {arch}")
    return functools.partial(comgr.amd_comgr_disassemble_instruction, info)


def instructions(code: bytes, arch: str) -> Iterator[tuple[int, tuple[str, int]]]:
    """Each one's address, with its text and size."""
    section = ELFFile(io.BytesIO(code)).get_section_by_name(".text")
    assert section
    text, size, offset = ctypes.create_string_buffer(section.data()), c_uint64(), 0
    start, length = ctypes.addressof(text), section["sh_size"]
    while offset < length:
        if _disassembler(arch)(c_uint64(start + offset), c_uint64(start + length), byref(size)):
            raise CompileError(f"comgr finds no instruction at byte {offset} of the code")
        yield section["sh_addr"] + offset, (_printed.pop().decode().strip(), size.value)
        offset += size.value


def disassemble(code: bytes, arch: str) -> list[str]:
    return [text for _, (text, _) in instructions(code, arch)]


def _functions(code: bytes) -> Iterator[tuple[str, range]]:
    table = ELFFile(io.BytesIO(code)).get_section_by_name(".symtab")
    assert isinstance(table, SymbolTableSection)
    for symbol in table.iter_symbols():
        if symbol["st_info"]["type"] == "STT_FUNC":
            yield symbol.name, range(symbol["st_value"], symbol["st_value"] + symbol["st_size"])


def listing(code: bytes, arch: str) -> str:
    """Each function's instructions under its name, with a label wherever a branch leads."""
    texts, targets = {}, set()
    for address, (text, size) in instructions(code, arch):
        if branch := _BRANCH.fullmatch(text):  # it counts words from the next, in 16 bits
            targets.add(target := address + size + 4 * ctypes.c_int16(int(branch[2])).value)
            text = f"{branch[1]} .L{target:x}"
        texts[address] = text
    used = resources(code)
    lines = [
        f"; {arch}: {used.vector_registers} vector and {used.scalar_registers} scalar registers, "
        f"{used.spills} spills, {used.scratch_bytes} bytes of scratch and {used.shared_bytes} of "
        f"shared memory, occupancy {used.occupancy}"
    ]
    for name, extent in _functions(code):
        lines.append(f"\n{name}:")
        for address in filter(extent.__contains__, texts):
            lines += [f".L{address:x}:"] * (address in targets) + [f"\t{texts[address]}"]
    return "\n".join(lines) + "\n"
