"""A problem made ready for tensors of one kind, at the least cost a call."""

from collections.abc import Callable, Mapping, Sequence
from logging import DEBUG

from torch import Tensor

from miopy import settings
from miopy.execution import planning
from miopy.execution.call import Call
from miopy.problems import Problem

Prepared = Callable[[Sequence[Tensor]], list[Tensor]]
"""Takes a problem's inputs and returns its outputs, both in the problem's order."""

_logs = settings.logger.isEnabledFor
_pointer = Tensor.data_ptr


def _bind(problem: Problem, example: Mapping[str, Tensor]) -> tuple[Call, Prepared]:
    names = list(problem.inputs)
    call = planning.bind(planning.as_given, problem, {n: example[n].detach() for n in names})

    def launch(inputs: Sequence[Tensor]) -> list[Tensor]:
        detached = map(Tensor.detach, inputs)  # their gradients are the caller's business
        return list(call(dict(zip(names, detached, strict=True))).values())

    return call, launch


def prepare(problem: Problem, example: Mapping[str, Tensor]) -> Prepared:
    """The launch of `problem` on tensors like `example`. Nothing checks that they are."""
    call, launch_with_care = _bind(problem, example)
    if not call.is_direct:
        return launch_with_care
    first, *others = (allocate for _, allocate in call.allocators)
    invoke, stream = call.invoker.__call__, call.stream

    def launch(inputs: Sequence[Tensor]) -> list[Tensor]:
        if _logs(DEBUG):
            return launch_with_care(inputs)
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


def prepare_sole_output(problem: Problem, example: Mapping[str, Tensor]) -> Callable[..., Tensor]:
    """`prepare` for one output, with bare tensors in and out: the cheapest call of all."""
    call, launch_with_care = _bind(problem, example)
    if not call.is_direct:
        return lambda *inputs: launch_with_care(inputs)[0]
    ((_, allocate),) = call.allocators
    invoke, stream = call.invoker.__call__, call.stream

    def launch(*inputs: Tensor) -> Tensor:
        if _logs(DEBUG):
            return launch_with_care(inputs)[0]
        output: Tensor = allocate()
        invoke([*map(_pointer, inputs), _pointer(output)], stream())
        return output

    return launch
