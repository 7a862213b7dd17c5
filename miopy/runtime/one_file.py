"""A kernel's text with its headers written into it, for people to read."""

import re

from miopy.runtime.source import Source

_TOKEN = re.compile(
    r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"'
    r'|#(?:[ \t]|\\\n|/\*.*?\*/)*(if|endif|pragma[ \t]+once|include\b[^"<]*"([^"\n]+)")'
)
"""A comment or a string; or else a directive that bears on what is included."""
_ORIGIN = re.compile(r'#line 1 (".*")\n')


def one_file(source: Source) -> str:
    """It compiles to the same code, and errors in it still name the original files and lines."""
    headers = dict(source.headers)
    certain: set[str] = set()
    """Those with `#pragma once` that were included under no condition."""

    def expanded(name: str, text: str, within: tuple[str, ...], depth: int) -> str:
        origin, guard, is_once = _ORIGIN.match(text), re.sub(r"\W", "_", name), False

        def replaced(token: re.Match[str]) -> str:
            nonlocal depth, is_once
            directive, wanted = token[1] or "", token[2]
            depth += {"if": 1, "endif": -1}.get(directive, 0)
            if directive.startswith("pragma"):
                is_once = True
                certain.update([name] * (depth == 0))
                return f"#define {guard}"
            if wanted not in headers:
                return token[0]
            body = ""
            if wanted not in certain and within.count(wanted) < 2:  # past that, a guard has held
                body = expanded(wanted, headers[wanted], (*within, wanted), depth)
            line = text.count("\n", 0, token.end())
            return f"{body}\n#line {line} {origin[1]}\n" if origin else body

        body = _TOKEN.sub(replaced, text)
        return f"#ifndef {guard}\n{body}\n#endif" if is_once else body

    return expanded("", source.text, (), 0)
