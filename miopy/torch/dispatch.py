"""The way of one call: to a prepared launch, to a custom operator, or to a fallback."""

from enum import Enum
from functools import partial
from typing import Any

import numpy as np
import pydantic_core
import torch
from pydantic import ValidationError
from torch import SymFloat, SymInt, Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from miopy.arrays.torch_private import (
    DisableTorchFunction,
    constant_in_graphs,
    dispatch_modes,
    dual_level,
    has_function_modes,
    is_making_graph,
    whole_or_eager,
    without_transforms,
)
from miopy.execution import cache, forms, planning
from miopy.torch import custom_ops, families, kinds, modes
from miopy.torch.op import Names, Op, Request, Tensors, Values, Warn, wanted_of
from miopy.torch.routes import Route, route_of

_CONSTANTS = (str, int, float, bool, type(None), torch.dtype)
_NUMPY = {np.float32, np.float64, np.int32, np.int64}
_USUAL = {*_CONSTANTS, *_NUMPY}
_SEQUENCES = {tuple, list, torch.Size}
_are_integers = {int}.issuperset
_PLAIN = kinds.PLAIN
_calls = cache.calls


@whole_or_eager
def run(op: Op, names: Names, tensors: Tensors, values: Values, is_usual: bool = False) -> Any:
    if not is_usual:
        if is_dynamo_compiling() or dispatch_modes() or has_function_modes() or dual_level() >= 0:
            return _run_unusual(op, names, tensors, values)
        for value in values:
            if type(value) not in _USUAL:
                return _run_with_sizes(op, names, tensors, values)
    first = tensors[0]
    if type(first) not in _PLAIN:
        return _run_unusual(op, names, tensors, values)
    try:
        known = _calls(op, names, first.shape, is_grad_enabled(), *values)
    except RuntimeError:  # a nested tensor has no shape
        return _run_unusual(op, names, tensors, values)
    for serves, route in known:
        if serves(*tensors):
            return route(*tensors)
    return _run_new(op, names, tensors, values, known)


def _run_with_sizes(op: Op, names: Names, tensors: Tensors, values: Values) -> Any:
    """A cache key would keep a tensor and its graph alive, and take (1.0,) for (1,)."""
    keys = []
    for value in values:
        if type(value) in _SEQUENCES and _are_integers(map(type, value)):
            value = tuple(value)
        elif type(value) not in _USUAL:
            return _run_unusual(op, names, tensors, values)
        keys.append(value)
    return run(op, names, tensors, tuple(keys), True)


