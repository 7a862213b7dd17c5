"""Other libraries' ways to do a case's job."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from miopy.bench.cases import Benchmark
from miopy.bench.clock import TimedCall
from miopy.bench.tensors import TensorSet
from miopy.problems import Operator
from miopy.problems.activations.softmax import Softmax
from miopy.problems.activations.softmax_operator import SoftmaxOperator
from miopy.problems.losses.cross_entropy import CrossEntropyLoss
from miopy.problems.norms.rms_norm import RMSNorm

Function = Callable[[TensorSet], Tensor]


class Unlike(Exception):
    """A peer is missing, or does not do this job."""


class Job(NamedTuple):
    work: TimedCall
    """It returns the case's outputs in order, "saved" aside."""
    captures: bool = True


def softmax_dim(operator: SoftmaxOperator) -> int:
    if len(operator.dims) != 1 or (operator.alpha, operator.beta) != (1, 0):
        raise Unlike("it is compared along one dim only, with no blending")
    return operator.dims[0]


def _functional(operator: Operator) -> Function:
    function = getattr(torch.nn.functional, operator.op, None)
    if function is None:
        raise Unlike(f"PyTorch has no {operator.op}")
    if operator.result.dtype != operator.default_output().dtype:
        raise Unlike("PyTorch's result has another dtype")
    known = inspect.signature(function).parameters
    parameters = {k: v for k, v in operator if k in known and k not in operator.arguments}
    parameters |= {name: v for name, v in operator.spellings()[0].items() if name in known}
    if isinstance(operator, SoftmaxOperator):
        parameters = {"dim": softmax_dim(operator)}
    return lambda tensors: function(**tensors, **parameters)


def _through_autograd(function: Function, case: Benchmark, sets: list[TensorSet]) -> TimedCall:
    operands = [{name: each[name] for name in case.problem.operator.arguments} for each in sets]
    if case.direction == "forward":
        return lambda index: (function(operands[index]),)
    wanted = [name.removeprefix("grad_") for name in case.problem.outputs]
    for each in operands:
        each.update({name: each[name].detach().requires_grad_() for name in wanted})

    def backward(index: int, output: Tensor) -> tuple[Tensor, ...]:
        leaves, upstream = [operands[index][n] for n in wanted], sets[index]["grad_output"]
        return torch.autograd.grad(output, leaves, upstream, retain_graph=not case.with_forward)

    if case.with_forward:
        return lambda index: backward(index, function(operands[index]))
    # A backward runs on its forward's stream, which is thus the one to be captured.
    outputs = [function(each) for each in operands]
    return lambda index: backward(index, outputs[index])


def eager(case: Benchmark, sets: list[TensorSet]) -> Job:
    return Job(_through_autograd(_functional(case.problem.operator), case, sets))


def compiled(case: Benchmark, sets: list[TensorSet]) -> Job:
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    function = _functional(case.problem.operator)
    functorch.donated_buffer = False  # or a backward could run only once
    inductor.compile_threads = 1  # a pool would start up while cases are timed
    inductor.autotune_local_cache = False  # choices made ahead, on a shared GPU, would be noise
    torch.compiler.reset()  # or every case would count towards one recompile limit
    function = torch.compile(function, dynamic=False, fullgraph=True)
    return Job(_through_autograd(function, case, sets))


def liger(case: Benchmark, sets: list[TensorSet]) -> Job:
    operator = case.problem.operator
    try:
        from liger_kernel.transformers import functional
    except ImportError as error:
        raise Unlike(f"liger-kernel cannot be imported: {error}") from None
    last = len(case.first.shape) - 1
    if not case.first.is_contiguous or not sets[0][next(iter(operator.arguments))].is_cuda:
        raise Unlike("it takes contiguous tensors on a GPU only")
    if isinstance(operator, Softmax) and softmax_dim(operator) == last:
        if case.first.shape[last] > 2**16:
            raise Unlike("its softmax takes rows of at most 65,536")
        return Job(_through_autograd(lambda t: functional.liger_softmax(t["input"]), case, sets))
    if isinstance(operator, CrossEntropyLoss) and last == 1 and case.with_forward:
        fields = {n: getattr(operator, n) for n in ("ignore_index", "reduction", "label_smoothing")}
        # It may write the gradient over the logits, and wait for the device as no graph can.
        own = [each | {"input": each["input"].clone()} for each in sets]
        work = _through_autograd(lambda t: functional.liger_cross_entropy(**t, **fields), case, own)
        return Job(work, captures=False)
    if isinstance(operator, RMSNorm) and operator.weight and case.with_forward:
        eps = operator.eps or torch.finfo(torch.float32).eps

        def norm(t: TensorSet) -> Any:  # in place, it would write over the upstream gradient
            return functional.liger_rms_norm(t["input"], t["weight"], eps, in_place=False)

        return Job(_through_autograd(norm, case, sets))
    raise Unlike("it has softmax along the last dim, and steps of RMSNorm and (N, C) cross-entropy")
