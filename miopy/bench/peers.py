"""Other libraries' ways to do a case's job."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from miopy.arrays import torch_private
from miopy.bench.cases import Benchmark, training_backward
from miopy.bench.clock import TimedCall
from miopy.bench.tensors import TensorSet
from miopy.problems import Backward, Operator
from miopy.problems.activations.gate import Gate
from miopy.problems.activations.softmax import Softmax
from miopy.problems.activations.softmax_operator import SoftmaxOperator
from miopy.problems.declaration import own_parameter_names
from miopy.problems.losses.cross_entropy import CrossEntropyLoss
from miopy.problems.names import is_built_in
from miopy.problems.norms.channel_norm import ChannelNorm
from miopy.problems.norms.group_rows import RUNNING
from miopy.problems.norms.layer_norm import LayerNorm
from miopy.problems.norms.root_mean_square import RootMeanSquare, epsilon
from miopy.problems.problem import SAVED
from miopy.torch import compositions

Function = Callable[[TensorSet], Any]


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


def peer_of(operator: type[Operator]) -> Callable[..., Any]:
    """A subclass is a new operator, so it does not inherit a `peer`."""
    if is_built_in(operator) and operator.variant_of:
        return peer_of(operator.variant_of.of)
    if not vars(operator).get("peer"):
        for home in (torch.nn.functional, compositions) if is_built_in(operator) else ():
            if hasattr(home, operator.op):
                return getattr(home, operator.op)  # type: ignore[no-any-return]
        raise Unlike(f"{operator.op} names no peer")
    peer: Any = operator.peer
    try:
        return pkgutil.resolve_name(peer) if isinstance(peer, str) else peer  # type: ignore[no-any-return]
    except (AttributeError, ImportError, ValueError) as error:
        raise Unlike(f"its peer {peer} cannot be imported: {error}") from None


def _functional(operator: Operator) -> Function:
    """Required operands go by position. The rest go by keyword, as far as the peer takes them."""
    kind, function = type(operator), peer_of(type(operator))
    if operator.result.dtype != operator.default_output().dtype:
        raise Unlike("PyTorch's result has another dtype")
    own = own_parameter_names(kind)
    parameters = {name: getattr(operator, name) for name in own} | operator.spellings()[0]
    if isinstance(operator, SoftmaxOperator):
        parameters = {"dim": softmax_dim(operator)}
    if parameters.get("mode") == "per_activation":
        raise Unlike("it has no such mode")
    parameters |= {name: None for name in RUNNING if getattr(operator, name, ...) is None}
    if inspect.isfunction(function) and not inspect.getfullargspec(function).varkw:
        known = inspect.signature(function).parameters
        parameters = {name: value for name, value in parameters.items() if name in known}
    fields = (kind.variant_of.of if kind.variant_of else kind).model_fields
    required = [n for n in operator.arguments if n in fields and fields[n].is_required()]

    def call(tensors: TensorSet) -> Any:
        optional = {name: tensor for name, tensor in tensors.items() if name not in required}
        return function(*(tensors[name] for name in required), **optional, **parameters)

    return call


def _through_autograd(function: Function, case: Benchmark, sets: list[TensorSet]) -> TimedCall:
    operator = case.problem.operator
    operands = [{name: each[name] for name in operator.arguments} for each in sets]

    def forward(index: int) -> dict[str, Tensor]:
        result = function(operands[index])
        results = result if isinstance(result, tuple) else (result,)
        return dict(zip(operator.declared_outputs, results, strict=True))

    def train(names: Iterable[str]) -> None:
        for each in operands:
            each.update({name: each[name].detach().requires_grad_() for name in names})

    if not isinstance(case.problem, Backward):
        if SAVED in operator.outputs:  # then the peer too keeps what its backward needs
            train(training_backward(operator).wanted)
        return lambda index: tuple(forward(index).values())
    if operator.backward_remakes():
        raise Unlike("its backward gives gradients alone")
    wanted = case.problem.wanted
    floats = [name.removeprefix("grad_") for name in case.problem.upstream]
    train(wanted)

    upstream = [[each[f"grad_{name}"] for name in floats] for each in sets]
    if isinstance(operator, ChannelNorm):  # on a GPU, PyTorch may put the channels first again
        like = forward(0)["output"]
        upstream = [[torch.empty_like(like).copy_(gradient)] for (gradient,) in upstream]

    def backward(index: int, outputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            [outputs[name] for name in floats],
            [operands[index][name] for name in wanted],
            upstream[index],
            retain_graph=not case.with_forward,
        )

    if case.with_forward:
        return lambda index: backward(index, forward(index))
    # A backward runs on its forward's stream, which is thus the one to be captured.
    outputs = list(map(forward, range(len(sets))))
    return lambda index: backward(index, outputs[index])


def eager(case: Benchmark, sets: list[TensorSet]) -> Job:
    return Job(_through_autograd(_functional(case.problem.operator), case, sets))


def compiled(case: Benchmark, sets: list[TensorSet]) -> Job:
    functorch, inductor = torch_private.functorch_config, torch_private.inductor_config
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
    if type(operator) is CrossEntropyLoss and last == 1 and case.with_forward:
        fields = {n: getattr(operator, n) for n in ("ignore_index", "reduction", "label_smoothing")}
        # It may write the gradient over the logits, and wait for the device as no graph can.
        own = [each | {"input": each["input"].clone()} for each in sets]
        work = _through_autograd(lambda t: functional.liger_cross_entropy(**t, **fields), case, own)
        return Job(work, captures=False)
    if isinstance(operator, RootMeanSquare) and operator.weight and case.with_forward:
        adds = "residual" in operator.arguments
        function = functional.liger_fused_add_rms_norm if adds else functional.liger_rms_norm
        offset = getattr(operator, "offset", 0.0)

        def norm(t: TensorSet) -> Any:  # in place, it would write over the upstream gradient
            casting = "gemma" if offset else "llama"
            return function(*t.values(), epsilon(operator.eps), offset, casting, in_place=False)

        return Job(_through_autograd(norm, case, sets))
    if type(operator) is LayerNorm and operator.weight and operator.bias and case.with_forward:
        centred = partial(functional.liger_layer_norm, eps=operator.eps)
        return Job(_through_autograd(lambda t: centred(*t.values()), case, sets))
    if isinstance(operator, Gate) and operator.up and case.with_forward:
        gated = getattr(functional, f"liger_{operator.op}")
        # It writes the gradients over its inputs.
        own = [each | {name: each[name].clone() for name in operator.arguments} for each in sets]
        return Job(_through_autograd(lambda t: gated(*t.values()), case, own))
    raise Unlike("it has softmax along the last dim, and steps of norms, gates and cross-entropy")
