"""A call made ready for tensors of one kind, at the least cost a launch."""

from __future__ import annotations  # or each closure would evaluate its own

from collections.abc import Callable, Sequence
from logging import DEBUG

import torch
from torch import Tensor

from miopy import settings
from miopy.arrays.torch_private import ProfilerRange, is_profiling
from miopy.errors import NoSolverError, OperandError
from miopy.execution import cache, planning
from miopy.execution.call import Call
from miopy.layout import Layout
from miopy.torch import families, kinds
from miopy.torch.op import BackwardRequest, Names, Op
from miopy.torch.reporting import count_served, open_reports

Launcher = Callable[[Sequence[Tensor]], list[Tensor]]
"""From a problem's inputs to the outputs that it allocates, both in the problem's order."""

_logs = settings.logger.isEnabledFor
_pointer = Tensor.data_ptr


def _with_care(call: Call, name: str, counts_writes: bool) -> Launcher:
    made, unseen = call.binding.missing, () if counts_writes else call.binding.written
    given = [operand for operand in call.binding.operands if operand not in made]

    def launch(inputs: Sequence[Tensor]) -> list[Tensor]:
        arrays = dict(zip(given, inputs, strict=True))
        with ProfilerRange(f"miopy::{name}"):
            outputs = call(arrays | {each: arrays[each].data for each in unseen})
        count_served(name)
        return [outputs[each] for each in made]

    return launch


def launcher(call: Call, name: str, counts_writes: bool = True) -> Launcher:
    """For tensors like those that `call` was bound to. Nothing checks that they are."""
    if not call.is_direct or (counts_writes and call.binding.written):
        return _with_care(call, name, counts_writes)
    first, *others = (allocate for _, allocate in call.allocators)
    invoke, stream = call.invoker.__call__, call.stream

    def launch(inputs: Sequence[Tensor]) -> list[Tensor]:
        if open_reports or is_profiling() or _logs(DEBUG):
            return _with_care(call, name, counts_writes)(inputs)
        outputs, pointers = [first()], []  # these loops are quicker than map or a comprehension
        for allocate in others:
            outputs.append(allocate())
        for tensor in inputs:
            pointers.append(_pointer(tensor))
        for tensor in outputs:
            pointers.append(_pointer(tensor))
        invoke(pointers, stream())
        return outputs

    return launch


def sole_output_launcher(call: Call, name: str, counts_writes: bool) -> Callable[..., Tensor]:
    """The same with bare tensors in and the first output out: the cheapest call of all."""
    if not call.is_direct or call.binding.written or len(call.allocators) > 1:
        launch_all = launcher(call, name, counts_writes)
        return lambda *inputs: launch_all(inputs)[0]
    ((_, allocate),) = call.allocators
    invoke, stream = call.invoker.__call__, call.stream

    def launch(*inputs: Tensor) -> Tensor:
        if open_reports or is_profiling() or _logs(DEBUG):
            return _with_care(call, name, counts_writes)(inputs)[0]
        output: Tensor = allocate()
        invoke([*map(_pointer, inputs), _pointer(output)], stream())
        return output

    return launch


def empty(layout: Layout, like: Tensor) -> Tensor:
    dtype = getattr(torch, layout.dtype)
    return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=like.device)


def _laid_out(name: str, tensor: Tensor, layout: Layout) -> Tensor:
    if tensor.shape != layout.shape:
        raise OperandError(f"{name}: expected shape {layout.shape}, got {tuple(tensor.shape)}")
    if (tensor.stride(), tensor.dtype) == (layout.strides, getattr(torch, layout.dtype)):
        return tensor
    copy = empty(layout, tensor)
    once = tuple(slice(None if stride else 1) for stride in layout.strides)
    copy[once] = tensor[once]
    return copy


def _backward_launcher(
    op: Op, request: BackwardRequest, given: dict[str, Tensor], alike: cache.Calls
) -> Launcher:
    name, names = f"{op.name}_backward", tuple(given)
    if any(tensor.is_cuda for tensor in given.values()):
        # Autograd's thread gets its context from the first operator to run, or else cuBLAS warns.
        torch.cuda.set_device(torch.cuda.current_device())
    try:
        call = planning.bind(op.backward, request, given)
    except (OperandError, NoSolverError):
        # No caller chooses these tensors: a hook may give a saved one back with other strides, an
        # unused output has no gradient, and that of a sum is broadcast.
        usual = op.backward(request, {})
        if lost := usual.inputs.keys() - usual.upstream.keys() - given.keys():
            raise op.refusal(f"a backward whose forward did not keep {min(lost)}") from None
    else:
        families.learn(alike, call, names, [*given.values()], None)
        return launcher(call, name)

    def as_usual(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        named = dict(zip(names, tensors, strict=True))
        return {
            each: _laid_out(each, named[each], tensor.layout)
            if each in named
            else empty(tensor.layout, tensors[0]).zero_()
            for each, tensor in usual.inputs.items()
        }

    launch = launcher(planning.bind(op.backward, request, as_usual([*given.values()])), name)
    return lambda tensors: launch([*as_usual(tensors).values()])


def backward(
    op: Op,
    request: BackwardRequest,
    names: Names,
    tensors: Sequence[Tensor],
    known: cache.Calls,
    alike: cache.Calls,
) -> list[Tensor]:
    """The wanted gradients. `known` has these names' launchers, and `alike` their families."""
    tensors = kinds.in_memory(tensors)
    if not (launch := cache.find(known, tensors)):
        launch = _backward_launcher(op, request, dict(zip(names, tensors, strict=True)), alike)
        cache.remember(known, tensors, launch)
    return launch(tensors)  # type: ignore[no-any-return]
