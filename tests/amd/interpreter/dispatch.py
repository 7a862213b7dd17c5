"""What is done for a kernel before it starts: LLVM's "Initial Kernel Execution State"."""

import io
import math
import struct

import numpy as np
from elftools.elf.elffile import ELFFile

from miopy.runtime import code_object
from miopy.runtime.disassembly import instructions

from .program import Program
from .spaces import Flat, Global, Local
from .waves import EXEC, Fault, Waves, uniform, words_of

_LANES_AT_ONCE = 1 << 14
_USER_REGISTERS = (  # by their bits in the descriptor, and in this order from s0
    ("private_segment_buffer", 4),
    ("dispatch", 2),
    ("queue", 2),
    ("arguments", 2),
    ("dispatch_id", 2),
    ("flat_scratch", 2),
    ("private_segment_size", 1),
)
_MODE_BITS = 0xAFF << 12
_MODE = 0xAF0 << 12
"""IEEE, clamping NaN to zero, keeping subnormals and rounding to nearest even."""
_PACKET_BYTES = 64


class Kernel:
    """One kernel of a code object, which is loaded into `memory`."""

    def __init__(self, code, name, memory):
        self._name, self._memory = name, memory
        self._declared = code_object.resources(code, name)
        self._metadata = code_object.metadata(code, name)
        elf = ELFFile(io.BytesIO(code))
        base = self._load(elf)
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(self._metadata[".symbol"])
        descriptor = memory.view(at := base + symbol["st_value"], 64)
        entry, mode, self._system, self._user, preload = struct.unpack("<16xq24xIIHH4x", descriptor)
        if mode & _MODE_BITS != _MODE or preload:
            raise Fault(
                f"{name}: unknown float mode {mode & _MODE_BITS:#x}, or preloaded arguments"
            )
        self._entry = at + entry
        listing = instructions(code, self._declared.arch)
        self._program = Program({base + at: each for at, each in listing}, self._declared.arch)

    def _load(self, elf):
        if any(elf.iter_sections("SHT_RELA")):
            raise Fault(f"{self._name}: the interpreter does not apply relocations")
        segments = list(elf.iter_segments("PT_LOAD"))
        size = max(each["p_vaddr"] + each["p_memsz"] for each in segments)
        base = self._memory.allocate(size, None)
        for each in segments:
            content = np.frombuffer(each.data().ljust(each["p_memsz"], b"\0"), np.uint8)
            self._memory.view(base + each["p_vaddr"], content.size)[:] = content
        return base

    def run(self, grid, block, arguments, device, dynamic_shared=0):
        """`arguments` are the bytes of the parameters that the source declares."""
        # The compiler counts on a size that is a multiple of 16.
        size = self._metadata[".kernarg_segment_size"]
        packet = self._memory.allocate(_PACKET_BYTES + size + -size % 16, None)
        try:
            self._describe(packet, grid, block, arguments, dynamic_shared)
            memory = Global(self._memory.bytes, self._memory.within_reach(device))
            waves_a_block = -(-math.prod(block) // self._declared.wave_size)
            at_once = max(_LANES_AT_ONCE // math.prod(block), 1)
            for first in range(0, math.prod(grid), at_once):
                blocks = np.arange(first, min(first + at_once, math.prod(grid)))
                waves = self._start(blocks, waves_a_block, grid, block, packet)
                waves.spaces = self._spaces(memory, blocks.size, waves_a_block, dynamic_shared)
                self._program.run(waves, self._entry, waves_a_block)
        except Fault as fault:
            raise Fault(f"{self._name} on {self._declared.arch}: {fault}") from None
        finally:
            self._memory.free(packet)

    def _describe(self, packet, grid, shape, arguments, dynamic_shared):
        """Write HSA's dispatch packet, and after it the arguments, the hidden ones included."""
        threads = map(math.prod, zip(grid, shape, strict=True))
        struct.pack_into("<4x3H2x3I", self._memory.view(packet, _PACKET_BYTES), 0, *shape, *threads)
        hidden = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": dynamic_shared}
        for axis, count, size in zip("xyz", grid, shape, strict=True):
            hidden |= {f"hidden_block_count_{axis}": count, f"hidden_group_size_{axis}": size}
            hidden |= {f"hidden_remainder_{axis}": 0, f"hidden_global_offset_{axis}": 0}
        for each in self._metadata.get(".args", ()):
            kind, offset, size = each[".value_kind"], each[".offset"], each[".size"]
            if kind in hidden:
                content = hidden[kind].to_bytes(size, "little")
            elif not (content := arguments[offset : offset + size]):
                continue  # a service of the runtime's, such as printf's buffer: using it faults
            self._memory.view(packet + _PACKET_BYTES + offset, size)[:] = list(content)

    def _start(self, blocks, waves_a_block, grid, block, packet):
        waves = Waves(blocks.size * waves_a_block, self._declared.wave_size)
        given, index = {"dispatch": packet, "arguments": packet + _PACKET_BYTES}, 0
        for bit, (name, count) in enumerate(_USER_REGISTERS):
            if self._user >> bit & 1:
                if name in given:
                    words = given[name] & 0xFFFFFFFF, given[name] >> 32
                    waves.scalars[index : index + 2] = map(uniform, words)
                index += count

        index = self._system >> 1 & 31  # how many user registers there are
        positions = np.unravel_index(blocks.repeat(waves_a_block)[:, None], grid, order="F")
        for bit, position in enumerate(positions, 7):
            if self._system >> bit & 1:
                waves.scalars[index], index = position.astype(np.uint32), index + 1

        threads = np.arange(waves_a_block * waves.lane.size, dtype=np.uint32)
        threads = np.tile(threads, blocks.size).reshape(waves.shape)
        for index, word in enumerate(words_of(threads < math.prod(block)), EXEC):
            waves.set_scalar(index, word)
        x, y, z = np.unravel_index(threads % math.prod(block), block, order="F")
        waves.set_vector(0, (x | y << 10 | z << 20).astype(np.uint32))  # both archs pack them
        return waves

    def _spaces(self, memory, blocks, waves_a_block, dynamic_shared):
        threads, declared = waves_a_block * self._declared.wave_size, self._declared
        spaces = {
            "global": memory,
            "shared": Local("shared", declared.shared_bytes + dynamic_shared, blocks, threads),
            "private": Local("private", declared.scratch_bytes, blocks * threads, 1),
        }
        return spaces | {"flat": Flat(spaces)}
