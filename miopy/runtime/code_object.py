"""What an AMD code object says of its kernel, in its ELF note."""

import io
from typing import Any, NamedTuple

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

from miopy.errors import CompileError
from miopy.runtime import archs


class Parameter(NamedTuple):
    offset: int
    size: int
    is_pointer: bool


class Resources(NamedTuple):
    name: str
    arch: str
    vector_registers: int
    scalar_registers: int
    spills: int
    """Registers of either kind that did not fit."""
    scratch_bytes: int
    """Private memory for each thread, which lies in device memory."""
    shared_bytes: int
    wave_size: int
    max_block: int
    parameters: tuple[Parameter, ...]
    """Those that the source declares. The runtime fills in the hidden ones that follow."""

    @property
    def occupancy(self) -> int:
        """The waves that a SIMD holds at once, in blocks of the largest size, as LLVM counts."""
        unit = archs.compute_unit(self.arch)
        waves_a_block = -(-self.max_block // self.wave_size)
        blocks = unit.waves * unit.simds // waves_a_block
        if waves_a_block > 1:
            blocks = min(blocks, unit.barriers)
        if self.shared_bytes:
            blocks = min(blocks, unit.shared_bytes // self.shared_bytes)
        granules = max(-(-self.vector_registers // unit.vector_granule), 1)
        limits = [
            -(-blocks * waves_a_block // unit.simds),
            unit.vector_registers // unit.vector_granule // granules,
        ]
        if unit.scalar_registers:
            limits.append(unit.scalar_registers // max(self.scalar_registers, 1))
        return min(limits)


def metadata(code: bytes, entry: str | None = None) -> dict[str, Any]:
    """The note's entries for the whole object and for the kernel named `entry`, or else the first.

    LLVM's AMDGPU guide lists them.
    """
    try:
        elf = ELFFile(io.BytesIO(code))
        segments = [each for each in elf.iter_segments() if isinstance(each, NoteSegment)]
        notes = {note["n_name"]: note for each in segments for note in each.iter_notes()}
        whole = msgpack.unpackb(notes["AMDGPU"]["n_descdata"])
    except (ELFError, KeyError, ValueError):
        raise CompileError("expected an AMD code object, with its AMDGPU note") from None
    for kernel in whole["amdhsa.kernels"]:
        if entry in (None, kernel[".name"]):
            return {**whole, **kernel}
    raise CompileError(f'the code has no kernel {entry or "at all"}; is it extern "C" __global__?')


def resources(code: bytes, entry: str | None = None) -> Resources:
    kernel = metadata(code, entry)
    return Resources(
        name=kernel[".name"],
        arch=archs.of_target(kernel["amdhsa.target"]),
        vector_registers=kernel[".vgpr_count"],
        scalar_registers=kernel[".sgpr_count"],
        spills=kernel.get(".vgpr_spill_count", 0) + kernel.get(".sgpr_spill_count", 0),
        scratch_bytes=kernel[".private_segment_fixed_size"],
        shared_bytes=kernel[".group_segment_fixed_size"],
        wave_size=kernel[".wavefront_size"],
        max_block=kernel[".max_flat_workgroup_size"],
        parameters=tuple(
            Parameter(each[".offset"], each[".size"], each[".value_kind"] == "global_buffer")
            for each in kernel.get(".args", ())
            if not each[".value_kind"].startswith("hidden")
        ),
    )
