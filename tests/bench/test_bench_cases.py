"""The suites, and the bytes that each case is charged."""

import subprocess
import sys
from collections import Counter

import pytest

import miopy
from miopy.bench import cases
from miopy.bench.sweep import sweep
from miopy.bench.traffic import LARGE, fewest_bytes
from miopy.problems import BUILT_IN


def tensor(*shape, dtype="float16", strides=None):
    return miopy.TensorDescriptor(shape=shape, dtype=dtype, strides=strides)


def test_the_published_cases_are_read_as_they_were_published():
    published = {case.label: case.problem for case in cases.published()}
    assert len(published) == 246
    ranking = published["margin_ranking_loss backward float16 16x3x80x80 reduction=none transposed"]
    assert list(ranking.outputs) == ["grad_input1", "grad_input2"]
    assert {t.strides for t in ranking.operands.values()} == {(1, 1280, 16, 3840)}
    assert ranking.operator.margin == 1
    assert published["nll_loss forward float32 16x21x512x512 reduction=none"].ignore_index == 255
    assert not any("saved" in problem.operands for problem in published.values())


def test_each_awkward_shape_is_large_in_three_dtypes_and_both_directions():
    awkward = cases.awkward()
    assert min(fewest_bytes(case.problem) for case in awkward) >= LARGE
    assert set(Counter((c.op, c.first.shape, c.note) for c in awkward).values()) == {6}
    assert {case.note for case in awkward if case.offset} == {"one element off"}


@pytest.mark.parametrize("suite", cases.SUITES)
def test_labels_tell_cases_apart(suite):
    listed = cases.SUITES[suite]()
    assert len({case.label for case in listed}) == len(listed) > 0


def test_the_layers_are_those_that_miopy_has_at_their_floors():
    assert {case.op for case in cases.layers()} <= set(BUILT_IN)
    layers = [case for case in cases.layers() if case.op == "rms_norm"]
    assert [round(case.floor_bytes / 4.24e6) for case in layers] == [158, 317, 317]
    assert all(list(case.problem.outputs) == ["grad_input", "grad_weight"] for case in layers)


def test_the_cases_need_no_torch():
    code = "import sys, miopy.bench.cases as c; c.published(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def softmax(*shape):
    return miopy.Softmax(input=tensor(*shape), dim=1)


def frozen(norm, *wanted):
    each = dict.fromkeys(("weight", "running_mean", "running_var"), tensor(3))
    return norm(input=tensor(8, 3, 5), **each).backward(wanted=wanted)


def nll(logits, **fields):
    return miopy.NLLLoss(**miopy.NLLLoss.operands_for(logits), reduction="none", **fields)


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (miopy.MSELoss(input=tensor(10, 4), target=tensor(10, 4)), 80 + 80 + 2),
        (miopy.MSELoss(input=tensor(10, 4), target=tensor(10, 4, strides=(0, 1))), 80 + 8 + 2),
        (miopy.MSELoss(input=tensor(3, 4, strides=(99, 1)), target=tensor(4)), 24 + 8 + 2),
        (softmax(1, 2**24), 2 * 2**25),
        (softmax(1, 2**24).backward(), 3 * 2**25),
        (miopy.BatchNorm(input=tensor(8, 3, 5), training=True), 2 * 240 + 36),
        (miopy.BatchNorm(input=tensor(8, 3, 5), training=True).backward(), 3 * 240 + 36),
        (miopy.BatchNorm(input=tensor(8, 3, 10**5), training=True), 3 * 48 * 10**5 + 36),
        (miopy.BatchNorm(input=tensor(8, 3, 10**4), training=True).backward(), 5 * 48 * 10**4 + 36),
        (frozen(miopy.BatchNorm, "input"), 2 * 240 + 18),
        (frozen(miopy.BatchNorm, "input", "weight"), 3 * 240 + 24),
        (frozen(miopy.BatchNormReLU, "input"), 3 * 240 + 18),
        (miopy.KLDivLoss(input=tensor(40), target=tensor(40)).backward(wanted=["input"]), 162),
        (miopy.KLDivLoss(input=tensor(40), target=tensor(40)).backward(), 4 * 80 + 2),
        (nll(tensor(100, 1000)), 100 * (32 + 8 + 2)),
        (nll(tensor(100, 4)), 100 * (8 + 8 + 2)),
        (nll(tensor(100, 1000), ignore_index=5), 3197 + 100 * (8 + 2)),
        (nll(tensor(1, 2, 4096, dtype="float32")), 32768 * 255 // 256 + 4096 * (8 + 4)),
        (nll(tensor(100, 1000)).backward(), 100 * (2000 + 8 + 2)),
    ],
    ids=lambda value: value.operator.op if isinstance(value, miopy.Problem) else value,
)
def test_fewest_bytes(problem, expected):
    assert fewest_bytes(problem) == expected


def test_the_sweep_is_seeded_large_and_varied():
    operators = list(BUILT_IN.values())
    drawn = list(sweep(operators, 5, 200))
    assert drawn == list(sweep(operators, 5, 200))
    assert not {case.problem.key for case in drawn} & {
        case.problem.key for case in sweep(operators, 6, 200)
    }
    assert {case.op for case in drawn} == set(BUILT_IN)
    assert min(fewest_bytes(case.problem) for case in drawn) >= LARGE
    assert len({(case.dtype, case.direction) for case in drawn}) == 6
    assert len({case.note for case in drawn}) == 7


def test_an_operator_meets_the_same_cases_alone():
    among_all = [case for case in sweep(list(BUILT_IN.values()), 1, 200) if case.op == "softmax"]
    assert among_all == list(sweep([miopy.Softmax], 1, len(among_all)))