def _simplified(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple([_simplified(item) for item in value])
    if isinstance(value, Enum) and isinstance(value, (int, str)):
        return value.value
    return value.item() if isinstance(value, np.generic) else value


@constant_in_graphs
def _as_json(value: Any) -> bytes:
    return pydantic_core.to_json(value)


def _portable(value: Any) -> Any:
    """As a `Request` holds it."""
    if isinstance(value, tuple):
        return tuple([_portable(item) for item in value])
    return value if type(value) in (*_CONSTANTS, SymInt, SymFloat) else _as_json(value)


def _needs_operator(tensors: Tensors) -> bool:
    is_traced = kinds.is_jit_tracing() or is_making_graph()
    return is_traced or not kinds.are_plain(tensors) or tensors[0].is_meta


def _examine(
    op: Op, names: Names, tensors: Tensors, values: Values
) -> tuple[Op, str | None, Tensors]:
    if reason := op.obstacle_in_kind(tensors):
        return op, reason, tensors
    op = op.meant_by(names, tensors)
    adapted = op.adapted(tensors, values)
    return op, op.obstacle(names, adapted, values), adapted


def _run_unusual(op: Op, names: Names, tensors: Tensors, given: Values) -> Any:
    """A call that the cache cannot be trusted with as it is."""
    values, is_compiling = _simplified(given), is_dynamo_compiling()
    has_observers = not is_compiling and modes.has_observers()
    if is_compiling:
        op, reason, adapted = _examine(op, names, tensors, values)
    elif kinds.are_untouched_by_transforms(tensors):
        with without_transforms():  # as in the forward of a checkpoint whose backward is mapped
            return run(op, names, tensors, given)
    else:
        is_unobserved = has_function_modes() and not has_observers and kinds.are_plain(tensors)
        with DisableTorchFunction():
            if is_unobserved:
                return run(op, names, tensors, given)
            op, reason, adapted = _examine(op, names, tensors, values)
    if reason:
        return op.fall_back(reason, names, tensors, given)
    values = _portable(values)
    if is_compiling:
        return custom_ops.call(op, names, adapted, values)
    if has_observers:
        return op.announce(names, tensors, given)
    if not (dispatch_modes() or _needs_operator(adapted)):
        return run(op, names, adapted, values, True)
    try:
        result = custom_ops.call(op, names, adapted, values)
    except ValidationError as error:
        reason = op.rejected(error)
    else:
        for warn in op.warnings(tensors, values, None) if kinds.are_plain(tensors) else ():
            warn()
        return result
    return op.fall_back(reason, names, tensors, given)


def _run_new(op: Op, names: Names, tensors: Tensors, values: Values, known: cache.Calls) -> Any:
    """A call that the cache does not know."""
    numbers: list[Any] = []
    alike = families.known(op, names, is_grad_enabled(), forms.form_of(values, numbers))
    if family := cache.find(alike, tensors):
        widens, wanted = family.facts
        options = tuple(zip(op.options, _plain_numbers(values), strict=True))
        request = Request(options, widens, len(wanted) > 0)
        call = family.call(op.forward, request, numbers, tensors)
        if call and not call.warning:
            route = route_of(op, call, request, wanted, tensors, numbers)
            return cache.remember_if_repeated(known, tensors, route)(*tensors)
    if _needs_operator(tensors) or op.obstacle_in_kind(tensors):
        return _run_unusual(op, names, tensors, values)
    usable = kinds.in_memory(tensors)
    if not kinds.are_same(usable, tensors):
        return run(op, names, usable, values, True)
    return _run_first(op, names, tensors, values, known, alike)


def _plain_numbers(values: Values) -> Values:
    return values if _NUMPY.isdisjoint(map(type, values)) else _simplified(values)


def _run_first(
    op: Op, names: Names, tensors: Tensors, given: Values, known: cache.Calls, alike: cache.Calls
) -> Any:
    """The first of its family, or one that takes another branch of the planning."""
    if (variant := op.meant_by(names, tensors)) is not op:
        return cache.remember(known, tensors, partial(_delegate, variant, names, given))(*tensors)
    values = _simplified(given)
    adapted = op.adapted(tensors, values)
    reason = op.obstacle(names, adapted, values)
    if reason is None and not kinds.are_same(adapted, tensors):
        return cache.remember(known, tensors, partial(_adapt, op, names, values))(*tensors)
    if reason is None:
        wanted = wanted_of(names, tensors)
        request = op.request(tensors, values, len(wanted) > 0)
        try:
            call = planning.bind(op.forward, request, dict(zip(names, tensors, strict=True)))
        except ValidationError as error:
            reason = op.rejected(error)
        else:
            route = route_of(op, call, request, wanted, tensors)
            if warnings := op.warnings(tensors, values, call.warning):
                route = partial(_warn, warnings, route)
            else:
                families.learn(alike, call, names, tensors, (request.widens, wanted))
            return cache.remember(known, tensors, route)(*tensors)
    result = op.fall_back(reason, names, tensors, given)
    cache.remember(known, tensors, op.fallback(reason, names, given))
    return result


def _delegate(variant: Op, names: Names, values: Values, *tensors: Tensor) -> Any:
    return run(variant, names, tensors, values, True)


def _adapt(op: Op, names: Names, values: Values, *tensors: Tensor) -> Any:
    return run(op, names, op.adapted(tensors, values), values, True)


def _warn(warnings: list[Warn], route: Route, *tensors: Tensor) -> Any:
    for warn in warnings:
        warn()
    return route(*tensors)
