"""An activation whose result replaces its input."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from miopy.arrays.torch_private import (
    ProfilerRange,
    dispatch_modes,
    has_function_modes,
    is_view,
    whole_or_eager,
)
from miopy.execution.immediate import execute
from miopy.torch import dispatch, reporting, shapes, shortcuts
from miopy.torch.autograd import Differentiable, Outline
from miopy.torch.op import BackwardRequest, Op, Request, Values

_NAMES = ("input",)


@functools.lru_cache(256)
def _call(
    op: Op, values: Values, source: shapes.Operands, target: shapes.Operands
) -> Differentiable:
    """Its forward takes the source and the target, which may be one tensor."""
    request = Request(tuple(zip(op.options, values, strict=True)), False, True)
    ((_, written),) = target
    problem = op.forward(request, dict(source)).model_copy(update={"output": written._asdict()})

    def write(tensors: Sequence[Tensor]) -> list[Tensor]:
        with ProfilerRange(f"miopy::{op.name}"):
            execute(problem, input=tensors[0], output=tensors[1])
        reporting.count_served(op.name)
        return [tensors[1]]

    outline = Outline(op, problem, _NAMES, ["output"], 1)
    return Differentiable(outline, write, BackwardRequest(request, source, _NAMES), ())


class _Overwrite(torch.autograd.Function):
    """The backward needs the input, so as in PyTorch a `copy` of it is kept."""

    @staticmethod
    def forward(ctx: Any, target: Tensor, copy: Tensor, call: Differentiable) -> Tensor:
        call.forward([copy, target])
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(target)
        ctx.save_for_backward(copy)
        return target

    @staticmethod
    @whole_or_eager
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        (gradient,) = ctx.call.backward(ctx.saved_tensors, upstream)
        # It reaches the target by way of the copy. Compiled autograd cannot add None to that.
        is_traced = gradient is not None and torch.compiler.is_compiling()
        return torch.zeros_like(gradient) if is_traced else None, gradient, None


def _is_writable(input: Tensor, is_tracked: bool) -> bool:
    """Whether PyTorch is sure to let it change, so that nothing is written before an error."""
    if 0 in input.stride() or input.is_neg():
        return False
    if input.is_inference():
        return torch.is_inference_mode_enabled()
    return not (is_tracked and (input.is_leaf or is_view(input)))


def overwrite(op: Op, input: Tensor, values: Values) -> Tensor:
    """`values` are the options of the same call out of place."""
    is_observed = torch.compiler.is_compiling() or dispatch_modes() or has_function_modes()
    is_tracked = torch.is_grad_enabled() and input.requires_grad
    if is_observed or not shortcuts.is_served(input) or not _is_writable(input, is_tracked):
        return input.copy_(dispatch.run(op, _NAMES, (input.clone(),), values))
    source = input.clone() if is_tracked else input
    call = _call(op, values, *(shapes.operands_of(_NAMES, [each]) for each in (source, input)))
    if is_tracked:
        return _Overwrite.apply(input, source, call)  # type: ignore[no-any-return, no-untyped-call]
    return call.forward([input, input])[0]
