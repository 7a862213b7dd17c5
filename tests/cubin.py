"""What NVRTC's output declares of a kernel."""

import io
import struct

from elftools.elf.elffile import ELFFile

_SIZED = 4
_MAX_THREADS, _PARAMETER_BYTES = 0x05, 0x19


def declared(code, entry):
    """Its arch, the bytes of its parameters, and its largest block. It must have instructions."""
    elf = ELFFile(io.BytesIO(code))
    assert elf["e_machine"] == "EM_CUDA"
    assert elf.get_section_by_name(f".text.{entry}")["sh_size"] > 0
    info, attributes = io.BytesIO(elf.get_section_by_name(f".nv.info.{entry}").data()), {}
    while record := info.read(4):
        form, name, value = struct.unpack("<BBH", record)
        attributes[name] = (
            int.from_bytes(info.read(value)[:4], "little") if form == _SIZED else value
        )
    arch = elf["e_flags"] >> 8 * (elf["e_ident"]["EI_ABIVERSION"] >= 8) & 0xFF
    return f"sm_{arch}", attributes[_PARAMETER_BYTES], attributes.get(_MAX_THREADS, 1024)
