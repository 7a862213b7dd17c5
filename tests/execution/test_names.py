"""A plugin and a built-in may have one `op`. Neither is ever taken for the other."""

import json
import shlex

import numpy as np
import pydantic
import pytest

import miopy
from miopy import functional
from miopy.cli import options
from miopy.problems import BUILT_IN
from miopy.problems.command import command_line
from miopy.problems.names import OPERATORS
from miopy.tuning.keys import keys_of

pytestmark = pytest.mark.filterwarnings("error")

X = np.full((2, 4), 3, np.float32)
FROM_THE_FIRST_RELEASE = '{"version":1,"op":"rms_norm","input":{"shape":[2,4]}}'
"""What a plugin could store then. Its fields would fit the built-in too."""


@pytest.fixture
def plugin(request):
    before = dict(OPERATORS)

    def make(op):
        names = {"__module__": __name__, "__qualname__": f"{request.node.name}.Twin"}
        members = {"op": op, "formula": miopy.MSELoss.formula, **names}
        members |= {"__annotations__": {"target": miopy.TensorDescriptor}}
        return type(
            "Twin", (miopy.MSELoss,), members | {"target": miopy.TensorDescriptor(shape=())}
        )

    yield make
    OPERATORS.clear()
    OPERATORS.update(before)


@pytest.mark.parametrize("op", ["rms_norm", "softmax", "miopy.rms_norm"])
def test_both_run_and_each_is_stored_as_itself(plugin, op):
    theirs, ours = plugin(op), BUILT_IN[op.removeprefix("miopy.")]
    assert theirs.op == op
    assert functional.function(theirs)(X, X - 2) == 4
    assert getattr(functional, ours.op)(X, *([1] if op == "softmax" else [])).shape == X.shape
    problems = theirs(input=X), ours(input=X)
    for problem in (*problems, *(each.backward() for each in problems)):
        assert miopy.problem_from_json(problem.model_dump_json()) == problem
        assert options.parse(shlex.split(command_line(problem))[2:]).operator == problem.operator
        assert miopy.Solution.from_json(miopy.solutions(problem)[0].to_json()).problem == problem
    assert len({keys_of(problem)[0]["op"] for problem in problems}) == 2
    with pytest.raises(pydantic.ValidationError, match="op: expected"):
        ours.model_validate({"op": json.loads(problems[0].key)["op"], "input": X})


def test_what_a_plugin_stored_is_the_plugins_or_nobodys(plugin):
    with pytest.raises(
        miopy.MiopyError, match=r"expected one of .*miopy\.rms_norm.* got 'rms_norm'"
    ):
        miopy.problem_from_json(FROM_THE_FIRST_RELEASE)
    theirs = plugin("rms_norm")
    assert type(miopy.problem_from_json(FROM_THE_FIRST_RELEASE)) is theirs


def test_a_typed_name_is_the_built_ins_unless_a_plugin_has_it(plugin):
    assert options.operator_named("rms_norm") is miopy.RMSNorm
    theirs = plugin("rms_norm")
    assert options.operator_named("rms_norm") is theirs
    assert options.operator_named("miopy.rms_norm") is miopy.RMSNorm
    assert options.operator_named("miopy.softmax") is miopy.Softmax


def test_a_plugin_has_its_function_by_name(plugin):
    plugin("squared_error")
    assert functional.squared_error(X, X - 3, reduction="sum") == 72
    with pytest.raises(AttributeError, match="no attribute 'cubed_error'"):
        functional.cubed_error  # noqa: B018
