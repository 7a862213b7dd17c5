"""What the contract promises besides accuracy, through the public calls."""

import time

import numpy as np
import pytest

import miopy
from miopy import TensorDescriptor
from miopy.testing import check


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(("reduction", "divisor"), [("sum", 1), ("mean", 600)])
def test_a_reduced_soft_margin_reads_one_upstream_gradient(reduction, divisor, handle):
    """MIOpen indexed it by element, and so read whatever lay behind it."""
    x, y = normal(20, 30), np.sign(normal(20, 30, seed=1))
    upstream = np.array([1.5] + [np.nan] * 600, np.float32)[:1].reshape(())
    backward = miopy.SoftMarginLoss(input=x, target=y, reduction=reduction).backward(upstream)
    for solution in miopy.solutions(backward, handle=handle):
        gradient = solution.execute(input=x, target=y, grad_output=upstream)["grad_input"]
        np.testing.assert_allclose(gradient, 1.5 * -y / (1 + np.exp(x * y)) / divisor, rtol=2e-5)


def test_a_zero_derivative_passes_no_gradient_even_from_infinity(handle):
    arrays = {"input": np.float32([1, 2, 3]), "target": np.float32([1, 0, 4])}
    backward = miopy.L1Loss(**arrays, reduction="sum").backward(wanted="input")
    found = miopy.execute(backward, handle=handle, **arrays, grad_output=np.float32(np.inf))
    assert found["grad_input"].tolist() == [0, np.inf, -np.inf]


def test_softmax_in_place_in_both_directions(handle):
    x, upstream = normal(37, 256), normal(37, 256, seed=1)
    problem = miopy.Softmax(input=x, dim=1)
    y = miopy.execute(problem, handle=handle, input=x)["output"]
    assert miopy.execute(problem, handle=handle, input=x, output=x)["output"] is x
    np.testing.assert_array_equal(x, y)

    arrays = {"output": y, "grad_output": upstream}
    apart = miopy.execute(problem.backward(), handle=handle, **arrays)["grad_input"]
    miopy.execute(problem.backward(), handle=handle, **arrays, grad_input=y)
    np.testing.assert_array_equal(y, apart)


def test_a_pointwise_loss_in_place(handle):
    x, y = normal(1001), normal(1001, seed=1)
    expected = np.abs(x - y)
    problem = miopy.L1Loss(input=x, target=y, reduction="none")
    miopy.execute(problem, handle=handle, input=x, target=y, output=x)
    np.testing.assert_array_equal(x, expected)


def test_cross_entropy_never_writes_over_its_logits(cpu):
    arrays = {"input": normal(4, 5), "target": np.arange(4)}
    backward = miopy.CrossEntropyLoss(**arrays).backward()
    with pytest.raises(miopy.OperandError, match="overlap with input"):
        miopy.execute(
            backward, handle=cpu, **arrays, grad_output=np.float32(1), grad_input=arrays["input"]
        )


def test_beta_zero_ignores_what_the_output_held(handle):
    x, y = np.zeros((37, 256), np.float32), np.full((37, 256), np.nan, np.float32)
    miopy.execute(miopy.Softmax(input=x, dim=1, alpha=2.0), handle=handle, input=x, output=y)
    np.testing.assert_allclose(y, 2 / 256, rtol=2e-5)


@pytest.mark.parametrize("operator", [miopy.NLLLoss, miopy.CrossEntropyLoss])
@pytest.mark.parametrize("shape", [(16, 12), pytest.param((2, 12, 8), marks=pytest.mark.full)])
@pytest.mark.parametrize("index", [12, -1, 2**32 + 1, -(2**63)])
def test_an_index_out_of_range_spoils_its_position_alone(operator, shape, index, handle):
    x, target = normal(*shape), np.ones(shape[:1] + shape[2:], np.int64)
    target.flat[5] = index
    spoiled = target == index
    known = {"input": x, "target": target, "weight": np.ones(12, np.float32)}
    forward = operator(**known, reduction="none")
    known["grad_output"] = np.ones(target.shape, np.float32)
    for problem, where in ((forward, spoiled), (forward.backward(), np.expand_dims(spoiled, 1))):
        ((name, tensor),) = problem.outputs.items()
        for solution in miopy.solutions(problem, handle=handle):
            result = np.zeros(tensor.shape, np.float32)
            with pytest.raises(miopy.TargetOutOfRange) as raised:
                solution.execute(**{n: known[n] for n in problem.inputs}, **{name: result})
            assert raised.value.index == index
            np.testing.assert_array_equal(np.isnan(result), np.broadcast_to(where, result.shape))


def test_the_emulator_runs_a_segmentation_softmax_in_under_two_seconds(cpu):
    x = normal(4, 21, 128, 128)
    problem = miopy.Softmax(input=TensorDescriptor(shape=x.shape), dim=1)
    miopy.execute(problem, handle=cpu, input=x)
    start = time.process_time()
    y = miopy.execute(problem, handle=cpu, input=x)["output"]
    assert time.process_time() - start < 2
    np.testing.assert_allclose(y.sum(axis=1), 1, rtol=2e-5)


@pytest.mark.parametrize("classes", [40, 3001])
@pytest.mark.parametrize("softcap", [5.0, 30.0, 1e4])
def test_a_soft_cap_bends_large_and_infinite_logits(softcap, classes, handle):
    rng = np.random.default_rng(0)
    logits = 20 * rng.standard_normal((6, classes), dtype=np.float32)
    logits[0, ::3], logits[1, 5], logits[2], logits[3, 7] = -np.inf, np.inf, -np.inf, 3e38
    arrays = {"input": logits, "target": np.array([0, 1, 2, 7, 4, 5])}
    loss = miopy.CappedCrossEntropyLoss(**arrays, softcap=softcap, z_loss=1e-4, reduction="none")
    for problem in loss, loss.backward(), loss.model_copy(update={"save": True}).backward():
        assert check(problem, handle, data=arrays)


@pytest.mark.parametrize("softcap", [30.0, 1e4])
def test_a_soft_cap_is_accurate_all_along_its_curve(softcap, handle):
    """Between two logits that nearly tie, an error in either tanh shows in full."""
    first = softcap * np.linspace(-4, 4, 4001)
    logits = np.stack([first, first + 0.3], axis=1).astype(np.float32)
    arrays = {"input": logits, "target": np.arange(len(logits)) % 2}
    loss = miopy.CappedCrossEntropyLoss(**arrays, softcap=softcap, reduction="none")
    for problem in loss, loss.backward():
        assert check(problem, handle, data=arrays)
