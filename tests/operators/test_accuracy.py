"""Data on which careless float32 arithmetic breaks the contract."""

import numpy as np
import pytest

import miopy
from miopy import TensorDescriptor
from miopy.testing import check

LENGTH = 1 << 17
full = pytest.mark.full


def hard_rows(length):
    ramp = np.linspace(-40, 40, length)
    dominant = np.full(length, -12.0)
    dominant[length // 3] = 5
    masked = np.full(length, -np.inf)
    masked[-3:] = 1, 2, 3
    noise = np.random.default_rng(0).standard_normal(length)
    constant, gentle = np.full(length, 0.1), np.linspace(0, 0.01, length)
    return np.stack([constant, ramp, -ramp, gentle, dominant, masked, 1e4 + noise, 30 * noise])


def in_layout(rows, transposed):
    """Rows of shape (N, C), along the innermost dim or the outer one."""
    return np.asarray(rows, np.float32, order="F" if transposed else "C")


layouts = pytest.mark.parametrize("transposed", [False, pytest.param(True, marks=full)])


@layouts
@pytest.mark.parametrize("operator", [miopy.Softmax, pytest.param(miopy.LogSoftmax, marks=full)])
def test_long_softmax_rows(operator, transposed, handle):
    x = in_layout(hard_rows(LENGTH + 1), transposed)
    problem = operator(input=x, dim=1)
    check(problem, handle, data={"input": x})
    y = miopy.execute(problem, handle=handle, input=x)["output"]
    check(problem.backward(), handle, data={"output": y, "grad_output": np.full(x.shape, 0.1)})


@layouts
@pytest.mark.parametrize("smoothing", [pytest.param(0.0, marks=full), 0.1])
def test_long_cross_entropy_rows(smoothing, transposed, handle):
    x = in_layout(hard_rows(LENGTH + 1), transposed)
    data = {"input": x, "target": np.array([0, 5, 7, 9, x.shape[1] // 3, LENGTH, 3, 1])}
    problem = miopy.CrossEntropyLoss(**data, reduction="none", label_smoothing=smoothing)
    check(problem, handle, data=data)
    check(problem.backward(), handle, data=data)


@pytest.mark.parametrize("length", [5, 200])
def test_non_finite_rows_leave_their_neighbours_alone(length, handle):
    x = np.random.default_rng(0).standard_normal((24, length)).astype(np.float32)
    x[1], x[4, 0], x[7, -1], x[10, 2], x[13, :-1] = -np.inf, np.nan, np.inf, -np.inf, -np.inf
    x[16], x[19], x[22, ::2] = 3e38, -3e38, -3e38
    data = {"input": x, "target": np.arange(24) % 3}
    check(miopy.LogSoftmax(input=x, dim=1), handle, data={"input": x})
    check(miopy.CrossEntropyLoss(**data, reduction="none"), handle, data=data)


@pytest.mark.parametrize("size", [1 << 20, pytest.param(1 << 23, marks=full)])
def test_a_big_sum_of_equal_terms(size, handle):
    tensor = TensorDescriptor(shape=(size,))
    data = {"input": np.float32(0.1), "target": np.float32(0)}
    check(miopy.L1Loss(input=tensor, target=tensor, reduction="sum"), handle, data=data)


@layouts
@pytest.mark.parametrize("shape", [(20_000, 8), (3, 1 << 15)])
def test_rms_norm_sums_equal_terms_along_rows_and_columns(shape, transposed, handle):
    x = in_layout(np.full(shape, 0.1), transposed)
    problem = miopy.RMSNorm(input=x, weight=x[0].copy(), eps=1e-6)
    check(problem, handle, data={"input": x})
    check(problem.backward(), handle, data={"input": x, "grad_output": x, "weight": x[0]})


def test_a_big_gradient_summed_back(handle):
    data = {"input": np.full((1 << 18, 2), 0.1, np.float32), "target": np.zeros(2, np.float32)}
    check(miopy.MSELoss(**data).backward(wanted="target"), handle, data=data)


def test_a_big_weighted_mean(handle):
    size = 1 << 18
    data = {
        "input": np.full((size, 2), -0.1, np.float32),
        "target": np.zeros(size, np.int64),
        "weight": np.array([0.3, 1], np.float32),
    }
    check(miopy.NLLLoss(**data), handle, data=data)


def test_a_float16_mean_is_summed_in_float32(handle):
    data = {"input": np.full(4096, 300, np.float16), "target": np.zeros(4096, np.float16)}
    mean = miopy.execute(miopy.MSELoss(**data, output_dtype="float32"), handle=handle, **data)
    assert mean["output"] == 90000


@pytest.mark.parametrize(
    ("operator", "fields"),
    [
        (miopy.SoftMarginLoss, {}),
        (miopy.SmoothL1Loss, {"beta": 1e-30}),
        (miopy.SmoothL1Loss, {"beta": 1e30}),
        (miopy.HuberLoss, {"delta": 1e-10}),
        (miopy.HuberLoss, {"delta": np.inf}),
        (miopy.HingeEmbeddingLoss, {"margin": -2.0}),
    ],
)
def test_magnitudes_across_the_range_of_float32(operator, fields, handle):
    magnitudes = np.concatenate([np.logspace(-37, 38, 500), np.linspace(0, 110, 500)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    is_signed = operator in (miopy.SoftMarginLoss, miopy.HingeEmbeddingLoss)
    data = {"input": x, "target": np.full_like(x, -1 if is_signed else 0)}
    problem = operator(**data, **fields, reduction="none")
    check(problem, handle, data=data)
    check(problem.backward(), handle, data=data)


@pytest.mark.parametrize(
    ("operator", "fields"),
    [(miopy.GELU, {}), (miopy.GELU, {"approximate": "tanh"}), (miopy.SiLU, {}), (miopy.GLU, {})],
)
def test_an_activation_over_its_whole_range(operator, fields, handle):
    magnitudes = np.concatenate([np.linspace(0, 16, 20_000), np.geomspace(1e-38, 3e38, 20_000)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    if operator is miopy.GLU:
        x = np.concatenate([np.ones_like(x), x])
    problem = operator(input=x, **fields)
    check(problem, handle, data={"input": x})
    upstream = np.ones(problem.result.shape, np.float32)
    check(problem.backward(), handle, data={"input": x, "grad_output": upstream})
