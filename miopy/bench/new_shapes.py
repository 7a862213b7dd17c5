"""The wall time of a call whose size or scalar is new, alone and in training."""

import inspect
import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
from pydantic import ValidationError

from miopy import functional
from miopy.bench.results import OURS, STEP_LIBRARIES, Timing
from miopy.bench.tensors import TensorSet, random_storage
from miopy.bench.verification import verify
from miopy.execution.cache import forget_choices
from miopy.problems import BUILT_IN, Operator
from miopy.problems.tensor import dense
from miopy.runtime.handle import Handle
from miopy.testing import fields
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.fallback import obstacle_in_place

_NEW_CALLS = 200
_TURN = 25
"""So many calls in a row, since one library's call evicts the other's code from the CPU's cache."""


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _call_of(function: Callable[..., Any], problem: Operator, given: TensorSet) -> partial[Any]:
    """On the start of each of `given`, which are at least as large."""
    values = {name: getattr(problem, name) for name in problem.model_fields_set}
    values |= problem.spellings()[0]
    values |= {n: given[n].as_strided(t.shape, t.strides) for n, t in problem.arguments.items()}
    known = inspect.signature(function).parameters
    return partial(function, **{name: value for name, value in values.items() if name in known})


def _step_of(
    function: Callable[..., Any], problem: Operator, given: TensorSet
) -> Callable[[], Any]:
    """A forward, and the gradients that training needs."""
    forward = _call_of(function, problem, given)
    leaves = [forward.keywords[name].requires_grad_() for name in problem.differentiable[:2]]
    upstream = leaves[0].new_ones(problem.result.shape)
    return lambda: torch.autograd.grad(forward(), leaves, upstream)


def _warm_up(calls: Sequence[Callable[[], Any]]) -> Sequence[Callable[[], Any]]:
    """Compile every call's kernels and forget the calls. Run half of them, and return the rest."""
    for call in calls:
        call()
    forget_choices()
    for call in calls[: len(calls) // 2]:
        call()
    return calls[len(calls) // 2 :]


def _time_forwards(problems: Sequence[Operator], given: TensorSet) -> Timing:
    function = functional.function(type(problems[0]))
    calls = [_call_of(function, each, given) for each in problems]
    spans = list(map(_seconds, _warm_up(calls)))
    arrays = {name: calls[-1].keywords[name] for name in problems[-1].arguments}
    result = calls[-1]()
    results = result if isinstance(result, tuple) else (result,)
    verify(problems[-1], arrays, dict(zip(problems[-1].declared_outputs, results, strict=True)))
    return Timing(time_us=1e6 * statistics.median(spans))


@mock.patch.dict(os.environ, MIOPY_STRICT="1")  # or small calls would be PyTorch's
def _time_steps(problems: Sequence[Operator], given: TensorSet) -> list[Timing]:
    """Eager's and the drop-in's, taking turns. A mean counts the calls that record a branch."""
    op = DROP_INS[problems[0].op]
    theirs, ours = (
        _warm_up([_step_of(function, each, given) for each in problems])
        for function in (op.original, op.ours)
    )
    spans: list[list[float]] = [[], []]
    for start in range(0, len(ours), _TURN):
        for times, calls in zip(spans, (theirs, ours), strict=True):
            times += map(_seconds, calls[start : start + _TURN])
    for own, eager in zip(ours[-1](), theirs[-1](), strict=True):
        known = ~eager.isnan()  # as KL's gradient by a target of 0 is not
        torch.testing.assert_close(own[known], eager[known], rtol=1e-4, atol=1e-4)
    return [Timing(time_us=1e6 * statistics.mean(each)) for each in spans]


def new_shape_times(op: str, handle: Handle, device: torch.device) -> dict[str, Timing]:
    """Calls that each have a size or scalar that none had before, with the kernels compiled.

    The sizes come in random order. The first half of them warm up, and are not timed.
    """
    operator, count = BUILT_IN[op], 2 if handle.backend == "cpu" else _NEW_CALLS
    sizes = random.Random(0).sample(range(16, 16 + 4 * count), 2 * count)

    def problem(*shape: int) -> Operator:
        return operator.training_case(dense(shape, "float32"))

    try:
        usual, most = problem(64, 91), max(*sizes, 91)
    except ValidationError:
        return {OURS: Timing(skipped="it does not take any matrix")}
    given = {  # any of its class indices is then valid for all the shapes
        name: random_storage(problem(most, min(sizes)), name, most * most, t.dtype, device)
        for name, t in usual.arguments.items()
    }
    kinds = {
        "repeated": [usual] * len(sizes),
        "new rows": [problem(size, 91) for size in sizes],
        "new columns": [problem(12, size) for size in sizes],
    }
    known = inspect.signature(functional.function(operator)).parameters
    if scalar := next((name for name in fields.moved(operator, float) if name in known), None):
        kinds["new scalar"] = [usual.model_copy(update={scalar: 1 / n}) for n in sizes]
    has_drop_in = op in DROP_INS and not obstacle_in_place([*given.values()])
    times = {}
    for kind, problems in kinds.items():
        try:
            times[f"{OURS} {kind}"] = _time_forwards(problems, given)
            if has_drop_in:
                ways = [f"{library} {kind}" for library in STEP_LIBRARIES]
                times |= dict(zip(ways, _time_steps(problems, given), strict=True))
            handle.synchronize()
        except Exception as error:
            times[f"{OURS} {kind}"] = Timing.failed(error)
    return times
