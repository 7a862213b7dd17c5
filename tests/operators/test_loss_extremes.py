"""Losses where training takes them: far logits, masked classes, and nearly perfect predictions."""

import numpy as np
import pytest

import miopy
from miopy import functional
from miopy.testing import check

layouts = pytest.mark.parametrize("order", ["C", "F"])


def check_both_ways(operator, handle, data, wanted=None, **fields):
    data = {
        name: np.asarray(a, a.dtype if a.dtype.kind == "i" else np.float32)
        for name, a in data.items()
    }
    problem = operator(**data, **{"reduction": "none"} | fields)
    for each in problem, problem.backward(wanted=wanted):
        assert check(each, handle, data=data)


def log_softmax(x):
    x = x - x.max(1, keepdims=True)
    return x - np.log(np.exp(x).sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("operator", "fields"),
    [
        (miopy.BCEWithLogitsLoss, {}),
        *((miopy.SigmoidFocalLoss, {"gamma": gamma}) for gamma in (0, 0.5, 1, 2, 5)),
        (miopy.SigmoidFocalLoss, {"alpha": -1}),
    ],
)
def test_a_binary_loss_over_its_whole_range(operator, fields, handle):
    magnitudes = np.concatenate([np.logspace(-37, 37, 300), np.linspace(0, 110, 1500)])
    x, target = np.meshgrid(np.concatenate([magnitudes, -magnitudes]), [0, 1e-6, 0.1, 0.5, 0.9, 1])
    check_both_ways(operator, handle, {"input": x, "target": target}, ["input"], **fields)
    # Further out, a power in the target's gradient underflows before the logit multiplies it.
    reach = 15 if operator is miopy.SigmoidFocalLoss else np.inf
    check_both_ways(operator, handle, {"input": x.clip(-reach, reach), "target": target}, **fields)


@pytest.mark.parametrize("operator", [miopy.BCEWithLogitsLoss, miopy.SigmoidFocalLoss])
def test_a_certain_and_right_logit_costs_nothing(operator, handle):
    data = {"input": np.float32([-np.inf, np.inf] * 2), "target": np.float32([0, 1, 1, 0])}
    problem = operator(**data, reduction="none")
    assert miopy.execute(problem, handle=handle, **data)["output"].tolist() == [
        0,
        0,
        np.inf,
        np.inf,
    ]
    backward = problem.backward(wanted="input")
    slopes = miopy.execute(backward, handle=handle, **data, grad_output=np.ones(4, np.float32))
    assert np.sign(slopes["grad_input"]).tolist() == [0, 0, -1, 1]


def test_a_whole_gamma_takes_a_target_outside_0_to_1(handle):
    data = {"input": np.linspace(-3, 3, 40), "target": np.full(40, -1.0)}
    data = {name: array.astype(np.float32) for name, array in data.items()}
    for gamma in 1, 2, 3:
        check(miopy.SigmoidFocalLoss(**data, gamma=gamma, reduction="sum"), handle, data=data)


@pytest.mark.parametrize("log_target", [False, True])
def test_the_divergence_of_nearly_equal_distributions(log_target, handle):
    p = np.concatenate(
        [np.logspace(-44, 0, 3000), 1 - np.logspace(-8, -0.1, 3000), np.linspace(1, 3, 500)]
    )
    data = {"input": np.log(p), "target": np.log(p) * (1 + 1e-6) if log_target else p}
    check_both_ways(miopy.KLDivLoss, handle, data, log_target=log_target)


@pytest.mark.parametrize("log_target", [False, True])
def test_a_class_of_probability_0_passes_nothing_to_the_divergence(log_target, handle):
    data = {"input": np.float32([-np.inf, -1, np.nan])}
    data["target"] = np.full(3, -np.inf if log_target else 0, np.float32)
    problem = miopy.KLDivLoss(**data, log_target=log_target, reduction="none")
    losses = miopy.execute(problem, handle=handle, **data)["output"]
    np.testing.assert_array_equal(losses, [0, 0, np.nan])
    gradients = miopy.execute(
        problem.backward(), handle=handle, **data, grad_output=np.ones(3, np.float32)
    )
    assert not any(each.any() for each in gradients.values())


