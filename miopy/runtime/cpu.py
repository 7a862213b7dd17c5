"""No GPU: the system's C++ compiler and a SIMT emulator. Its two devices differ in wave size."""

import contextlib
import contextvars
import ctypes
import functools
import io
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from elftools.elf.elffile import ELFFile

from miopy import settings
from miopy.errors import BackendError, CompileError, OutOfMemoryError
from miopy.plan import Device
from miopy.runtime import backends, kernel_cache
from miopy.runtime.arguments import PackedLaunch
from miopy.runtime.backend import Compiler, Driver, Launcher
from miopy.runtime.source import Source, digest

_EMULATOR = Path(__file__).parent / "emulator"
_ORDERS = ("forward", "reversed", "shuffled")
_turn = contextvars.ContextVar("turn", default=0)
_OTHER_STATIC_BYTES = 256
_DEVICES = [
    Device(
        "cpu",
        f"wave{size}",
        size,
        f"emulator, wave size {size}",
        compute_units=2,
        max_shared_bytes=shared << 10,
    )
    for size, shared in ((32, 227), (64, 64))  # as an H100 and an MI300 have
]


@functools.cache
def _read(name: str) -> str:
    return (_EMULATOR / name).read_text(encoding="utf-8")


class HostCompiler(Compiler):
    options = (
        *("-std=c++17", "-O1", "-shared", "-fPIC", "-pipe", "-w"),
        *("-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions", "-fvisibility=hidden"),
    )

    def __init__(self) -> None:
        found = next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")
        self._command = shlex.split(settings.text("CXX") or found)
        if not shutil.which(self._command[0]):
            raise BackendError(
                f"the cpu backend needs a C++ compiler, and {self._command[0]!r} was not found: "
                "install g++ (apt install g++, dnf install gcc-c++), or name one in CXX"
            )
        banner = subprocess.run([*self._command, "--version"], capture_output=True, check=False)
        self._prelude = _read("thread.hpp") + _read("prelude.hpp")
        self.version = digest(
            str(banner.stdout), *self._command, platform.machine(), self._prelude
        )[:12]
        text = _read("scheduler.cpp").replace('#include "thread.hpp"', _read("thread.hpp"))
        self.support = (Source(text, "emulator_run", digest(text)),)

    def target(self, arch: str) -> Device:
        for device in _DEVICES:
            if device.arch == arch:
                return device
        raise CompileError(f"the emulator does not know {arch!r}; it knows wave32, wave64")

    def compile(self, source: Source, arch: str) -> bytes:
        if source in self.support:
            return self._build(source)
        text = f"{self._prelude}{source.text}\nEMULATOR_ENTRY({source.entry})\n"
        code = self._build(source._replace(text=text))
        shared, limit = _static_shared_bytes(code), self.target(arch).shared_bytes
        if shared > limit:
            raise CompileError(
                f"{source.entry}: expected at most {limit} bytes of shared memory, "
                f"got about {shared}"
            )
        return code

    def _build(self, source: Source) -> bytes:
        with _temporary_library() as library:
            main = library.with_name("kernel.cpp")
            for name, text in (*source.headers, (main.name, source.text)):
                library.with_name(name).write_text(text, "utf-8")
            command = [*self._command, *self.options, str(main), "-o", str(library)]
            done = subprocess.run(command, capture_output=True, check=False)
            if done.returncode:
                log = done.stderr.decode(errors="replace")
                raise CompileError(f"{source.entry} does not compile for the host:\n{log}")
            return library.read_bytes()


def _static_shared_bytes(code: bytes) -> int:
    """At least so much: an ELF library's zeroed statics stand in for it, and hold a little else."""
    if b"__asan_init" in code:  # AddressSanitizer pads each static, which hides its true size
        return 0
    *_, last = ELFFile(io.BytesIO(code)).iter_segments("PT_LOAD")
    return max(int(last["p_memsz"] - last["p_filesz"]) - _OTHER_STATIC_BYTES, 0)


@contextlib.contextmanager
def _temporary_library() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="miopy-") as folder:
            yield Path(folder, "kernel.so")
    except OSError as error:
        raise BackendError(
            f"the cpu backend cannot write or load a kernel in TMPDIR: {error}"
        ) from error


def _open_library(code: bytes) -> ctypes.CDLL:
    with _temporary_library() as library:
        library.write_bytes(code)
        return ctypes.CDLL(str(library))


class Emulator(Driver):
    shares_host_memory = True

    def __init__(self) -> None:
        backends.compiler("cpu")
        self.devices = _DEVICES
        self._lock = threading.Lock()
        self._memory: dict[int, Any] = {}
        order = (settings.text("MIOPY_EMULATOR_ORDER") or _ORDERS[0]).lower()
        if order not in _ORDERS:
            raise BackendError(f"MIOPY_EMULATOR_ORDER: expected one of {_ORDERS}, got {order!r}")
        self.order = _ORDERS.index(order)

    @functools.cached_property
    def _run(self) -> Any:
        (source,) = backends.compiler("cpu").support
        run = _open_library(kernel_cache.compiled(source, _DEVICES[0])).emulator_run
        run.restype = ctypes.c_char_p
        return run

    def load(self, code: bytes, entry: str) -> Any:
        return _open_library(code), entry, code

    def allow_shared(self, function: Any, limit: int) -> int:
        return limit - _static_shared_bytes(function[2])

    def launcher(self, function: Any, arguments: Any) -> Launcher:
        library, entry, _ = function
        geometry: list[int] = []
        if (expected := library.emulator_parameter_bytes()) != len(arguments):
            raise BackendError(
                f"{entry}: expected {expected} bytes of arguments, got {len(arguments)}"
            )

        def configure(launch: PackedLaunch) -> None:
            geometry[:] = *launch.grid, launch.block, launch.shared_bytes

        def submit(stream: int) -> None:
            order = (self.order + _turn.get()) % len(_ORDERS)
            with self._lock:
                failure = self._run(library.emulator_bind, arguments, *geometry, order)
            if failure:
                raise BackendError(f"{entry}: {failure.decode()}")

        return Launcher(configure, submit)

    @contextlib.contextmanager
    def reordered(self, turn: int) -> Iterator[None]:
        token = _turn.set(turn)
        try:
            yield
        finally:
            _turn.reset(token)

    def allocate(self, size: int) -> int:
        try:
            memory = np.empty(max(size, 16), np.uint8)  # malloc aligns these to 16
        except MemoryError:
            raise OutOfMemoryError(f"out of memory, asking for {size:,} bytes") from None
        self._memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    allocate_shared = allocate

    def free(self, address: int) -> None:
        del self._memory[address]

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(destination, source, size)

    def measure(self, work: Callable[[int], None], repeats: int) -> list[float]:
        times: list[float] = []
        while len(times) < repeats and sum(times) < 1e5:
            start = time.perf_counter()
            work(0)
            times.append(1e6 * (time.perf_counter() - start))
        return times


COMPILER, DRIVER = HostCompiler, Emulator
