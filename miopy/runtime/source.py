"""A kernel as one self-contained text, the same for every compiler."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from miopy.errors import CompileError
from miopy.plan import KERNELS, Device, Kernel

_INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^">]+)[">]')
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Source(NamedTuple):
    text: str
    entry: str
    digest: str
    """A hash of the text without its paths, and so the same wherever miopy is installed."""
    is_built_in: bool = False
    """Whether all of its files are miopy's."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def _lines(path: Path, seen: set[Path]) -> Iterator[str]:
    """The lines of a file with its includes in place, each file once."""
    path = path.resolve()
    if path in seen:
        return
    seen.add(path)
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise CompileError(f"cannot read the kernel source {path}: {error}") from error
    quoted = json.dumps(str(path), ensure_ascii=False)
    yield f"#line 1 {quoted}"
    for number, line in enumerate(lines, 1):
        if include := _INCLUDE.match(line):
            found = [f / include[1] for f in (path.parent, KERNELS) if (f / include[1]).is_file()]
            if not found:
                raise CompileError(
                    f"{path}:{number}: {include[1]} is neither beside this file nor one of "
                    "miopy's headers; kernels cannot include system headers"
                )
            yield from _lines(found[0], seen)
            yield f"#line {number + 1} {quoted}"
        else:
            yield "" if _PRAGMA_ONCE.match(line) else line


class _Expanded(NamedTuple):
    headers: str
    body: str
    digest: str
    is_built_in: bool


@functools.cache
def _expand(paths: tuple[Path, ...]) -> _Expanded:
    """miopy's headers are set apart, to stand before the kernel's macros and be safe from them."""
    included: set[Path] = set()
    for path in paths:
        list(_lines(Path(path), included))
    seen: set[Path] = set()
    ours = sorted(path for path in included if path.parent == (KERNELS / "miopy").resolve())
    headers, body = (
        [line for p in part for line in _lines(Path(p), seen)] for part in (ours, paths)
    )
    content = (line for line in (*headers, *body) if not line.startswith("#line "))
    is_built_in = all(path.is_relative_to(KERNELS.resolve()) for path in included)
    return _Expanded("\n".join(headers), "\n".join(body), digest(*content), is_built_in)


def files_digest(kernel: Kernel) -> str:
    """A hash of every file that a kernel is made of."""
    return _expand((*kernel.includes, kernel.source)).digest


def _define(kernel: Kernel, macros: Mapping[str, int | str]) -> str:
    for name in (kernel.name, *macros):
        if not _IDENTIFIER.fullmatch(name):
            raise CompileError(f"{kernel.source}: expected an identifier, got {name!r}")
    text = ""
    for name, value in sorted(macros.items()):
        if re.search(r"[\r\n\\]", str(value)):
            raise CompileError(f"{kernel.source}: expected one line for {name}, got {value!r}")
        text += f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
    return text


def assemble(kernel: Kernel, device: Device, aligned: bool) -> Source:
    """The text to compile. `aligned` promises that each tensor starts on a 16-byte boundary."""
    platform = {
        f"MIOPY_{device.backend.upper()}": 1,
        "MIOPY_WAVE_SIZE": device.wave_size,
        "MIOPY_ALIGNED": aligned,
    }
    first, own = _define(kernel, platform), _define(kernel, kernel.defines)
    headers, body, files, is_built_in = _expand((*kernel.includes, kernel.source))
    text = f'{first}{headers}\n#line 1 "<macros>"\n{own}{body}'
    return Source(text, kernel.name, digest(kernel.name, first, own, files), is_built_in)
