"""Listing, forcing, saving and loading solutions, and the beta switch."""

import json
from pathlib import Path

import numpy as np
import pytest

import miopy
from execution.toys import INPUT, PROBLEM, TARGET, assert_solves, names, raises, toy
from miopy.runtime import kernel_cache

pytestmark = pytest.mark.filterwarnings("error")
SOFTMAX = miopy.Softmax(input=INPUT)
SAVED = (Path(__file__).parent / "version_1" / "solution.json").read_text()


def test_listing_compiles_and_times_nothing(monkeypatch, restart):
    restart()
    monkeypatch.setattr(kernel_cache, "compiled", raises(AssertionError))
    listed = miopy.solutions(PROBLEM)
    assert {"pointwise.vector", "pointwise.strided"} <= set(names(listed))
    assert {solution.time_us for solution in listed} == {None}


@pytest.mark.usefixtures("no_solvers")
class TestForcing:
    @pytest.fixture(autouse=True)
    def solvers(self, no_solvers):
        toy("wrong", {"bias": 1}, priority=9)
        toy("right")
        toy("picky", declines=lambda *_: "it is Tuesday")
        toy("elsewhere", operators=(miopy.Softmax,))

    def test_by_argument(self):
        assert_solves(solver="right")
        assert names(miopy.find(PROBLEM, solver="right")) == ["right"]

    def test_by_variable(self, monkeypatch):
        monkeypatch.setenv("MIOPY_SOLVER", " right ")
        assert_solves()
        assert names(miopy.solutions(PROBLEM, solver="wrong")) == ["wrong"]
        assert names(miopy.solutions(SOFTMAX)) == ["elsewhere"]

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("picky", "picky: it is Tuesday"),
            ("elsewhere", "for other operators"),
            ("rigth", "no solver is named 'rigth'; there are wrong, right"),
        ],
    )
    def test_one_that_cannot_serve_is_an_error(self, name, message):
        with pytest.raises(miopy.NoSolverError, match=message):
            assert_solves(solver=name)

    def test_a_duplicate_name_warns_and_the_first_stays(self):
        with pytest.warns(miopy.MiopyWarning, match="already has a solver named 'right'"):
            toy("right", {"bias": 1})
        assert_solves(solver="right")

    @pytest.mark.parametrize("name", ["../up", "a@b", "", None])
    def test_a_name_must_be_fit_for_a_file(self, name):
        with pytest.raises(miopy.MiopyError, match="expected a name"):
            toy(name)


def test_a_solution_survives_json(timings):
    problem = miopy.HuberLoss(input=INPUT, target=TARGET, delta=0.5).backward(wanted=["input"])
    found = miopy.find(problem, solver="pointwise.strided")[0]
    loaded = miopy.Solution.from_json(found.to_json())
    assert (loaded.problem, repr(loaded), len(timings)) == (problem, repr(found), 1)
    result = loaded.execute(input=INPUT, target=TARGET, grad_output=np.float32(48))
    np.testing.assert_allclose(result["grad_input"], np.clip(INPUT - TARGET, -0.5, 0.5), 1e-6)


@pytest.mark.parametrize(
    "saved_as",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_version_1_solution_loads(saved_as):
    solution = miopy.Solution.from_json(saved_as(SAVED))
    assert (solution.problem, solution.solver) == (PROBLEM, "pointwise.strided")
    assert (solution.config, solution.time_us) == ({"block": 128, "items": 4}, 2.5)
    assert_solves(solution)


def test_a_config_that_is_gone_gives_way_to_the_guess():
    text = json.dumps(json.loads(SAVED) | {"config": {"block": 7}})
    with pytest.warns(miopy.MiopyWarning, match="has no config {'block': 7}"):
        solution = miopy.Solution.from_json(text)
    assert solution.time_us is None
    assert_solves(solution)


@pytest.mark.parametrize("solver", ["gone", "softmax.rows", "pointwise.transposed"])
def test_a_solver_that_is_gone_or_declines_gives_way_to_the_heuristic(solver):
    text = json.dumps(json.loads(SAVED) | {"solver": solver})
    with pytest.warns(miopy.MiopyWarning, match=f"there is no solver '{solver}' for this mse_loss"):
        solution = miopy.Solution.from_json(text)
    assert repr(solution) == repr(miopy.solutions(PROBLEM)[0])
    assert_solves(solution)


def test_beta_problems_are_refused_by_name_when_beta_is_off(monkeypatch):
    monkeypatch.setenv("MIOPY_BETA_API", "0")
    uses = [
        assert_solves,
        lambda: miopy.find(PROBLEM.backward()),
        lambda: miopy.Solution.from_json(SAVED),
    ]
    for use in uses:
        with pytest.raises(miopy.MiopyError, match=r"MSELoss .* is beta, and MIOPY_BETA_API=0"):
            use()
    assert miopy.solutions(SOFTMAX)


def test_the_losses_are_beta_and_softmax_is_not():
    classes = [getattr(miopy, name) for name in miopy.__all__ if name.endswith(("Loss", "max"))]
    assert {each for each in classes if not each.beta_api} == {miopy.Softmax, miopy.LogSoftmax}


def test_a_beta_solver_is_left_out_when_beta_is_off(no_solvers, monkeypatch):
    toy("new", operators=(miopy.Softmax,), beta_api=True)
    assert names(miopy.solutions(SOFTMAX)) == ["new"]
    monkeypatch.setenv("MIOPY_BETA_API", "False")
    with pytest.raises(miopy.NoSolverError, match="new: it is beta"):
        miopy.solutions(SOFTMAX)


@pytest.mark.parametrize("use", [miopy.execute, miopy.find, miopy.solutions])
def test_what_is_no_problem_or_no_handle_is_refused(use):
    with pytest.raises(miopy.MiopyError, match="expected a problem"):
        use("softmax")
    with pytest.raises(miopy.MiopyError, match="expected a problem"):
        use(miopy.Softmax)
    with pytest.raises(miopy.MiopyError, match=r"handle: expected a miopy\.Handle, got 'cpu'"):
        use(SOFTMAX, handle="cpu")
