"""A bound call as a function of its tensors that returns what the Op's function does."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from miopy.execution.call import Binding, Call
from miopy.torch import autograd, launch
from miopy.torch.op import BackwardRequest, Names, Op, Request, Tensors

Route = Callable[..., Any]


def route_of(
    op: Op, call: Call, request: Request, wanted: Names, like: Tensors, numbers: Any = None
) -> Route:
    """`numbers` are those of the request and then of the tensors, if they are at hand."""
    made = call.binding.missing
    if not wanted:
        if len(op.outputs) == 1:
            return launch.sole_output_launcher(call, op.name, op.counts_writes)
        forward = launch.launcher(call, op.name, op.counts_writes)
        return partial(_as_declared, op.outputs, made, lambda *tensors: forward(tensors))
    outline = _outline(op, call.binding, wanted)
    forward = launch.launcher(call, op.name, op.counts_writes)
    backward = BackwardRequest(request, tuple(call.layouts.items())[: len(like)], outline.wanted)
    apply = partial(
        autograd.apply, autograd.Differentiable(outline, forward, backward, like, numbers)
    )
    if len(op.outputs) == 1:
        return apply if outline.is_simple else lambda *tensors: apply(*tensors)[0]
    several = (lambda *tensors: (apply(*tensors),)) if outline.is_simple else apply
    return partial(_as_declared, op.outputs, made, several)


@functools.lru_cache(1024)
def _outline(op: Op, binding: Binding, wanted: Names) -> autograd.Outline:
    problem = binding.problem.operator
    return autograd.Outline(op, problem, wanted, binding.missing, len(problem.declared_outputs))


def _as_declared(outputs: Names, made: list[str], route: Route, *tensors: Tensor) -> Any:
    """A tuple with None for each output that the problem leaves out."""
    return tuple(map(dict(zip(made, route(*tensors), strict=False)).get, outputs))
