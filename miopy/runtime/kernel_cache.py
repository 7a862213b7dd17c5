"""Compiled kernels on disk: one checksummed file for each source, arch and compiler version."""

import hashlib
import os
import stat
import time
from pathlib import Path

from miopy import settings
from miopy.errors import CompileError
from miopy.plan import Device
from miopy.runtime import backends, files
from miopy.runtime.backend import Attempt
from miopy.runtime.source import Source, digest

MAGIC = b"miopy kernel 1\n"
MAX_BYTES = 64 << 20


def user_folder() -> Path:
    return settings.cache_dir() / "kernels"


def path_of(source: Source, device: Device, folder: Path) -> Path:
    compiler = backends.compiler(device.backend)
    name = f"{source.entry}-{digest(source.digest, *compiler.options)}"
    return folder / device.arch / compiler.version / name


def _header(path: Path, code: bytes) -> bytes:
    # The arch and name are part of the checksum, so that a misplaced file fails it.
    return MAGIC + hashlib.sha256(f"{path.parts[-3]}/{path.name}".encode() + code).digest()


def read(path: Path) -> bytes | None:
    """The code in a cache file, or None if it is missing or damaged."""
    try:
        content = files.read(path, MAX_BYTES)
    except OSError:
        return None
    code = content[len(_header(path, b"")) :]
    if content.startswith(_header(path, code)):
        return code
    settings.warn_once("storage", f"{path} is damaged, so its kernel is compiled again")
    return None


def write(path: Path, code: bytes) -> bool:
    return files.store(path, _header(path, code) + code)


def _is_private(folder: Path) -> bool:
    """Whether nobody else can put code in `folder`. One that is yet to be made will be private."""
    try:
        status = folder.stat()
    except OSError:
        return True
    if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return True
    settings.warn_once(
        "storage",
        f"{folder} is not used, since other users can write it: chmod it to 700, "
        "or set MIOPY_CACHE_DIR",
    )
    return False


def _from_system_cache(source: Source, device: Device) -> bytes | None:
    root = settings.folder("MIOPY_SYSTEM_CACHE")
    if root is None:
        return None
    if not os.access(root / "kernels", os.R_OK | os.X_OK):
        settings.warn_once(
            "system cache", f"MIOPY_SYSTEM_CACHE: {root} holds no kernels that this user can read"
        )
        return None
    exact = path_of(source, device, root / "kernels")
    if code := read(exact):
        return code
    # Host code is tied to its machine's libraries; GPU code only to its arch.
    others = () if device.backend == "cpu" else exact.parents[1].glob(f"*/{exact.name}")
    for other in sorted(others, reverse=True):
        if code := read(other):
            settings.warn_once(
                "system cache",
                f"using kernels in {root} that compiler version {other.parent.name} made; "
                f"this machine has {exact.parent.name}",
            )
            return code
    return None


def build(source: Source, device: Device) -> tuple[Attempt, bytes | CompileError]:
    start = time.perf_counter()
    attempt, result = backends.compiler(device.backend).build(source, device.arch)
    if isinstance(result, bytes):
        seconds = time.perf_counter() - start
        settings.logger.info("compiled %s for %s in %.2f s", source.entry, device.arch, seconds)
    return attempt, result


def compile_now(source: Source, device: Device) -> bytes:
    _, result = build(source, device)
    if isinstance(result, CompileError):
        raise result
    return result


def compiled(source: Source, device: Device) -> bytes:
    """The code for `source`: from the system cache, the user's cache, or the compiler."""
    if code := _from_system_cache(source, device):
        return code
    folder = user_folder()
    if not _is_private(folder):
        return compile_now(source, device)
    path = path_of(source, device, folder)
    if not (code := read(path)):
        write(path, code := compile_now(source, device))
    return code
