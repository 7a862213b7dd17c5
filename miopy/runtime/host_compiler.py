"""Compiling for the emulator: the system's C++ compiler."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from miopy import settings
from miopy.errors import BackendError, CompileError
from miopy.plan import Device
from miopy.runtime import host_library
from miopy.runtime.arguments import MAX_BLOCK
from miopy.runtime.backend import Attempt, Compiler, Room
from miopy.runtime.host_library import SPACING
from miopy.runtime.source import Source, digest

DEVICES = [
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
_EMULATOR = Path(__file__).parent / "emulator"
_FAR_FENCE_BYTES = 256 << 20
"""The addresses past a plugin's shared memory that are kept free, to catch a wild index."""
_LEAN = "-nodefaultlibs", "-lm", "-lc", "-lgcc", "-Wl,--no-undefined"
"""Linking with the C++ library is a third of a small compile, and few kernels need it."""
_CHECK_ALIGNMENT = "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"

_SPECIFIER = r"(?:(?:const|volatile|__device__|\w+\s*\([^;{}]*?\))[\s\\]+)"
_STORAGE = re.compile(
    r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"'
    rf"|\b(?:(extern|static)[\s\\]+({_SPECIFIER}*)__shared__"
    rf"|__shared__[\s\\]+({_SPECIFIER}*)(extern|static))\b((?:[^;{{}}\n]|\n(?!\s*#))*)"
)
"""A comment or a string; or else a shared variable with a storage class, up to its end."""
_UNSIZED = re.compile(r"(\w+)(\s*\[\s*\](?:\s*\[[^]]*\])*)")


def _for_the_host(text: str) -> str:
    """`__shared__` is a macro for `static`, which takes no other storage class.

    An extern array becomes a reference to the dynamic shared memory.
    """

    def rewritten(found: re.Match[str]) -> str:
        if not (storage := found[1] or found[4]):
            return found[0]
        head, rest = found[0][: found.start(5) - found.start()], found[5]
        head = re.sub(rf"\b{storage}\b", "", head, count=1)
        if storage == "static":
            return head + rest
        reference = r"(&\1)\2 = (decltype(\1))emulator_dynamic_shared"
        return head.replace("__shared__", "static") + _UNSIZED.sub(reference, rest)

    return _STORAGE.sub(rewritten, text) if "__shared__" in text else text


class HostCompiler(Compiler):
    options = (
        *("-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fdata-sections"),
        *("-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions", "-fvisibility=hidden"),
        *("-fno-threadsafe-statics", "-fstack-clash-protection", f"-DEMULATOR_SPACING={SPACING}"),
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
        texts = {path.name: path.read_text("utf-8") for path in sorted(_EMULATOR.glob("*.?pp"))}
        self._prelude = tuple((name, texts[name]) for name in ("thread.hpp", "prelude.hpp"))
        self.version = digest(
            str(banner.stdout), *self._command, platform.machine(), *texts.values()
        )[:12]
        worker = texts.pop("worker.cpp")
        self.support = (Source(worker, "emulator_start", digest(worker), True, (*texts.items(),)),)

    def _has(self, option: str) -> bool:
        """Whether CXX has an option that starts so."""
        return any(word.startswith(option) for word in self._command)

    def target(self, arch: str) -> Device:
        for device in DEVICES:
            if device.arch == arch:
                return device
        raise CompileError(f"the emulator does not know {arch!r}; it knows wave32, wave64")

    def attempts(self, source: Source, arch: str) -> Iterator[Attempt]:
        sanitizes = self._has("-fsanitize=")
        unless_given = [each for each in ("-O1", *["-g"] * sanitizes) if not self._has(each[:2])]
        options = *unless_given, *self.options
        if source in self.support:
            yield Attempt(source, arch, (*options, "-O2"))
            return
        plain, fuller = self._with_entry(source), source.with_language
        yield Attempt(plain, arch, (*options, "-Wfatal-errors", *(() if sanitizes else _LEAN)))
        if fuller:
            headers = tuple((name, _for_the_host(text)) for name, text in fuller.headers)
            rewritten = self._with_entry(fuller._replace(headers=headers))
            yield Attempt(rewritten, arch, (*options, *(() if sanitizes else _CHECK_ALIGNMENT)))
        else:
            yield Attempt(plain, arch, options)

    def _with_entry(self, source: Source) -> Source:
        fence = SPACING if source.is_built_in else _FAR_FENCE_BYTES
        entry = f"EMULATOR_ENTRY({source.entry}, {fence}, {SPACING})\n"
        kernel, *description = source.text.rpartition("MIOPY_DESCRIBE")  # which overloads its name
        text = "".join(('#include "prelude.hpp"\n', kernel, entry, *description))
        return source._replace(text=text, headers=(*self._prelude, *source.headers))

    def run(self, attempt: Attempt) -> bytes:
        source, _, options = attempt
        with host_library.in_tmpdir(), tempfile.TemporaryDirectory(prefix="miopy-") as folder:
            main, output = Path(folder, "kernel.cpp"), Path(folder, "kernel.so")
            for name, text in (*source.headers, (main.name, source.text)):
                main.with_name(name).write_text(text, "utf-8")
            command = [*self._command, str(main), *options, "-o", str(output)]
            variables = os.environ | {"TMPDIR": folder}
            done = subprocess.run(command, capture_output=True, check=False, env=variables)
            if done.returncode:
                log = done.stderr.decode(errors="replace")
                raise CompileError(f"{source.entry} does not compile for the host:\n{log}")
            return output.read_bytes()

    def check(self, attempt: Attempt, code: bytes) -> None:
        if attempt.source in self.support:
            return
        shared = host_library.static_shared_bytes(code)
        if shared > (limit := self.target(attempt.arch).shared_bytes):
            raise CompileError(
                f"{attempt.source.entry}: expected at most {limit} bytes of shared memory, "
                f"got {shared}"
            )

    def room(self, code: bytes, entry: str, arch: str) -> Room:
        static = host_library.static_shared_bytes(code)
        return Room(MAX_BLOCK, self.target(arch).max_shared_bytes - static)

    def listings(self, attempt: Attempt, code: bytes) -> dict[str, str]:
        as_text = attempt._replace(options=(*attempt.options, "-S"))
        return {".s": self.run(as_text).decode(errors="replace")}
