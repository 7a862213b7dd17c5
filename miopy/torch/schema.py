"""A request as a custom operator's arguments: its integers, its floats, and JSON for the rest.

An export of a plugin's operator stores that JSON, so it has a version.
"""

import functools
import hashlib
import json
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor

from miopy import dtypes
from miopy.arrays.torch_private import constant_in_graphs
from miopy.errors import MiopyError
from miopy.problems import Problem
from miopy.torch.op import Op

SCHEMA = "(Tensor[] tensors, SymInt[] integers, float[] floats, str form) -> Tensor[]"
FORMAT_VERSION = 1
_NUMBERS = {"int": int, "float": float}


def form_of(value: Any, integers: list[Any], floats: list[Any]) -> Any:
    """`value` with a type in place of each number, which is added to one of the lists."""
    if isinstance(value, tuple):
        return tuple([form_of(item, integers, floats) for item in value])
    if isinstance(value, bool) or not isinstance(value, (int, float, SymInt, SymFloat)):
        return value
    is_integer = isinstance(value, (int, SymInt))
    (integers if is_integer else floats).append(value)
    return int if is_integer else float


def filled(form: Any, integers: Iterator[Any], floats: Iterator[Any]) -> Any:
    if isinstance(form, tuple | list):
        return tuple(filled(item, integers, floats) for item in form)
    return next(integers) if form is int else next(floats) if form is float else form


def _to_json(value: type | bytes | torch.dtype) -> Any:
    if isinstance(value, bytes):
        return {"json": value.decode()}
    return {"number": value.__name__} if isinstance(value, type) else dtypes.name_of(value)


def _from_json(members: dict[str, Any]) -> Any:
    if "json" in members:
        return members["json"].encode()
    return _NUMBERS[members["number"]] if "number" in members else members


@functools.lru_cache(1024)
def _dumps(form: Any, sources: str) -> str:
    document = {"version": FORMAT_VERSION, "sources": sources, "request": form}
    return json.dumps(document, default=_to_json)


@constant_in_graphs
def _text(form: Any, sources: str) -> str:
    return _dumps(form, sources)


@functools.lru_cache(1024)
def _loads(text: str) -> Any:
    document = json.loads(text, object_hook=_from_json)
    if document["version"] != FORMAT_VERSION:
        raise MiopyError(f"this graph is of version {document['version']}, from a later miopy")
    return document["request"]


def call(op: Op, operator: Any, tensors: Sequence[Tensor], request: Any) -> list[Tensor]:
    integers: list[Any] = []
    floats: list[Any] = []
    form = _text(form_of(request, integers, floats), op.sources)
    return list(operator(list(tensors), integers, floats, form))


def request_of(integers: Sequence[Any], floats: Sequence[float], form: str) -> Any:
    """What `call` was given, with plain tuples for named ones."""
    return filled(_loads(form), iter(integers), iter(floats))


@functools.cache
def _package_digest(package: str) -> bytes:
    module = sys.modules.get(package)
    files = [file for each in getattr(module, "__path__", ()) for file in Path(each).rglob("*.py")]
    files = sorted(files) or [Path(getattr(module, "__file__", None) or "")]
    try:
        texts = [file.read_bytes() for file in files]
    except OSError:  # as in a notebook
        return uuid.uuid4().bytes
    return hashlib.sha256(
        b"".join([str(getattr(module, "__version__", "")).encode(), *texts])
    ).digest()


def sources_digest(operator: type[Problem]) -> str:
    """A hash of the packages that declare an operator, miopy among them.

    torch.compile keys its disk cache by a graph's text, but stores what was traced through the
    declaration: results' layouts, saved tensors and the backward. So the text holds this.
    """
    declaring = (base for base in operator.__mro__ if issubclass(base, Problem))
    packages = sorted({base.__module__.partition(".")[0] for base in declaring})
    return hashlib.sha256(b"".join(map(_package_digest, packages))).hexdigest()[:16]
