"""MIOPY_LOG_COMMANDS, MIOPY_LOG_LEVEL and MIOPY_CHECK_NUMERICS."""

import numpy as np
import pytest

import miopy
from execution.toys import INPUT, PROBLEM, TARGET, assert_solves

pytestmark = pytest.mark.filterwarnings("error")


def test_each_distinct_problem_prints_its_command_once(monkeypatch, capsys):
    monkeypatch.setenv("MIOPY_LOG_COMMANDS", "1")
    assert_solves()
    assert_solves(miopy.solutions(PROBLEM.model_copy())[0])
    miopy.find(PROBLEM.model_copy(update={"input": INPUT[::-1]}), solver="pointwise.strided")
    plain, flipped = capsys.readouterr().err.splitlines()
    assert plain.startswith("miopy run mse_loss --shape 48 ")
    assert "--strides" in flipped
    assert "--strides" not in plain


def test_nothing_is_printed_by_default(capsys):
    assert_solves()
    assert capsys.readouterr() == ("", "")


def test_at_debug_level_every_call_logs_its_problem_and_solver(caplog):
    solution = miopy.solutions(PROBLEM)[0]
    assert_solves(solution)
    with caplog.at_level("DEBUG", "miopy"):
        assert_solves(solution)
        assert_solves(solution)
    assert len(caplog.messages) == 2
    assert caplog.messages[1].startswith(f"{solution.solver} solves miopy run mse_loss --shape 48")


@pytest.mark.parametrize(
    "name", ["MIOPY_LOG_LEVEL", "MIOPY_LOG_COMMANDS", "MIOPY_CHECK_NUMERICS", "MIOPY_BETA_API"]
)
def test_a_bad_value_is_named(name, monkeypatch):
    monkeypatch.setenv(name, "loud")
    with pytest.raises(miopy.MiopyError, match=f"{name}: expected .*, got 'loud'"):
        assert_solves()


def test_nan_and_inf_are_reported_in_inputs_and_outputs(monkeypatch):
    monkeypatch.setenv("MIOPY_CHECK_NUMERICS", "1")
    stale = np.full_like(INPUT, np.nan)
    miopy.execute(PROBLEM, input=INPUT, target=TARGET, output=stale)  # old contents don't count
    bad = INPUT.copy()
    bad[:4] = np.nan, np.inf, -np.inf, 1e30
    with pytest.warns(miopy.MiopyWarning) as caught:
        miopy.execute(PROBLEM, input=bad, target=TARGET)
    assert [str(warning.message) for warning in caught] == [
        "mse_loss: input holds 1 NaN and 2 inf among 48 elements",
        "mse_loss: output holds 1 NaN and 3 inf among 48 elements",
    ]


def test_the_gaps_between_elements_are_not_checked(monkeypatch):
    monkeypatch.setenv("MIOPY_CHECK_NUMERICS", "1")
    spaced = np.full(96, np.nan, np.float32)[::-2]
    spaced[...] = INPUT
    problem = PROBLEM.model_copy(update={"input": spaced})
    result = miopy.execute(problem, input=spaced, target=TARGET)["output"]
    np.testing.assert_allclose(result, (INPUT - TARGET) ** 2, rtol=1e-6)