@layouts
@pytest.mark.parametrize("classes", [21, 1000, pytest.param(70_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_student_that_has_learnt_its_teacher(smoothing, classes, order, handle):
    logits = 4 * np.random.default_rng(0).standard_normal((8, classes))
    logits[0], logits[1, 0], logits[2] = 0, 30, logits[2] + 1e4
    logits[3], logits[3, 1] = 0, np.log(9 * classes)
    target = np.exp(log_softmax(logits))
    target[3] = np.arange(classes) == 1
    data = {"input": np.asarray(logits, order=order), "target": np.asarray(target, order=order)}
    check_both_ways(
        miopy.ProbabilityCrossEntropyLoss, handle, data, label_smoothing=smoothing, save=True
    )


@layouts
@pytest.mark.parametrize("classes", [12, pytest.param(40_003, marks=pytest.mark.full)])
@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
def test_masked_classes_add_nothing(mask, classes, order, handle):
    rng = np.random.default_rng(0)
    logits, target = (np.asarray(rng.random((4, classes)), np.float32, order) for _ in range(2))
    kept = logits[:, -5:].copy(), target[:, -5:].copy()
    logits[:, :-5], target[:, :-5] = mask, 0
    logits[0], target[0], kept[1][0] = mask, 0, 0
    data = {"input": logits, "target": target}
    problem = miopy.ProbabilityCrossEntropyLoss(**data, reduction="none")
    expected = -(kept[1] * log_softmax(kept[0])).sum(1)
    for solution in miopy.solutions(problem, handle=handle):
        np.testing.assert_allclose(solution.execute(**data)["output"], expected, rtol=2e-5)
    for solution in miopy.solutions(problem.backward(), handle=handle):
        found = solution.execute(**data, grad_output=np.ones(4, np.float32))
        assert not found["grad_input"][:, :-5].any() and not found["grad_input"][0].any()
        assert np.isfinite(found["grad_target"]).all()


@pytest.mark.parametrize("scale", [1e-15, 1e-6, 1, 1e15])
def test_the_cosine_of_nearly_parallel_rows(scale, handle):
    first, noise = np.random.default_rng(0).standard_normal((2, 64, 768))
    data = {
        "input1": scale * first,
        "input2": scale * (first + 1e-3 * noise),
        "target": np.resize([1, -1], 64),
    }
    check_both_ways(miopy.CosineEmbeddingLoss, handle, data)


@pytest.mark.parametrize("p", [0.1, 1, 2, 3, 30, 1000, -4, np.inf])
def test_distances_of_many_sizes(p, handle):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3, 20, 33)) * np.logspace(-8, 8, 20)[:, None]
    rows[1, ::4] = rows[0, ::4]
    data = dict(zip(("anchor", "positive", "negative"), rows, strict=True))
    check_both_ways(miopy.TripletMarginLoss, handle, data, p=p, swap=True)


@pytest.mark.parametrize("index", [12, -100, 2**32 + 1])
def test_multi_margin_never_reads_through_a_bad_index(index, handle):
    known = {
        "input": np.ones((16, 12), np.float32),
        "target": np.where(np.arange(16) == 5, index, 1),
    }
    forward = miopy.MultiMarginLoss(**known, reduction="none")
    known["grad_output"] = np.ones(16, np.float32)
    for problem in forward, forward.backward():
        ((name, tensor),) = problem.outputs.items()
        for solution in miopy.solutions(problem, handle=handle):
            result = np.zeros(tensor.shape, np.float32)
            with pytest.raises(miopy.TargetOutOfRange, match=f"class index {index} "):
                solution.execute(**{n: known[n] for n in problem.inputs}, **{name: result})
            assert np.isnan(result[5]).all() and np.isnan(result).sum() == result[5].size


def test_weights_are_summed_in_float32():
    ones = np.ones(100_000, np.float16)
    assert functional.mse_loss(3 * ones, ones, weight=ones) == 4


@layouts
@pytest.mark.parametrize("classes", [12, 9000])
def test_smoothing_over_logits_masked_by_the_least_float(classes, order, handle):
    x = np.random.default_rng(0).standard_normal((4, classes), np.float32)
    x[:, : classes // 2] = np.finfo(np.float32).min
    data = {"input": np.asarray(x, order=order), "target": np.full(4, classes - 1)}
    problem = miopy.CrossEntropyLoss(**data, label_smoothing=0.1, reduction="none")
    assert check(problem, handle, data=data)
    losses = miopy.execute(problem, handle=handle, **data)["output"]
    np.testing.assert_allclose(losses, 0.05 * np.finfo(np.float32).max, rtol=1e-4)
