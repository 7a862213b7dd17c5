"""What a problem's tuning records are keyed by, and which folders hold them."""

import enum
import functools
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from miopy import symbolic
from miopy.problems import Problem
from miopy.problems.declaration import parameter_names
from miopy.runtime.source import digest

Key = dict[str, Any]
Unwritten = Mapping[str, Mapping[str, object]]
"""By database, the folders that a process holds in memory since it could not store them."""

_NO_BEARING_ON_SPEED = ("output_dtype", "ignore_index")
_SETTLED_NS = 2 * 10**9
"""A folder that changed more lately might change again within one tick of its clock."""


class _Side(enum.Enum):
    INPUTS = "inputs"
    OUTPUTS = "outputs"


def keys_of(problem: Problem) -> list[Key]:
    """The key to store under, and then each other that this problem's records may have.

    A key is the problem without what does not bear on speed, with its default layouts filled in. It
    has the plainest spelling, and no parameter that is at its default. Release 0.1.0 kept the
    spelling that it was given, and all parameters that the operator then had.
    """
    operator = problem.operator
    fields = type(operator).model_fields
    values = {
        name: value
        for name in parameter_names(type(operator))
        if not isinstance(value := getattr(operator, name), float)
        and name not in _NO_BEARING_ON_SPEED
    }
    plain = {name for name, value in values.items() if not symbolic.holds_symbols(value)}
    dumped = values | operator.__pydantic_serializer__.to_python(
        operator, mode="json", include=plain
    )
    defaults = {name: fields[name].get_default(call_default_factory=True) for name in values}
    given = {name: dumped[name] for name in values if dumped[name] is not None}
    usual = [name for name in given if values[name] == defaults[name]]
    unset = {name: None for name in values if name not in given and defaults[name] is not None}
    layouts = {
        side: {name: [list(t.shape), list(t.strides), t.dtype] for name, t in operands.items()}
        for side, operands in (("inputs", problem.inputs), ("outputs", problem.outputs))
    }
    return [
        {"op": operator.stored_name}
        | {n: v for n, v in (given | spelling).items() if v is not None and n not in usual[kept:]}
        | ({} if kept else unset)
        | layouts
        for spelling in operator.spellings()
        for kept in range(len(usual) + 1)
    ]


def text_of(key: Key) -> str:
    return json.dumps(key, sort_keys=True, default=symbolic.current)


def folder_name(key: Key, device: str) -> str:
    return digest(text_of(key), device)


def existing_folders(root: str, keys: list[Key], device: str, unwritten: Unwritten) -> list[str]:
    """Those in the database at `root`. A recording looks again at each replay, in one step."""
    numbers: list[Any] = []

    def template(value: Any) -> str:
        """JSON for `format`. A field is a symbol's place in `numbers`, or a side's name."""

        def field(part: Any) -> str:
            if isinstance(part, _Side):
                return f"\0{part.value}\0"
            numbers.append(part)
            return f"\0{len(numbers) - 1}\0"

        text = json.dumps(value, sort_keys=True, default=field)
        return re.sub(r'"\\u0000(\w+)\\u0000"', r"{\1}", re.sub("[{}]", r"\g<0>\g<0>", text))

    # All the keys have the same layouts, which are most of the work of spelling one out.
    sides = [template(keys[0][side.value]) for side in _Side]
    wholes = [template(key | {side.value: side for side in _Side}) for key in keys]
    found = symbolic.call(_stamps, root, device, unwritten, sides, wholes, numbers)
    return [name for name, _ in symbolic.pinned(found)]


def _stamps(
    root: str,
    device: str,
    unwritten: Unwritten,
    sides: list[str],
    wholes: list[str],
    numbers: list[Any],
) -> tuple[tuple[str, int], ...]:
    """Each folder that there is, and when it last changed."""
    listed, held = _folders(root), unwritten.get(root, ())
    if not (listed or held):
        return ()
    inputs, outputs = (side.format(*numbers) for side in sides)
    names = [digest(key.format(*numbers, inputs=inputs, outputs=outputs), device) for key in wholes]
    return tuple([(n, _changed(f"{root}/{n}")) for n in names if n in listed or n in held])


def _changed(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116 (Path would double the cost)
    except OSError:
        return 0


def _folders(root: str) -> frozenset[str]:
    if not os.access(root, os.R_OK):  # as a rule; an exception would cost several times as much
        return frozenset()
    changed = _changed(root)
    is_settled = time.time_ns() - changed > _SETTLED_NS
    return (_listing if is_settled else _listing.__wrapped__)(root, changed)


@functools.lru_cache(4)
def _listing(root: str, changed: int) -> frozenset[str]:
    with suppress(OSError):
        return frozenset(os.listdir(root))  # noqa: PTH208 (only the names are wanted)
    return frozenset()
