"""The way of one call: to a prepared launch, to a custom operator, or to PyTorch."""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from pydantic import ValidationError
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from miopy.execution import cache
from miopy.problems.losses.pointwise_loss import BROADCAST
from miopy.torch import autograd, handover, launch, resolving, traced
from miopy.torch.operators import Op, OptionValues, Tensors

Route = Callable[..., Tensor]

_USUAL = {str, int, float, type(None)}
_calls = cache.calls
_dispatch_modes = torch._C._len_torch_dispatch_stack


def run(op: Op, tensors: Tensors, options: OptionValues) -> Tensor:
    if is_dynamo_compiling() or _dispatch_modes():
        return _run_traced(op, tensors, options)
    try:
        for option in options:
            if type(option) not in _USUAL and isinstance(option, Tensor):
                return _run_traced(op, tensors, options)  # a key would keep it and its graph
        shape, level = tensors[0].shape, forward_ad._current_level
        known = _calls(op, options, shape, len(tensors), is_grad_enabled(), level)
    except (AttributeError, RuntimeError, TypeError):  # no tensor, no shape, or nothing to hash
        return _run_traced(op, tensors, options)
    for serves, step in known:
        if serves(*tensors):
            return step(*tensors)  # type: ignore[no-any-return]
    if handover.reason_in_kind(tensors) or any(type(t) not in handover.PLAIN for t in tensors):
        return _run_traced(op, tensors, options)
    usable = resolving.in_memory(tensors)
    if not resolving.are_same(usable, tensors):
        return run(op, usable, options)
    return cache.remember(known, tensors, _prepare(op, tensors, options))(*tensors)


def _run_traced(op: Op, tensors: Tensors, options: OptionValues) -> Tensor:
    """A call for which nothing can be prepared, since its tensors may have no memory."""
    reason = handover.reason_in_kind(tensors) or handover.reason_in_place(tensors)
    if reason is None:
        adapted = op.adapted(tensors, options)
        reason = handover.reason_in_arguments(op, adapted, options)
        if reason is None:
            return traced.call(op, adapted, options)
    handover.permit(op, reason)
    return handover.call(op, options, *tensors)


def _prepare(op: Op, tensors: Tensors, options: OptionValues) -> Route:
    def hand_over(*tensors: Tensor) -> Tensor:
        return handover.call(op, options, *tensors)

    def adapt(*tensors: Tensor) -> Tensor:
        return run(op, op.adapted(tensors, options), options)

    reason = handover.reason_in_place(tensors)
    if reason is None:
        adapted = op.adapted(tensors, options)
        reason = handover.reason_in_arguments(op, adapted, options)
    if reason is None and not resolving.are_same(adapted, tensors):
        return adapt
    if reason is None:
        try:
            return _prepare_ours(op, tensors, options)
        except ValidationError as error:
            reason = f"what miopy refuses ({error.errors()[0]['msg']})"
        hand_over(*tensors)  # a mistake gets the very error that callers of PyTorch catch
    handover.permit(op, reason)
    return hand_over


def _prepare_ours(op: Op, tensors: Tensors, options: OptionValues) -> Route:
    needs_gradient = bool(op.wanted(tensors))
    problem = op.forward(tensors, options, op.dtype(tensors, options), save=needs_gradient)
    if needs_gradient:
        step = autograd.prepare(op, tensors, options, problem)
    else:
        step = launch.prepare_sole_output(problem, op.named(tensors))
    if op.warns_of_broadcast and tensors[0].shape != tensors[1].shape:
        return partial(_warn_of_broadcast, step)
    return step


def _warn_of_broadcast(step: Route, input: Tensor, target: Tensor) -> Tensor:
    warnings.warn(BROADCAST.format(target.size(), input.size()), stacklevel=4)
    return step(input, target)
