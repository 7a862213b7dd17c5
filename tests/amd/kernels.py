"""The stand-in's kernels: code objects, which each launch is held against and then runs."""

import contextlib
import ctypes
import math
import struct

from miopy.runtime.code_object import resources

from . import interpreter
from .memory import Refused, require

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3


def _image(address):
    """An ELF file ends with its section headers, which is also how HIP learns its size."""
    header = ctypes.string_at(address, 64)
    require(header.startswith(b"\x7fELF"), "InvalidImage", "not an ELF file")
    table, entry_bytes, entries = struct.unpack_from("<Q10xHH", header, 40)
    return ctypes.string_at(address, table + entry_bytes * entries)


@contextlib.contextmanager
def _refusing(error):
    try:
        yield
    except interpreter.Fault as fault:
        raise Refused(error, str(fault)) from None


class Loaded:
    def __init__(self, code, name, device, memory):
        self.declared = resources(code, name)
        self.device = device
        with _refusing("InvalidImage"):
            self._kernel = interpreter.Kernel(code, name, memory)

    def bind(self, grid, block, dynamic_shared, extra):
        """Check a launch and take a copy of its arguments. The result runs it."""
        x, y, z = grid
        fits = min(*grid, *block) > 0 and x * block[0] < 2**32 and max(y, z) <= 65536
        require(fits, "InvalidConfiguration", f"{grid} blocks of {block}")
        threads = math.prod(block)
        require(threads <= self.declared.max_block, "LaunchFailure", f"{block} exceeds the bounds")
        shared = self.declared.shared_bytes + dynamic_shared
        require(shared <= 64 << 10, "InvalidValue", f"{shared} bytes of shared memory")
        arguments = self._arguments(extra) if self.declared.parameters else b""

        def run():
            with _refusing("LaunchFailure"):
                self._kernel.run(grid, block, arguments, self.device, dynamic_shared)

        return run

    def _arguments(self, extra):
        require(extra, "InvalidValue", "no arguments")
        first, buffer, second, size, end = (ctypes.c_uint64 * 5).from_address(extra)
        well_formed = (first, second, end) == (_BUFFER_POINTER, _BUFFER_SIZE, _END)
        require(well_formed, "InvalidValue", "`extra` is malformed")
        size, last = ctypes.c_size_t.from_address(size).value, self.declared.parameters[-1]
        require(size == last.offset + last.size, "InvalidValue", f"{size} bytes, to end at {last}")
        return ctypes.string_at(buffer, size)


class Kernels(dict):
    """Modules and their functions, by handle. They outlive any one test, as miopy keeps them."""

    def __init__(self, memory):
        self._memory = memory

    def _add(self, thing):
        self[handle := 0x100000 + 16 * len(self)] = thing
        return handle

    def load(self, image, device, arch, wave_size):
        declared = resources(code := _image(image))
        serves = set(declared.arch.split(":")) <= set(arch.split(":"))
        require(serves, "NoBinaryForGpu", f"code for {declared.arch} on {arch}")
        require(declared.wave_size == wave_size, "InvalidImage", f"wave size {declared.wave_size}")
        require(declared.shared_bytes <= 64 << 10, "InvalidImage", "too much shared memory")
        return self._add((code, device))

    def function(self, module, name):
        code, device = self[module]
        return self._add(Loaded(code, name, device, self._memory))
