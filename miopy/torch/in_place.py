"""An activation whose result replaces its input."""

from typing import Any

import torch
from torch import Tensor

from miopy.arrays.torch_private import ProfilerRange, dispatch_modes, has_function_modes, is_view
from miopy.execution.immediate import execute
from miopy.torch import dispatch, fallback, reporting, shortcuts
from miopy.torch.fallback import OpWithFallback


def _write(op: OpWithFallback, source: Tensor, target: Tensor) -> None:
    with ProfilerRange(f"miopy::{op.name}"):
        execute(op.operator(input=source, output=target), input=source, output=target)  # type: ignore[call-arg]
    reporting.count_served(op.name)


class _Overwrite(torch.autograd.Function):
    """The backward needs the input, so as in PyTorch a `copy` of it is kept."""

    @staticmethod
    def forward(ctx: Any, target: Tensor, copy: Tensor, op: OpWithFallback) -> Tensor:
        _write(op, copy, target)
        ctx.op = op
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(target)
        ctx.save_for_backward(copy)
        return target

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> Any:
        if upstream is None:
            return None, None, None
        op, (copy,) = ctx.op, ctx.saved_tensors
        if shortcuts.suit_backward([upstream]):
            operands = {"input": copy}
            given = operands | {"grad_output": upstream}
            return None, *op.launch_backward(operands, {}, ("input",), given), None
        return None, *fallback.by_autograd(op.ours, [copy], upstream)[1], None


def _is_writable(input: Tensor) -> bool:
    """Whether PyTorch is sure to let it change, so that nothing is written before an error."""
    if 0 in input.stride() or input.is_neg():
        return False
    if input.is_inference():
        return torch.is_inference_mode_enabled()
    is_tracked = torch.is_grad_enabled() and input.requires_grad
    return not (is_tracked and (input.is_leaf or is_view(input)))


def overwrite(op: OpWithFallback, input: Tensor, values: tuple[Any, ...]) -> Tensor:
    """`values` are the options of the same call out of place."""
    is_observed = torch.compiler.is_compiling() or dispatch_modes() or has_function_modes()
    if is_observed or not shortcuts.are_served([input]) or not _is_writable(input):
        return input.copy_(dispatch.run(op, ("input",), (input.clone(),), values))
    if torch.is_grad_enabled() and input.requires_grad:
        return _Overwrite.apply(input, input.clone(), op)  # type: ignore[no-any-return, no-untyped-call]
    _write(op, input, input)
    return input
