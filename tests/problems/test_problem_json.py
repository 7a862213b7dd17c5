"""Problems as values: equal, hashable, and the same after a trip through JSON."""

import copy
import json
import pickle
from pathlib import Path

import pytest
from pydantic import ValidationError

import miopy
from miopy.testing import cases

X = miopy.TensorDescriptor(shape=(4, 3))
VERSION_1 = (Path(__file__).parents[1] / "data" / "problems_v1.jsonl").read_text().splitlines()
"""Written by the first release. Never regenerate it: add a file for a new version."""


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.full)])
def test_every_generated_problem_survives_json_and_pickle(full):
    problems = [case.problem for case in cases(full=full)]
    for problem in problems:
        for twin in (
            miopy.problem_from_json(problem.model_dump_json()),
            type(problem).model_validate_json(problem.model_dump_json()),
            type(problem).model_validate(problem.model_dump()),
            pickle.loads(pickle.dumps(problem)),
            copy.deepcopy(problem),
        ):
            assert (twin, hash(twin), twin.key) == (problem, hash(problem), problem.key)
            assert twin.operands == problem.operands


@pytest.mark.parametrize("line", VERSION_1, ids=lambda line: json.loads(line)["op"])
def test_version_1_still_loads_with_every_field(line):
    stored, loaded = json.loads(line), json.loads(miopy.problem_from_json(line).model_dump_json())
    assert loaded == stored


def test_an_infinite_parameter_is_valid_json():
    problem = miopy.HuberLoss(input=X, target=X, delta=float("inf"))
    for each in (problem, problem.backward()):
        json.loads(each.model_dump_json(), parse_constant=pytest.fail)
        assert miopy.problem_from_json(each.model_dump_json()) == each


def test_equality_goes_by_operator_and_fields():
    loss = miopy.SmoothL1Loss(input=X, target=X)
    assert loss.key and loss.result  # what is cached makes no difference
    assert loss == miopy.SmoothL1Loss(input=X, target=X, beta=1, reduction="mean")
    assert loss != loss.model_copy(update={"beta": 2})
    assert miopy.L1Loss(input=X, target=X) != miopy.MSELoss(input=X, target=X)
    assert miopy.L1Loss(input=X, target=X).backward() != miopy.MSELoss(input=X, target=X).backward()
    assert loss.backward(wanted=["target", "input"]) == loss.backward()


def test_the_spellings_of_a_dim_are_one_problem():
    for make in (miopy.Softmax, lambda **fields: miopy.LogSoftmax(**fields).backward()):
        assert len({make(input=X, dim=dim) for dim in (1, -1, None)}) == 1
        assert make(input=X, dim=0) == make(input=X, dim=-2) != make(input=X)
    taller = miopy.Softmax(input=X, dim=-1).model_copy(update={"input": {"shape": (2, 4, 3)}})
    assert taller.axis == 2
    assert miopy.RMSNorm(input=X) == miopy.RMSNorm(input=X, normalized_shape=3)


def test_a_changed_copy_forgets_what_was_cached():
    loss = miopy.L1Loss(input=X, target=X)
    assert loss.result.shape == ()
    assert loss.model_copy(update={"reduction": "none"}).result == X


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "version: expected 1, got 2"), ({"op": "mse_loss"}, "expected 'l1_loss'")],
)
def test_another_version_or_operator_is_refused(change, message):
    with pytest.raises(ValidationError, match=message):
        miopy.L1Loss.model_validate(miopy.L1Loss(input=X, target=X).model_dump() | change)
