"""Finding ROCm's runtime, its compiler, and the comgr that holds the compiler's LLVM."""

import contextlib
import ctypes
import importlib
import importlib.machinery
import importlib.util
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from miopy import settings

RUNTIME, COMPILER, COMGR = "amdhip64", "hiprtc", "amd_comgr"
_OLDEST = 6
_MAJORS = range(20, _OLDEST - 1, -1)
"""Those that the loader is asked for."""
_DEFAULT_FOLDER = Path("/opt/rocm/lib")


def version(library: Path) -> tuple[int, ...]:
    """Empty if the name has none, as in PyTorch's wheels."""
    found = re.search(r"\.so\.(\d+(\.\d+)*)", library.name)
    return tuple(map(int, found[1].split("."))) if found else ()


def _copies(folder: Path, name: str) -> list[Path]:
    """Newest first."""
    found = {path.resolve() for path in folder.glob(f"lib{name}.so*") if path.is_file()}
    return sorted(found, key=lambda path: (version(path), path), reverse=True)


def _usable(folder: Path, name: str) -> list[Path]:
    return [path for path in _copies(folder, name) if not () < version(path) < (_OLDEST,)]


def _agree(one: Path, other: Path) -> bool:
    """Whether they are of one release, as far as their names say."""
    return all(a == b for a, b in zip(version(one)[:2], version(other), strict=False))


def _loaded(name: str, preferred: list[Path]) -> Path | None:
    """A copy that this process has loaded: of several, one of `preferred`."""
    mapped = rb"^[^/\n]*(/.*/lib%b\.so[-.\w]*)$" % name.encode()
    lines = re.findall(mapped, Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    found = [Path(os.fsdecode(line)) for line in lines]
    return min(found, key=lambda path: path not in preferred, default=None)


def _pytorch_folders() -> Iterator[Path]:
    """It ships ROCm, or else depends on ROCm's own wheels."""
    if (torch := importlib.machinery.PathFinder.find_spec("torch")) and torch.origin:
        yield Path(torch.origin).parent / "lib"
    if importlib.util.find_spec("rocm_sdk"):
        for path in importlib.import_module("rocm_sdk").find_libraries(RUNTIME):
            yield Path(path).parent


def _folders(name: str) -> Iterator[Path]:
    """Where to look for a library, best first."""
    yield from _pytorch_folders()
    if loaded := _loaded(COMPILER, []):
        yield loaded.parent
    for root in filter(None, map(settings.folder, ("ROCM_PATH", "ROCM_HOME"))):
        yield from (root / "lib", root / "lib64")
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    yield _DEFAULT_FOLDER
    for major in _MAJORS:
        with contextlib.suppress(OSError):
            ctypes.CDLL(f"lib{name}.so.{major}")
            break
    if loaded := _loaded(name, []):
        yield loaded.parent


def _missing(name: str, release: str = f"{_OLDEST} or later") -> RuntimeError:
    return RuntimeError(f"no lib{name}.so of ROCm {release} was found")


def runtime() -> Path:
    """PyTorch's, even before its import: a second runtime would not know its streams."""
    of_pytorch = [path for folder in _pytorch_folders() for path in _copies(folder, RUNTIME)]
    if loaded := _loaded(RUNTIME, of_pytorch):
        return loaded
    for folder in _folders(RUNTIME):
        if found := _usable(folder, RUNTIME):
            compilers = _usable(folder, COMPILER)
            return max(found, key=lambda path: any(_agree(path, each) for each in compilers))
    raise _missing(RUNTIME)


def compiler() -> Path:
    """Of the runtime's release. One that is loaded stays, since hip-python may be bound to it."""
    try:
        runtimes = [runtime()]
    except RuntimeError:  # compiling ahead needs none
        runtimes = []
    beside = [path for each in runtimes for path in _usable(each.parent, COMPILER)]
    if loaded := _loaded(COMPILER, beside):
        return loaded
    elsewhere = (path for folder in _folders(COMPILER) for path in _usable(folder, COMPILER))
    for path in itertools.chain(beside, elsewhere):
        if all(_agree(path, each) for each in runtimes):
            return path
    known = [".".join(map(str, version(each)[:2])) for each in runtimes if version(each)]
    raise _missing(COMPILER, *known)


def comgr() -> Path:
    """The one that the compiler asks for by name, or else that name, for the loader."""
    hiprtc = compiler()
    asked = re.search(rb"libamd_comgr\.so[.\d]*", hiprtc.read_bytes())
    name = Path(asked[0].decode() if asked else "libamd_comgr.so")
    folders = hiprtc.parent, *_folders(COMGR)
    found = [path for folder in folders for path in _copies(folder, COMGR) if _agree(path, name)]
    return _loaded(COMGR, found) or next(iter(found), name)
