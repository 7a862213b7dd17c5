"""Points hip-python at ROCm's libraries, and asks them what hip-python cannot."""

import ctypes
import functools
import hashlib
import os
import re
from pathlib import Path

from rocm.bindings.util import paths

from miopy.runtime import archs, rocm_search
from miopy.runtime.source import digest

_search = paths.get_library_path
_FINDERS = {
    "amdhip64": rocm_search.runtime,
    "hiprtc": rocm_search.compiler,
    "amd_comgr": rocm_search.comgr,
}


def library_path(name: str) -> Path:
    return _FINDERS[name]()


def _path_for_bindings(name: str, bundled_location: Path | None = None) -> bytes:
    if name in _FINDERS:
        return os.fsencode(library_path(name))
    return bytes(_search(name, bundled_location))


paths.get_library_path = _path_for_bindings


def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path(name)))


def compiler_version() -> str:
    """The release of the loaded hiprtc, and a hash of all else that bears on the code it makes.

    hiprtcVersion is no use, since it does not follow the release: it gives 9.0 on ROCm 6.3.
    """
    library("amd_comgr")  # so that hiprtc finds this one
    hiprtc, comgr = library_path("hiprtc"), library_path("amd_comgr")
    build = digest(
        hashlib.sha256(hiprtc.read_bytes()).hexdigest(),
        str(comgr.stat().st_size),  # it holds LLVM, and is too large to read at each start
        *(os.environ.get(f"HIPRTC_{step}_OPTIONS_APPEND", "") for step in ("COMPILE", "LINK")),
    )[:8]
    release = ".".join(map(str, rocm_search.version(hiprtc)))
    return f"{release}-{build}" if release else build


@functools.cache
def known_archs() -> list[str]:
    """The archs that hiprtc compiles for. Given any other, it crashes the process."""
    comgr = library("amd_comgr")
    count, name = ctypes.c_size_t(), ctypes.c_char_p()
    comgr.amd_comgr_get_isa_count(ctypes.byref(count))
    listed = []
    for index in range(count.value):
        comgr.amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
        listed.append(archs.of_target((name.value or b"").decode()))
    # That leaves out the generic ones, which crash it too, and those that ROCm 6 does not run on.
    return [arch for arch in listed if re.fullmatch(r"gfx(9|\d\d)[0-9a-f]{2}", arch)]
