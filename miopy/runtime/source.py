"""A kernel as a text and its headers, the same for every compiler."""

import functools
import hashlib
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from miopy.errors import CompileError
from miopy.plan import KERNELS, Device, Kernel
from miopy.runtime import files

MAX_SOURCE_BYTES = 16 << 20
_GAP = r"(?:[ \t]|\\\n|/\*[^\n]*?\*/)*"
_INCLUDE = re.compile(
    rf'^((?:.*\*/)?[ \t]*#{_GAP}include\b{_GAP})(?:[<"]([^">\n]+)[">]|\w+)', re.MULTILINE
)
_HAS_INCLUDE = re.compile(r'\b__has_include\s*\(\s*[<"]([^">\n]+)[">]\s*\)')
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_NOT_FOUND = (
    "{} is neither beside this file nor one of miopy's headers; kernels cannot include system "
    "headers, but for hip/hip_runtime.h and a few others that the manual lists"
)
_STANDARD = re.compile(
    r"hip/hip_(runtime|fp16|bfloat16|vector_types)\.h"
    r"|(assert|float|limits|math|stddef|stdint|stdio)\.h"
    r"|c(assert|float|limits|math|stddef|stdint|stdio)"
)
"""The headers that language/standard.hip stands for."""

Headers = tuple[tuple[str, str], ...]
"""The name and text of each."""


class Source(NamedTuple):
    text: str
    entry: str
    digest: str
    """A hash of the texts without their paths, and so the same wherever miopy is installed."""
    is_built_in: bool = False
    """Whether all of its files are miopy's."""
    headers: Headers = ()
    with_language: "Source | None" = None
    """A plugin's kernel after the whole of kernels/language, should it not compile as it is."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


class _Gathered:
    """A kernel's files, as numbered headers that include one another by those names.

    Only the names are changed. Which includes count, and how often, is left to the compiler.
    """

    def __init__(self, paths: tuple[Path, ...]) -> None:
        self._names: dict[Path, str] = {}
        self._texts: dict[str, str] = {}
        self._headers: dict[str, str] = {}
        """As `_texts`, with the paths that the compiler's messages need."""
        *first, source = paths
        own = self._add(source)
        self.includes = _including([*map(self._add, first), own])
        ours = KERNELS.resolve()
        self.is_built_in = all(path.is_relative_to(ours) for path in self._names)
        public = sorted(path for path in self._names if path.parent == ours / "miopy")
        self.ours = _including([self._names[path] for path in public])
        """miopy's headers, which stand before the kernel's macros to be safe from them."""
        # Tuning records store this, and that of a lone file is of its lines alone.
        lines = self._texts.pop(own).split("\n")
        others = (part for pair in self._texts.items() for part in pair)
        self.digest = digest(*lines, *others, *([self.includes] if first else []))
        self.headers = tuple(self._headers.items())

        # miopy supplies the rest, which is no part of the kernel.
        self._texts.clear()
        self.signature = self._supply("signature.hip")
        self.language = self._supply("language/language.hip") if not self.is_built_in else ("", ())
        self.supplied = digest(*self._texts.values())

    def _supply(self, path: str) -> tuple[str, Headers]:
        """The line that includes it, and the headers that it adds."""
        known = len(self._headers)
        line = _including([self._add(KERNELS / path)])
        return line, tuple(self._headers.items())[known:]

    def _add(self, path: Path) -> str:
        real = path.resolve()
        if real in self._names:
            return self._names[real]
        try:
            content = io.BytesIO(files.read(real, MAX_SOURCE_BYTES))
            text = io.TextIOWrapper(content, "utf-8-sig").read()
        except (OSError, UnicodeError) as error:
            raise CompileError(f"cannot read the kernel source {path}: {error}") from error
        name = self._names[real] = f"miopy_file_{len(self._names)}.hip"

        def find(wanted: str) -> Path | None:
            near = (folder / wanted for folder in (path.parent, real.parent, KERNELS))
            return next(filter(os.path.isfile, near), None)

        def renamed(include: re.Match[str]) -> str:
            if (wanted := include[2]) and (found := find(wanted)):
                return f'{include[1]}"{self._add(found)}"'
            if wanted and _STANDARD.fullmatch(wanted):
                return f'{include[1]}"{self._add(KERNELS / "language" / "standard.hip")}"'
            # A header that fails only if the compiler comes to it.
            refusal = f"miopy_refusal_{len(self._headers)}.hip"
            line = include.string.count("\n", 0, include.start()) + 1
            why = _NOT_FOUND.format(wanted) if wanted else "expected a file's name, got a macro"
            self._headers[refusal] = f"#error {_quoted(f'{real}:{line}: {why}')}\n"
            return f'{include[1]}"{refusal}"'

        text = _HAS_INCLUDE.sub(lambda asked: "1" if find(asked[1]) else "0", text)
        text = self._texts[name] = _INCLUDE.sub(renamed, text)
        self._headers[name] = f"#line 1 {_quoted(str(real))}\n{text}\n"
        return name


def _quoted(text: str) -> str:
    """A string literal that any compiler takes, whatever a path holds."""
    legible = text.encode(errors="backslashreplace").decode()
    return '"' + re.sub(r'[\\"\x00-\x1f]', lambda odd: f"\\{ord(odd[0]):03o}", legible) + '"'


def _including(names: list[str]) -> str:
    return "".join(f'#include "{name}"\n' for name in names)


_gather = functools.cache(_Gathered)


def _files_of(kernel: Kernel) -> _Gathered:
    return _gather(tuple(Path(path).absolute() for path in (*kernel.includes, kernel.source)))


def files_digest(kernel: Kernel) -> str:
    """A hash of every file that a kernel is made of."""
    return _files_of(kernel).digest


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
    gathered = _files_of(kernel)
    before, after, headers = first + gathered.ours, gathered.includes, gathered.headers
    # The emulator's tests vouch for the plans of the built-in kernels.
    if device.backend == "cpu" or not gathered.is_built_in:
        line, added = gathered.signature
        before, headers = before + line, headers + added
        after += f"MIOPY_DESCRIBE({kernel.name})\n"
    text = f'{before}#line 1 "<macros>"\n{own}{after}'
    whole = digest(kernel.name, first, own, gathered.digest, gathered.supplied)
    line, added = gathered.language
    source = Source(text, kernel.name, whole, gathered.is_built_in, headers)
    if not line:
        return source
    fuller = source._replace(text=first + line + text[len(first) :], headers=headers + added)
    return source._replace(with_language=fuller)
