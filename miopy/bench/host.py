"""The wall time of one call on tensors so small that the host is the limit."""

import inspect
import random
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

import miopy.functional
from miopy.arrays import LIBRARIES
from miopy.bench import cases, chains, tensors
from miopy.bench.results import REPEATED, Timing
from miopy.bench.verification import verify
from miopy.execution.cache import forget_choices
from miopy.execution.immediate import execute
from miopy.problems import BUILT_IN, Operator
from miopy.problems.tensor import dense
from miopy.runtime.handle import Handle
from miopy.testing import fields
from miopy.torch import functional, handover

Ways = dict[str, Callable[[], Any]]
_ROUNDS = 21
_NEW_CALLS = 200


def _direct(case: cases.Benchmark, handle: Handle, given: tensors.TensorSet) -> Ways:
    problem = case.problem.operator
    inputs = {name: given[name] for name in problem.inputs}
    like = next(iter(inputs.values()))
    outputs = {name: tensors.poisoned(t, like.device) for name, t in problem.outputs.items()}
    solution = chains.choose(problem, handle)
    verify(problem, inputs, solution.execute(**inputs, **outputs))

    # One call leaves the arguments packed. What remains is the bindings' launch.
    invoker = solution._invoker(handle._context)
    stream = LIBRARIES[type(like)].stream(handle._context.place) if like.is_cuda else int
    invoker([(inputs | outputs)[name].data_ptr() for name in problem.operands], stream())
    ((launch, *_),) = invoker.prepare()
    return {
        "miopy bare launch": lambda: launch(stream()),
        "miopy Solution.execute": partial(solution.execute, **inputs, **outputs),
        "miopy.execute": partial(execute, problem, handle=handle, solver=None, **inputs),
    }


def _through(
    module: Any, case: cases.Benchmark, given: tensors.TensorSet
) -> list[Callable[[], Any]]:
    """A call without gradients and one with its backward, as a model would write them."""
    operator = case.problem.operator
    function = getattr(module, case.op)
    options = {"dim": 1} if case.op == "softmax" else {}
    tracked = [
        given[name].detach().requires_grad_(f"grad_{name}" in case.problem.outputs)
        for name in operator.arguments
    ]
    leaves = [tensor for tensor in tracked if tensor.requires_grad]
    forward, upstream = partial(function, *tracked, **options), given["grad_output"]
    return [
        partial(function, *(given[name] for name in operator.arguments), **options),
        lambda: torch.autograd.grad(forward(), leaves, upstream),
    ]


def _drop_in(case: cases.Benchmark, given: tensors.TensorSet) -> Ways:
    ours, theirs = (_through(module, case, given) for module in (functional, torch.nn.functional))
    for call, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(call(), expected())
    return {
        "eager": theirs[0],
        "miopy.torch": ours[0],
        "eager with backward": theirs[1],
        "miopy.torch with backward": ours[1],
    }


def _race(ways: Mapping[str, Callable[[], Any]], handle: Handle) -> dict[str, Timing]:
    """The ways take turns, so that a change in the host's speed meets them all."""
    calls = 1 if handle.backend == "cpu" else 200  # too few to fill the launch queue
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(_ROUNDS):
        for name, call in ways.items():
            start = time.perf_counter()
            for _ in range(calls):
                call()
            handle.synchronize()
            times[name].append(1e6 * (time.perf_counter() - start) / calls)
    return {name: Timing(time_us=statistics.median(each)) for name, each in times.items()}


def host_times(op: str, handle: Handle, device: torch.device) -> dict[str, Timing]:
    case = cases.small(op)
    (given,) = tensors.random_inputs(case, device, 1)
    ways: Ways = {}
    untimed = {}
    makers = {"miopy.execute": partial(_direct, case, handle, given)}
    if handover.reason_in_place(tuple(given.values())) is None:
        makers["miopy.torch"] = partial(_drop_in, case, given)
    else:
        untimed["miopy.torch"] = Timing(skipped="it takes CPU tensors with MIOPY_BACKEND=cpu only")
    for name, make in makers.items():
        try:
            ways |= make()
        except Exception as error:
            untimed[name] = Timing.failed(error)
    return _race(ways, handle) | untimed


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _call_of(problem: Operator, given: tensors.TensorSet) -> partial[Any]:
    """On the start of each of `given`, which are at least as large."""
    function = miopy.functional.function(type(problem))
    values = {name: getattr(problem, name) for name in problem.model_fields_set}
    values |= {n: given[n].as_strided(t.shape, t.strides) for n, t in problem.arguments.items()}
    known = inspect.signature(function).parameters
    return partial(function, **{name: value for name, value in values.items() if name in known})


def new_shape_times(op: str, handle: Handle, device: torch.device) -> dict[str, Timing]:
    """Calls that each have a size or scalar that none had before, with the kernels compiled.

    The sizes come in random order. The first half of them warm up, and are not timed.
    """
    operator, count = BUILT_IN[op], 2 if handle.backend == "cpu" else _NEW_CALLS
    sizes = random.Random(0).sample(range(16, 16 + 4 * count), 2 * count)

    def problem(*shape: int) -> Operator:
        return operator.training_case(dense(shape, "float32"))

    usual, most = problem(64, 91), max(*sizes, 91)
    given = {  # any of its class indices is then valid for all the shapes
        name: tensors.random_storage(problem(most, min(sizes)), name, most * most, t.dtype, device)
        for name, t in usual.arguments.items()
    }
    ways = {
        REPEATED: [usual] * len(sizes),
        "miopy new rows": [problem(size, 91) for size in sizes],
        "miopy new columns": [problem(12, size) for size in sizes],
    }
    known = inspect.signature(miopy.functional.function(operator)).parameters
    if scalar := next((name for name in fields.moved(operator, float) if name in known), None):
        ways["miopy new scalar"] = [usual.model_copy(update={scalar: 1 / n}) for n in sizes]
    times = {}
    for way, problems in ways.items():
        try:
            calls = [_call_of(each, given) for each in problems]
            for call in calls:
                call()
            forget_choices()
            for call in calls[:count]:
                call()
            spans = list(map(_seconds, calls[count:]))
            handle.synchronize()
            last = calls[-1]
            arrays = {name: last.keywords[name] for name in usual.arguments}
            verify(problems[-1], arrays, {"output": last()})
            times[way] = Timing(time_us=1e6 * statistics.median(spans))
        except Exception as error:
            times[way] = Timing.failed(error)
    return times
