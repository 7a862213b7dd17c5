"""Each kernel on more than 2^31 elements.

A big tensor repeats a small one along dim 0, so the small problem's reference serves. No period
divides a power of two, so an index that wraps around lands on other values.
"""

import fcntl
import math
import os

import numpy as np
import pytest
import torch

import miopy
from miopy import dtypes
from miopy.accuracy import Answer, verify
from miopy.problems.sample_case import (
    SampleCase,
    channels_last,
    last_dims,
    of_channels,
    transposed,
    typed,
)
from miopy.problems.tensor import dense
from miopy.testing.posing import posed
from miopy.tuning import samples

pytestmark = pytest.mark.gpu

DEVICE = "cuda"
ELEMENTS = 2**31 + 2**24
MEMORY = 25 * 2**30
NONE, SUM = {"reduction": "none"}, {"reduction": "sum", "output_dtype": "float32"}
BIAS = {"last": lambda tensor: dense((1, 1024), "float32")}

CASES = {
    "pointwise": (miopy.MSELoss, (101, 1024), False, NONE),
    "pointwise_sum": (miopy.SmoothL1Loss, (101, 1024), False, SUM),
    "pointwise_transposed": (miopy.L1Loss, (101, 1024), False, NONE | {"last": transposed}),
    "pointwise_sum_back": (miopy.HuberLoss, (101, 1024), True, SUM | BIAS),
    "softmax_rows": (miopy.Softmax, (101, 1000), False, {}),
    "softmax_long_rows": (miopy.LogSoftmax, (3, 100003), True, {}),
    "softmax_columns": (miopy.Softmax, (3, 21, 4096), False, {"dim": 1}),
    "softmax_short_rows": (miopy.LogSoftmax, (20011, 5), False, {}),
    "softmax_interleaved": (miopy.LogSoftmax, (7, 12001, 3), False, {"dim": 1}),
    "cross_entropy": (miopy.CrossEntropyLoss, (3, 21, 4096), False, SUM),
    "cross_entropy_saved": (miopy.CrossEntropyLoss, (101, 1000), True, NONE | {"save": True}),
    "rms_norm": (miopy.RMSNorm, (101, 1000), False, {"weight": last_dims(1)}),
    "rms_norm_backward": (miopy.RMSNorm, (101, 1024), True, {"weight": last_dims(1, "float32")}),
    "layer_norm_backward": (miopy.LayerNorm, (101, 1024), True, {"bias": last_dims(1, "float32")}),
    "group_norm_planes": (miopy.GroupNorm, (3, 6, 4099), False, {"num_groups": 2}),
    "group_norm_pixels": (
        miopy.GroupNorm,
        (3, 40, 501),
        True,
        {"first": channels_last, "bias": of_channels("float32")},
    ),
    "batch_norm": (miopy.BatchNorm, (3, 5, 4096), True, {"training": True}),
    "gate_halves": (miopy.SwiGLU, (101, 1024), True, {"up": None}),
    "rope": (miopy.RoPE, (101, 3, 6), False, {}),
    "rms_norm_rope": (miopy.RMSNormRoPE, (101, 8, 128), True, {}),
    "nll_gather": (miopy.NLLLoss, (101, 1000), False, NONE),
    "nll_positions": (miopy.NLLLoss, (100003, 1), False, NONE | {"last": typed("uint8")}),
    "nll_backward": (miopy.NLLLoss, (3, 21, 4096), True, NONE),
}


@pytest.fixture(autouse=True)
def alone(tmp_path_factory):
    """Parallel workers take turns, since the GPU's memory would not hold them all."""
    if torch.cuda.get_device_properties(0).total_memory < MEMORY:
        pytest.skip("the GPU has under 25 GB")
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with (shared / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.empty_cache()


def empty(tensor):
    dtype = getattr(torch, tensor.dtype)
    return torch.empty_strided(tensor.shape, tensor.strides, dtype=dtype, device=DEVICE)


def repeated(tile, tensor):
    big, tile = empty(tensor), torch.from_numpy(tile).to(DEVICE)
    (big if big.shape == tile.shape else big.unflatten(0, (-1, len(tile)))).copy_(tile)
    return big


def verify_each_repeat(name, big, answer):
    """The least and the greatest of the repeats bound them all, and NaN spreads to both."""
    repeats = big.unflatten(0, (-1, len(answer.value))) if big.dim() else big[None]
    for extreme in (repeats.amin(0), repeats.amax(0)):
        dtype = dtypes.to_numpy(dtypes.name_of(big.dtype))
        verify(name, extreme.float().cpu().numpy().astype(dtype), answer)


def verify_solvers(problem, inputs, answers):
    outputs = {name: empty(tensor) for name, tensor in problem.outputs.items()}
    for solution in miopy.solutions(problem):
        for output in outputs.values():
            output.fill_(math.nan)
        solution.execute(**{name: inputs[name] for name in problem.inputs}, **outputs)
        for name, answer in answers.items():
            verify_each_repeat(f"{solution.solver}: {name}", outputs[name], answer)


@pytest.mark.parametrize("case", CASES)
def test_many_rows(case):
    operator, tile, backward, changes = CASES[case]
    repeats = ELEMENTS // math.prod(tile) + 1
    small, big = (
        posed(SampleCase(case, shape, "float16", **changes), operator, "float16", backward)
        for shape in (tile, (repeats * tile[0], *tile[1:]))
    )
    data, operands = samples.sample(small), big.operator.inputs | big.inputs
    inputs = {name: repeated(array, operands[name]) for name, array in data.items()}
    if "saved" in big.inputs:
        inputs |= miopy.execute(big.forward, **{n: inputs[n] for n in big.forward.inputs})
    answers = {
        name: answer.scaled(repeats if big.outputs[name] == small.outputs[name] else 1)
        for name, answer in samples.expected(small, data).items()
    }
    verify_solvers(big, inputs, answers)


def test_one_row():
    tile = np.random.default_rng(0).standard_normal(100003).astype(np.float16)
    repeats = ELEMENTS // tile.size + 1
    big = miopy.LogSoftmax(input=dense((repeats * tile.size,), "float16"))
    value, terms = samples.expected(miopy.LogSoftmax(input=tile), {"input": tile})["output"]
    answer = Answer(value - math.log(repeats), terms + math.log(repeats))
    verify_solvers(big, {"input": repeated(tile, big.input)}, {"output": answer})
