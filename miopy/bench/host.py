"""The wall time of one call on tensors so small that the host is the limit."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from miopy.arrays import LIBRARIES
from miopy.bench import cases, chains, tensors
from miopy.bench.results import Timing
from miopy.bench.verification import verify
from miopy.execution.immediate import execute
from miopy.runtime.handle import Handle
from miopy.torch import functional
from miopy.torch.fallback import obstacle_in_place

Ways = dict[str, Callable[[], Any]]
_ROUNDS = 21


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
    if obstacle_in_place(tuple(given.values())) is None:
        makers["miopy.torch"] = partial(_drop_in, case, given)
    else:
        untimed["miopy.torch"] = Timing(skipped="it takes CPU tensors with MIOPY_BACKEND=cpu only")
    for name, make in makers.items():
        try:
            ways |= make()
        except Exception as error:
            untimed[name] = Timing.failed(error)
    return _race(ways, handle) | untimed
