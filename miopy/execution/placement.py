"""Holding a call's arrays against its problem, and working out where it runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from miopy import arrays
from miopy.arrays import HOST, Place, View
from miopy.errors import MiopyError, OperandError
from miopy.problems import Problem
from miopy.runtime.handle import Handle

WORKSPACE = "workspace"


class Placement(NamedTuple):
    views: dict[str, View]
    place: Place
    """Where the arrays are."""
    handle: Handle


def _check_names(problem: Problem, given: Mapping[str, Any]) -> None:
    expected = f"this {problem.operator.op} takes {', '.join(problem.operands)}"
    for name in given:
        if name not in problem.operands and name != WORKSPACE:
            raise OperandError(f"{name}: no such operand; {expected}")
    for name in problem.inputs:
        if name not in given:
            raise OperandError(f"{name}: no array was given; {expected}")


def or_default(handle: Handle | None, where: Place = HOST) -> Handle:
    """The handle that was given, else one for arrays that are in the place `where`."""
    if handle is None:
        return Handle() if where == HOST else Handle(*where)
    if not isinstance(handle, Handle):
        raise MiopyError(f"handle: expected a miopy.Handle, got {handle!r}")
    return handle


def views_of(given: Mapping[str, Any]) -> dict[str, View]:
    return {name: arrays.view(array, name) for name, array in given.items()}


def place(problem: Problem, views: dict[str, View], handle: Handle | None) -> Placement:
    _check_names(problem, views)
    for name, tensor in problem.operands.items():
        if name in views and not views[name].layout.matches(tensor.layout):
            raise OperandError(f"{name}: expected {tensor.layout}, got {views[name].layout}")
    for name in (*problem.outputs, WORKSPACE):
        if name in views and not views[name].writable:
            raise OperandError(f"{name}: expected a writable array, got a read-only one")
    first = next(iter(problem.inputs))
    where = views[first].place
    for name, view in views.items():
        if view.place != where:
            raise OperandError(
                f"{name}: expected an array on {where}, like {first}, got one on {view.place}"
            )
    handle = or_default(handle, where)
    if where not in (HOST, handle._context.place):
        raise OperandError(
            f"{first}: expected an array on the host or on the handle's "
            f"{handle._context.place}, got one on {where}"
        )
    return Placement(views, where, handle)
