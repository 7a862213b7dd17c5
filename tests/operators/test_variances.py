"""The norms on data whose mean dwarfs its spread, held to far less than the contract allows."""

import numpy as np
import pytest

import miopy
from miopy.problems.tensor import dense
from miopy.solvers.channels import cells
from miopy.testing import check
from miopy.testing.conformance import candidates
from miopy.tuning import samples

LAST = (0, 2, 3, 1)
PROBLEMS = {
    "rows": miopy.LayerNorm.training_case(dense((9, 1000), "float32")),
    "long_rows": miopy.LayerNorm.training_case(dense((2, 40003), "float32")),
    "columns": miopy.LayerNorm.training_case(dense((8, 700), "float32", (1, 0))),
    "planes": miopy.BatchNorm.training_case(dense((3, 2, 150, 151), "float32")),
    "pixels": miopy.BatchNorm.training_case(dense((2, 6, 70, 41), "float32", LAST)),
    "groups": miopy.GroupNorm.training_case(dense((2, 96, 9, 7), "float32", LAST)),
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_large_mean_costs_no_accuracy(name, backward, handle):
    problem = PROBLEMS[name].backward() if backward else PROBLEMS[name]
    data = samples.sample(problem)
    data["input"] += 1e6  # where a float's last place is 1/16
    answers = samples.expected(problem, data)
    inputs = samples.inputs_from(problem, data, lambda p, **a: miopy.execute(p, handle=handle, **a))
    for solution in miopy.solutions(problem, handle=handle):
        results = solution.execute(**{name: each.copy("K") for name, each in inputs.items()})
        for output, (value, _) in answers.items():
            room = 1e-5 * np.abs(value).max()
            np.testing.assert_allclose(results[output], value, 0, room, err_msg=solution.solver)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("kind", ["constant", "outlier", "drifting"])
def test_awkward_data(name, kind, handle):
    problem = PROBLEMS[name]
    x = samples.sample(problem)["input"]
    if kind == "outlier":
        x.flat[0] = 1e7
    else:
        x[...] = 1234.1 + (kind == "drifting") * np.arange(x.size).reshape(x.shape)
    check(problem, handle, data={"input": x})


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("order", [None, LAST])
def test_what_is_not_finite_spoils_its_own_channel_alone(order, value, handle):
    """With the channels first, vectors reach into the neighbouring planes."""
    problem = miopy.BatchNorm(input=dense((3, 4, 7, 7), "float16", order), training=True)
    x = samples.sample(problem)["input"]
    x[:, 1, 0, 0] = x[:, 1, -1, -1] = value
    for solution in miopy.solutions(problem, handle=handle):
        spoilt = np.isnan(solution.execute(input=x)["output"])
        assert spoilt[:, 1].all() and not spoilt[:, [0, 2, 3]].any()


@pytest.mark.parametrize("order", [None, LAST])
def test_64_bit_indices(order, handle, monkeypatch):
    monkeypatch.setattr(cells, "fits_32_bits", lambda dims: False)
    problem = miopy.GroupNorm.training_case(dense((2, 96, 5, 7), "float16", order)).backward()
    (launch, *_) = candidates(problem, handle.properties)[0]._choice.plan.launches
    assert launch.kernel.defines["INDEX"] == "i64"
    check(problem, handle, more_configs=1)
