"""Values to try for an operator's parameters, from their types."""

import functools
import itertools
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from miopy.problems import Operator

_AXES = ("dim", "axis")


def _kind(annotation: Any) -> Any:
    """A type without its constraints, or its `| None`."""
    if get_origin(annotation) is Annotated:
        return _kind(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        first, *others = (each for each in get_args(annotation) if each is not NoneType)
        return annotation if others else _kind(first)
    return annotation


@functools.cache
def _kinds(operator: type[Operator]) -> dict[str, Any]:
    fields = operator.model_fields.items()
    return {n: _kind(f.annotation) for n, f in fields if n not in ("output_dtype", "save")}


def axis_field(operator: type[Operator]) -> str | None:
    """The parameter that names a dim of the first operand."""
    return next((name for name in _AXES if _kinds(operator).get(name) is int), None)


def choices(operator: type[Operator]) -> list[dict[str, Any]]:
    """Each combination of the literals and switches."""
    options = {
        name: (False, True) if kind is bool else get_args(kind)
        for name, kind in _kinds(operator).items()
        if kind is bool or get_origin(kind) is Literal
    }
    return [dict(zip(options, each, strict=True)) for each in itertools.product(*options.values())]


def moved(operator: type[Operator], kind: type[int | float]) -> dict[str, Any]:
    """The parameters of one type, away from their defaults."""
    values = {}
    for name, each in _kinds(operator).items():
        if each is kind and name not in _AXES:
            default = operator.model_fields[name].default
            usual = default if isinstance(default, int | float) else 0
            values[name] = usual * 0.25 + 0.375 if kind is float else (usual or 2) + 1
    return values


def required(operator: type[Operator]) -> dict[str, Any]:
    """A value for each parameter that has no default."""
    values = choices(operator)[0] | moved(operator, float) | moved(operator, int)
    if axis := axis_field(operator):
        values[axis] = -1
    return {name: v for name, v in values.items() if operator.model_fields[name].is_required()}
