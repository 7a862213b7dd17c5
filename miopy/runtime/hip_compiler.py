"""Compiling for AMD GPUs: hiprtc, through hip-python."""

import os
import re
from collections.abc import Iterator
from typing import Any

from miopy.errors import CompileError
from miopy.plan import Device
from miopy.runtime import archs, disassembly, rocm
from miopy.runtime.backend import Attempt, Room
from miopy.runtime.code_object import resources
from miopy.runtime.rtc import RuntimeCompiler
from miopy.runtime.source import Source

# isort: split
# The bindings come after miopy.runtime.rocm, which tells them where their libraries are.
from rocm.bindings import hiprtc

# Asked to negate a vector whose elements were each chosen by a comparison, LLVM may negate only its
# last word. So no pass may pack scalars into vectors, and no source may compare vectors. Unlike
# -fno-slp-vectorize and its kin, these options reach the optimiser of ROCm 6.0 and 6.1 too.
_KEEP_SCALARS = (
    *("-mllvm", "-vectorize-slp=false"),
    *("-mllvm", "-force-vector-width=1"),
    *("-mllvm", "-disable-vector-combine"),
)
_DECLARES_VECTORS = re.compile(r"ext_vector_type|vector_size|Native_vec_|\.data\b")
"""clang's own vectors, and those inside HIP's float2 and its kin."""
_VECTOR_COMPARISON = re.compile(rb"= [fi]cmp [a-z ]+<\d+ x |<\d+ x i1>")
_FLOAT_VECTOR = re.compile(rb"<\d+ x (half|bfloat|float)>")
_TEMPORARY = "TMPDIR", "TMP", "TEMP", "TEMPDIR"
"""LLVM takes the first that is set."""


class HipCompiler(RuntimeCompiler):
    prefix = "hiprtc"
    remedy = "install ROCm, and set ROCM_PATH if it is not in /opt/rocm"
    code_name = "Code"
    options = ("-std=c++17", "-O3", *_KEEP_SCALARS)

    def __init__(self) -> None:
        super().__init__(hiprtc)

    def _version(self) -> str:
        rocm.library("hiprtc")  # first, since the bindings garble the loader's message
        self._call("Version")
        return rocm.compiler_version()

    def target(self, arch: str) -> Device:
        arch = archs.base(arch)
        if arch not in rocm.known_archs():
            known = ", ".join(rocm.known_archs())
            raise CompileError(f"hiprtc {self.version} does not know {arch!r}; it knows {known}")
        most = 64 * 1024
        return Device("hip", arch, archs.wave_size(arch), shared_bytes=most, max_shared_bytes=most)

    def attempts(self, source: Source, arch: str) -> Iterator[Attempt]:
        # kernels/miopy/hip_language.hip says why. Early releases of ROCm 6 lack the option.
        if source.is_built_in:
            yield self._attempt(source, arch, "--hiprtc-no-builtin-header")
        yield from super().attempts(source, arch)

    def check(self, attempt: Attempt, code: bytes) -> None:
        source, arch, _ = attempt
        texts = (source.text, *(text for _, text in source.headers))
        if not source.is_built_in and any(map(_DECLARES_VECTORS.search, texts)):
            self._refuse_vector_comparisons(source, arch)
        # Code of another wave size would load, run and give wrong sums.
        expected, got = archs.wave_size(arch), resources(code, source.entry).wave_size
        if got != expected:
            raise CompileError(
                f"{source.entry}: expected code of wave size {expected} for {arch}, got {got}: "
                "see what HIPRTC_COMPILE_OPTIONS_APPEND holds"
            )

    def room(self, code: bytes, entry: str, arch: str) -> Room:
        used = resources(code, entry)
        return Room(used.max_block, archs.block_shared_bytes(arch) - used.shared_bytes)

    def listings(self, attempt: Attempt, code: bytes) -> dict[str, str]:
        return {".s": disassembly.listing(code, attempt.arch)}

    def _explained(self, log: str) -> str:
        name = next(filter(os.environ.__contains__, _TEMPORARY), _TEMPORARY[0])
        folder = os.environ.get(name, "/tmp")
        if log and not folder.startswith("-"):
            return log
        return (
            f"{super()._explained(log)}\nIt writes its files in {name} ({folder!r}), which must be "
            "a folder with room that this user can write, with no % in its path or - at its start."
        )

    def _refuse_vector_comparisons(self, source: Source, arch: str) -> None:
        as_text = self._attempt(source, arch, "-fgpu-rdc", "-Xclang", "-emit-llvm")
        text = self.run(as_text, result="Bitcode")
        if _VECTOR_COMPARISON.search(text) and _FLOAT_VECTOR.search(text):
            raise CompileError(
                f"{source.entry} compares whole vectors, and hiprtc can give the wrong sign to the "
                "floats that such a comparison selects: compare one element at a time"
            )

    def _compile_program(self, program: Any, options: list[bytes]) -> int:
        return int(self._api.hiprtcCompileProgram(program, len(options), options)[0])

    def _destroy(self, program: Any) -> None:
        self._call("DestroyProgram", program.createRef())
