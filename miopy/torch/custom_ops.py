"""Each Op as two custom operators in `torch.ops.miopy`, for torch.compile and dispatch modes.

The forward writes no operand. It returns each of `_slots`, and then "saved" if there is one.
"""

from __future__ import annotations  # or each closure would evaluate its own

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from miopy.arrays.torch_private import BelowAutograd, dual_level, is_transforming, whole_or_eager
from miopy.execution import cache, planning
from miopy.problems.problem import SAVED
from miopy.torch import autograd, kinds, launch, schema, shapes
from miopy.torch.op import BackwardRequest, Names, Op, Request, Tensors, Values, wanted_of

ABSENT = torch.bool
"""The dtype, which no operand has, of the empty tensor in a slot that has no result."""

_library = torch.library.Library("miopy", "FRAGMENT")  # type: ignore[no-untyped-call]
_taken: set[str] = set()
_lock = threading.Lock()


def call(op: Op, names: Names, tensors: Tensors, values: Values) -> Any:
    trains = len(wanted_of(names, tensors)) > 0 or kinds.is_jit_tracing()  # one trace serves both
    request = op.request(tensors, values, trains)
    results = schema.call(op, op.forward_operator, tensors, (names, request))
    count = len(op.outputs)
    for tensor, new in zip(tensors if op.updates else (), results[count:], strict=False):
        if new.dtype != ABSENT:
            tensor.copy_(new)
    outputs = tuple(None if each.dtype == ABSENT else each for each in results[:count])
    return outputs if count > 1 else outputs[0]


def _slots(op: Op, names: Names, results: Mapping[str, Any]) -> Names:
    return (*op.outputs, *(names if op.updates else ()), *[SAVED] * (SAVED in results))


def _in_slots(op: Op, names: Names, results: Mapping[str, Tensor]) -> list[Tensor]:
    like = results["output"]
    return [
        results[name] if name in results else like.new_empty(0, dtype=ABSENT)
        for name in _slots(op, names, results)
    ]


def _forward_launcher(op: Op, names: Names, request: Request, like: Tensors) -> launch.Launcher:
    bound = planning.bind(op.forward, request, dict(zip(names, like, strict=True)))
    run, made, updated = (
        launch.launcher(bound, op.name),
        bound.binding.missing,
        bound.binding.written,
    )
    if tuple(made) == _slots(op, names, dict.fromkeys(made)):
        return run

    def forward(tensors: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(names, tensors, strict=True))
        new = {n: launch.empty(bound.layouts[n], given[n]).copy_(given[n]) for n in updated}
        results = dict(zip(made, run([*(given | new).values()]), strict=True))
        return _in_slots(op, names, results | new)

    return forward


@whole_or_eager
def _forward(op: Op, tensors: Tensors, integers: Any, floats: Any, form: str) -> list[Tensor]:
    known = cache.calls(op, form, tensors[0].shape, *integers, *floats)
    if forward := cache.find(known, tensors):
        return forward(tensors)  # type: ignore[no-any-return]
    names, request = schema.request_of(integers, floats, form)
    return cache.remember(known, tensors, _forward_launcher(op, names, request, tensors))(tensors)


def _fake_forward(op: Op, tensors: Tensors, *arguments: Any) -> list[Tensor]:
    names, request = schema.request_of(*arguments)
    layouts = shapes.Sketch(op.forward, request, shapes.operands_of(names, tensors)).outputs()
    return _in_slots(op, names, {n: launch.empty(each, tensors[0]) for n, each in layouts.items()})


@whole_or_eager
def _forward_in_autograd(op: Op, tensors: Tensors, *arguments: Any) -> list[Tensor]:
    def below_autograd(tensors: Sequence[Tensor]) -> Any:
        with BelowAutograd():
            return op.forward_operator(list(tensors), *arguments)

    # `register_autograd` would drop a tangent without a word.
    if (is_transforming() or dual_level() >= 0) and (reason := kinds.obstacle(tensors)):
        raise op.refusal(reason)
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
        return below_autograd(tensors)  # type: ignore[no-any-return]
    names, request = schema.request_of(*arguments)
    operands, wanted = shapes.operands_of(names, tensors), wanted_of(names, tensors)
    problem = shapes.Sketch(op.forward, request, operands).problem
    slots = _slots(op, names, problem.outputs)
    results = [name if name in problem.outputs else "" for name in slots]
    outline = autograd.Outline(op, problem, wanted, results, len(results))
    backward = BackwardRequest(request, operands, outline.wanted)
    differentiable = autograd.Differentiable(outline, below_autograd, backward, tensors)
    outputs = autograd.apply(differentiable, *tensors)
    return [outputs] if outline.is_simple else list(outputs[: len(results)])


@whole_or_eager
def _backward(op: Op, tensors: Tensors, integers: Any, floats: Any, form: str) -> list[Tensor]:
    known = cache.calls(op, form, *integers, *floats)
    if backward := cache.find(known, tensors):
        return backward(tensors)  # type: ignore[no-any-return]
    names, request = schema.request_of(integers, floats, form)
    return launch.backward(op, request, names, tensors, known, [])


def _fake_backward(op: Op, tensors: Tensors, *arguments: Any) -> list[Tensor]:
    _, request = schema.request_of(*arguments)
    layouts = shapes.Sketch(op.backward, request, ()).outputs()
    return [launch.empty(layout, tensors[0]) for layout in layouts.values()]


def define(
    name: str, real: Callable[..., Any], fake: Callable[..., Any], signature: str = schema.SCHEMA
) -> Any:
    # The kernels take any strides, but the results' follow from them and are traced too.
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    _library.define(name + signature, tags=tags)  # type: ignore[no-untyped-call]
    _library.impl(name, real, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"miopy::{name}", fake, lib=_library)
    return getattr(torch.ops.miopy, name).default


def register(op: Op, name: str) -> None:
    """Give `op` its operators, NAME_forward and NAME_backward."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    with _lock:
        while name in _taken:  # two classes may have one name
            name += "_"
        _taken.add(name)
    op.sources = schema.sources_digest(op.operator)
    forward, backward = f"{name}_forward", f"{name}_backward"
    op.forward_operator = define(forward, partial(_forward, op), partial(_fake_forward, op))
    op.backward_operator = define(backward, partial(_backward, op), partial(_fake_backward, op))
    _library.impl(forward, partial(_forward_in_autograd, op), "Autograd")  # type: ignore[no-untyped-call]
