"""The wall time of a call through `miopy.functional` whose size or scalar is new."""

import inspect
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from miopy import functional
from miopy.bench import tensors
from miopy.bench.results import REPEATED, Timing
from miopy.bench.verification import verify
from miopy.execution.cache import forget_choices
from miopy.problems import BUILT_IN, Operator
from miopy.problems.tensor import dense
from miopy.runtime.handle import Handle
from miopy.testing import fields

_NEW_CALLS = 200


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _call_of(problem: Operator, given: tensors.TensorSet) -> partial[Any]:
    """On the start of each of `given`, which are at least as large."""
    function = functional.function(type(problem))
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
    known = inspect.signature(functional.function(operator)).parameters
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
