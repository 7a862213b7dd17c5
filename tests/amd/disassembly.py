"""The instructions of a code object, by comgr's disassembler."""

import ctypes
import functools
import io
from ctypes import CFUNCTYPE, byref, c_char_p, c_uint64, c_void_p

from elftools.elf.elffile import ELFFile

_printed = []


@CFUNCTYPE(c_uint64, c_uint64, c_void_p, c_uint64, c_uint64)
def _read(address, destination, size, end):
    ctypes.memmove(destination, address, size := min(size, end - address))
    return size


_print = CFUNCTYPE(None, c_char_p, c_void_p)(lambda line, _: _printed.append(line))
_annotate = CFUNCTYPE(None, c_uint64, c_void_p)(lambda *_: None)


@functools.cache
def _disassembler(arch):
    from miopy.runtime import rocm

    comgr, info, isa = rocm.library("amd_comgr"), c_uint64(), f"amdgcn-amd-amdhsa--{arch}".encode()
    assert not comgr.amd_comgr_create_disassembly_info(isa, _read, _print, _annotate, byref(info))
    return functools.partial(comgr.amd_comgr_disassemble_instruction, info)


def instructions(code, arch):
    """Each one's address, with its text and size."""
    section = ELFFile(io.BytesIO(code)).get_section_by_name(".text")
    text, size, offset = ctypes.create_string_buffer(section.data()), c_uint64(), 0
    start, length = ctypes.addressof(text), section["sh_size"]
    while offset < length:
        failed = _disassembler(arch)(
            c_uint64(start + offset), c_uint64(start + length), byref(size)
        )
        assert not failed, f"no instruction at byte {offset} of the text"
        yield section["sh_addr"] + offset, (_printed.pop().decode().strip(), size.value)
        offset += size.value


def disassemble(code, arch):
    return [text for _, (text, _) in instructions(code, arch)]
