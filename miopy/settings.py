"""Environment variables and the logger.

A variable is read when a problem is first prepared, and but for MIOPY_STRICT never again.
"""

import ctypes
import functools
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter, ValidationError

from miopy.errors import MiopyError, MiopyWarning

logger = logging.getLogger("miopy")
_PACKAGE = f"{Path(__file__).parent}{os.sep}"
_PER_CALL = [
    f"MIOPY_{name}".encode()
    for name in (
        *("BACKEND", "SOLVER", "BETA_API", "CACHE_DIR", "DB_DIR"),
        *("LOG_COMMANDS", "LOG_LEVEL", "CHECK_NUMERICS"),
    )
]
_getenv = ctypes.PyDLL(None).getenv  # os.environ takes ten times as long over an unset one
_getenv.restype = ctypes.c_char_p
_warned: dict[Hashable, object] = {}


def text(name: str) -> str | None:
    """The value of a variable, or None if it is unset or blank."""
    return os.environ.get(name, "").strip() or None


def snapshot() -> tuple[bytes | None, ...]:
    """The variables that bear on how a call is prepared."""
    return tuple(map(_getenv, _PER_CALL))


@functools.lru_cache(16)
def _as_bool(value: str) -> bool:
    return TypeAdapter(bool).validate_python(value)


def is_strict() -> bool:
    """MIOPY_STRICT, quickly enough for every call."""
    return _getenv(b"MIOPY_STRICT") is not None and flag("MIOPY_STRICT")


def flag(name: str, default: bool = False) -> bool:
    value = text(name)
    if value is None:
        return default
    try:
        return _as_bool(value)
    except ValidationError:
        raise MiopyError(f"{name}: expected 0 or 1, got {value!r}") from None


def folder(name: str) -> Path | None:
    value = text(name)
    return Path(os.path.expanduser(value)) if value else None  # noqa: PTH111 (never raises)


def _user_folder(locate: Callable[[str], Path]) -> Path:
    try:
        if (path := locate("miopy")).is_absolute():
            return path
    except RuntimeError:
        pass
    # A user with no home folder, as under some containers and batch systems.
    return Path(tempfile.gettempdir(), f"miopy-{os.geteuid()}")


def cache_dir() -> Path:
    return folder("MIOPY_CACHE_DIR") or _user_folder(platformdirs.user_cache_path)


def database_dir() -> Path:
    base = folder("MIOPY_CACHE_DIR") or _user_folder(platformdirs.user_data_path)
    return folder("MIOPY_DB_DIR") or base / "tuning"


def configure_logging() -> None:
    """Send the log to standard error if MIOPY_LOG_LEVEL asks for it."""
    level = text("MIOPY_LOG_LEVEL")
    if level is None:
        return
    if level.upper() not in logging.getLevelNamesMapping():
        raise MiopyError(f"MIOPY_LOG_LEVEL: expected debug, info, warning or error, got {level!r}")
    logger.setLevel(level.upper())
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("miopy %(levelname)s: %(message)s"))
        logger.addHandler(handler)


def warn(message: str, category: type[Warning] = MiopyWarning, further: int = 0) -> None:
    """Warn, pointing at the nearest line that is not miopy's, or so many callers `further`."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level + further)


def warn_once(topic: Hashable, message: str) -> None:
    """Warn the first time that any thread meets `topic`; log it after that."""
    if _warned.setdefault(topic, ticket := object()) is ticket:
        warn(message)
    else:
        logger.info(message)
