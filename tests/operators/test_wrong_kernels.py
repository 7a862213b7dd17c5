"""A plugin's sound kernel passes `suite`, `find` and `miopy run`, and its wrong ones do not."""

import math
from pathlib import Path

import numpy as np
import pytest

import miopy
from miopy import TensorDescriptor
from miopy.cli import main
from miopy.problems.names import OPERATORS
from miopy.solvers import SOLVERS
from miopy.testing import cases, check, suite

MATRIX = TensorDescriptor(shape=(5, 40))


class RowNorm(miopy.Operator):
    op = "row_norm"

    input: TensorDescriptor
    dim: int

    def check(self):
        if not -len(self.input.shape) <= self.dim < len(self.input.shape):
            raise ValueError("dim: out of range")

    def default_output(self):
        shape = list(self.input.shape)
        del shape[self.dim]
        return TensorDescriptor(shape=shape, dtype=self.input.dtype)

    def reference(self, arrays):
        return {"output": miopy.Answer(np.sqrt(np.sum(arrays["input"] ** 2, self.dim)))}


del OPERATORS["row_norm"]


class Norms(miopy.Solver):
    name = "norms"
    operators = (RowNorm,)
    fault = "none"

    def declines(self, problem, device):
        if not all(tensor.is_contiguous and tensor.size for tensor in problem.operands.values()):
            return "an operand is empty or not contiguous"
        return None

    def axis(self, problem):
        return problem.dim % len(problem.input.shape)

    def plan(self, problem, device, config):
        shape, axis = problem.input.shape, self.axis(problem)
        defines = {"T": miopy.element_type(problem.input.dtype), "FAULT": self.fault}
        kernel = miopy.Kernel(Path(__file__).with_name("row_norm.hip"), "row_norm", defines)
        sizes = [problem.input.size // shape[axis], shape[axis], math.prod(shape[axis + 1 :])]
        return miopy.Plan([miopy.Launch(kernel, 3, 2, ["input", "output"], sizes)])


@pytest.fixture
def norms(monkeypatch):
    monkeypatch.setenv("MIOPY_BACKEND", "cpu")
    monkeypatch.setitem(OPERATORS, "row_norm", RowNorm)
    monkeypatch.setitem(SOLVERS, "norms", Norms())
    return SOLVERS["norms"]


def outcomes(*subjects, full=False):
    """What pytest would make of each of the suite's cases on the emulator."""
    test, found = suite(*subjects, full=full), {}
    (parameters,) = [mark.args[1] for mark in test.pytestmark if mark.name == "parametrize"]
    for each in parameters:
        marks = {mark.name: mark for mark in each.marks}
        if "gpu" in marks:
            continue
        try:
            found[each.id] = (
                marks["skip"].kwargs["reason"] if "skip" in marks else test(*each.values)
            )
        except miopy.VerificationError:
            found[each.id] = "failed"
    return found


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_sound_kernel_passes_and_what_it_declines_is_not_covered(norms, full):
    assert set(outcomes(RowNorm, full=full).values()) == {
        None,
        "not covered: norms: an operand is empty or not contiguous",
    }


@pytest.mark.parametrize("subject", [RowNorm, Norms])
@pytest.mark.parametrize("fault", ["first_128", "first_1000_rows", "no_barrier", "overrun"])
def test_the_smoke_tier_fails_a_planted_fault(norms, fault, subject):
    norms.fault = fault
    assert "failed" in outcomes(subject).values()


def test_a_solver_that_mistakes_a_negative_dim_fails(norms):
    norms.axis = lambda p: p.dim if p.dim >= 0 else len(p.input.shape) - 1
    failed = [name for name, outcome in outcomes(Norms).items() if outcome == "failed"]
    assert any("/dim-2_of3" in name for name in failed)
    assert not any("/dim-1_" in name for name in failed)


@pytest.mark.filterwarnings("ignore::miopy.MiopyWarning")
def test_a_solver_that_raises_has_not_declined(norms):
    norms.declines = lambda problem, device: 1 / (problem.dim + 2) and None
    with pytest.raises(miopy.VerificationError, match="norms: it failed with ZeroDivisionError"):
        for case in cases(Norms):
            if case.problem.dim == -2:
                case.check(miopy.Handle("cpu"))


def test_a_problem_that_was_passed_must_be_served(norms, cpu):
    declined = RowNorm(input=MATRIX.model_copy(update={"strides": (1, 5)}), dim=0)
    with pytest.raises(miopy.NoSolverError, match="not contiguous"):
        cases(declined)[0].check(cpu)


@pytest.mark.parametrize("subjects", [(), (RowNorm,)])
def test_every_dim_of_every_rank_is_long_in_some_case(subjects):
    shapes = {}
    for case in cases(*subjects, full=True):
        first = next(iter(case.problem.operator.arguments.values()))
        family = "loss" if isinstance(case.problem.operator, miopy.PointwiseLoss) else "rows"
        shapes.setdefault(family, set()).add(first.shape)
    for each in shapes.values():
        long = {(len(s), dim) for s in each for dim, size in enumerate(s) if size > 128}
        assert long >= {(rank, dim) for rank in range(1, 5) for dim in range(rank)}


@pytest.mark.parametrize(
    ("shape", "given", "axis"),
    [
        ((2, 3, 4), {"dim": -2}, 1),
        ((2, 3, 4), {}, 0),
        ((2, 3), {}, 1),
        ((2, 3), {"mode": "instance"}, None),
        ((), {}, None),
    ],
)
def test_softmax_has_a_resolved_axis(shape, given, axis):
    assert miopy.Softmax(input=TensorDescriptor(shape=shape), **given).axis == axis


def test_find_and_run_see_a_write_past_the_output(norms, capsys):
    norms.fault, written = "overrun", "output: 8 bytes outside its elements were written"
    with pytest.raises(SystemExit, match="1"):
        main(["run", "row_norm", "--shape", "5x40", "--dim", "1"])
    out, err = capsys.readouterr()
    assert written in err
    assert "verified" not in out
    with pytest.warns(miopy.MiopyWarning), pytest.raises(miopy.NoSolverError, match=written):
        miopy.find(RowNorm(input=MATRIX, dim=1))
    with pytest.raises(SystemExit, match="1"):
        main(["run", "row_norm", "--shape", "5x40", "--dim", "1", "--no-verify"])
    assert "find dropped it" in capsys.readouterr().err


@pytest.fixture
def root_loss(tmp_path):
    """Makes input * sqrt(target), with a kernel that is off by `factor`."""

    def make(factor, **members):
        (path := tmp_path / f"{factor}.hip").write_text(f"""
            #include "miopy/pointwise.hip"
            struct Loss {{
              MIOPY_INLINE float value(float a, float b) const {{ return {factor} * a * sqrtf(b); }}
              MIOPY_INLINE miopy::Derivatives<2> derivatives(float, float) const {{ return {{}}; }}
            }};""")
        value = staticmethod(lambda a, b: miopy.Answer(a * np.sqrt(b)))
        return type("Root", (miopy.MSELoss,), {"formula": path, "value": value, **members})

    return make


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_reference_that_is_nan_on_the_samples_verifies_nothing(root_loss, reduction, cpu):
    problem = root_loss(2)(input=MATRIX, target=MATRIX, reduction=reduction)
    for verify in (check, lambda problem, handle: miopy.find(problem, handle=handle)):
        with pytest.raises(miopy.VerificationError, match=r"reference is NaN.* Root\.sample\(\)"):
            verify(problem, cpu)


def test_with_samples_or_data_in_its_domain_it_tells_right_from_wrong(root_loss, cpu):
    def sample(self, name, shape, rng):
        return rng.uniform(0, 4, shape)

    operands, ones = {"input": MATRIX, "target": MATRIX}, np.ones(MATRIX.shape)
    assert check(root_loss(1, sample=sample)(**operands), cpu)
    assert check(root_loss(1)(**operands), cpu, data={"target": ones})
    assert check(root_loss(1)(**operands), cpu, data={"target": np.nan * ones})
    with pytest.raises(miopy.VerificationError, match="elements are wrong"):
        check(root_loss(2, sample=sample)(**operands), cpu)
    with pytest.raises(miopy.VerificationError, match="give data within"):
        check(root_loss(2)(**operands), cpu, data={"target": -ones})
