"""The backends by name. Each one's bindings are imported when it is first used."""

import functools
import importlib
from typing import Any

from miopy import settings
from miopy.errors import BackendError
from miopy.plan import Device
from miopy.runtime import presence
from miopy.runtime.backend import Compiler, Driver

BACKENDS = ("hip", "cuda", "cpu")
_INSTALL = {"hip": "install ROCm and hip-python>=10", "cuda": 'install the extra "miopy[cuda]"'}


def _module(name: str) -> Any:
    if name not in BACKENDS:
        raise BackendError(f"backend: expected one of {', '.join(BACKENDS)}, got {name!r}")
    try:
        return importlib.import_module(f"miopy.runtime.{name}")
    except ImportError as error:
        raise BackendError(f"the {name} backend is missing ({error}): {_INSTALL[name]}") from error


@functools.cache
def compiler(name: str) -> Compiler:
    return _module(name).COMPILER()  # type: ignore[no-any-return]


@functools.cache
def driver(name: str) -> Driver:
    return _module(name).DRIVER()  # type: ignore[no-any-return]


def target(arch: str) -> Device:
    """What to compile for, given an arch such as gfx942, sm_90 or wave64."""
    arch = arch.strip().lower()
    for prefix, name in (("gfx", "hip"), ("sm_", "cuda"), ("wave", "cpu")):
        if arch.startswith(prefix):
            return compiler(name).target(arch)
    raise BackendError(f"arch: expected one like gfx942, sm_90 or wave64, got {arch!r}")


def default() -> str:
    """MIOPY_BACKEND, else the first backend that has a device."""
    return (settings.text("MIOPY_BACKEND") or _first_available()).lower()


@functools.cache
def _first_available() -> str:
    unusable = []
    for name in BACKENDS[:-1]:
        try:
            driver(name)
        except BackendError as error:
            settings.logger.info("not using %s: %s", name, error)
            if cause := presence.why_unusable(name, error):
                unusable.append(cause)
        else:
            return name
    if unusable:
        settings.warn(
            f"using the emulator, which is slow, since {'; and '.join(unusable)}. "
            "To ask for the emulator, set MIOPY_BACKEND=cpu"
        )
    return BACKENDS[-1]
