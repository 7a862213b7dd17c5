"""The conformance suite catches each kind of fault that it claims to."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import miopy
from miopy import TensorDescriptor
from miopy.solvers import SOLVERS
from miopy.testing import cases, check, selection, selftest, suite, tiers

SOURCE = Path(__file__).with_name("planted.hip")
FAULTS = {
    "a wrong answer": "1 of 40 elements are wrong",
    "an unwritten element": "got nan",
    "a write past the end": "output: 4 bytes outside its elements were written",
    "a write into a gap": "the first at byte 4",
    "a write to an input": "input: 4 bytes of this input were written",
    "a write past the workspace": "workspace: 4 bytes outside its elements",
    "a read past the end": "got nan",
    "a read of stale workspace": "differ between two runs",
    "a read after a write in place": "in place",
    "an assumed alignment": "off by (1,) elements",
}


class Planted(miopy.Solver):
    """Unreduced L1 of vectors, with the fault of that number unless it is -1."""

    name = "planted"
    operators = (miopy.L1Loss,)
    fault = -1

    def declines(self, problem, device):
        is_mine = isinstance(problem, miopy.L1Loss) and problem.reduction == "none"
        kinds = {(len(t.shape), t.dtype) for t in problem.operands.values()}
        return None if is_mine and kinds == {(1, "float32")} else "it takes float32 vectors"

    def plan(self, problem, device, config):
        buffers = ["input", "target", "output", miopy.Scratch.WORKSPACE]
        sizes = [problem.input.size, problem.result.strides[0], self.fault]
        return miopy.Plan([miopy.Launch(miopy.Kernel(SOURCE, "planted"), 1, 64, buffers, sizes)], 4)


@pytest.fixture
def planted(monkeypatch):
    monkeypatch.setitem(SOLVERS, Planted.name, Planted())
    return SOLVERS[Planted.name]


def l1(stride=1):
    tensor, output = TensorDescriptor(shape=(40,)), TensorDescriptor(shape=(40,), strides=(stride,))
    return miopy.L1Loss(input=tensor, target=tensor, output=output, reduction="none")


def test_a_sound_solver_passes_beside_the_built_in_ones(planted, handle):
    assert {"planted", "pointwise.strided"} <= {s.solver for s in check(l1(), handle)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, planted, handle):
    planted.fault = list(FAULTS).index(fault)
    problem = l1(stride=2 if "gap" in fault else 1)
    with pytest.raises(miopy.VerificationError) as raised:
        check(problem, handle, solver="planted", offsets=(1,))
    assert FAULTS[fault] in str(raised.value)
    assert "miopy run l1_loss --shape 40" in str(raised.value)


def test_data_for_an_unknown_operand_is_refused(cpu):
    with pytest.raises(miopy.MiopyError, match="expected some of input, target, got 'x'"):
        check(l1(), cpu, data={"x": np.zeros(40)})


def test_cases_have_gtest_names_that_differ():
    names = [case.name("GPU") for case in cases(full=True)]
    assert len(set(names)) == len(names)
    assert any(name.startswith("Smoke/GPU_SmoothL1LossForward_FP") for name in names)


def test_a_new_operator_changes_no_other_ones_cases(monkeypatch):
    before = cases(full=True)
    added = type("AAALoss", (miopy.MSELoss,), {})
    monkeypatch.setattr(tiers, "BUILT_IN", {"aaa_loss": added} | tiers.BUILT_IN)
    after = cases(full=True)
    own = [case for case in after if isinstance(case.problem.operator, added)]
    assert [case for case in after if case not in own] == before
    assert 0 < len(own) < len(before) // 20  # its family's samples are not run again
    assert cases(added, miopy.L1Loss)[-5:] == cases(miopy.L1Loss)[-5:]


def test_a_plugins_samples_come_besides_its_familys_and_must_be_valid():
    def labels(**fields):
        sample = miopy.SampleCase("own", (3, 5), "float32", **fields)
        plugin = type("Own", (miopy.HuberLoss,), {"sample_cases": classmethod(lambda _: [sample])})
        return {case.label for case in cases(plugin)}

    assert {"own", "broadcast_row"} <= labels(delta=2.0)
    with pytest.raises(miopy.MiopyError, match="Own refuses its sample case 'own'"):
        labels(delta=-2.0)


def test_a_solver_gets_the_cases_that_it_serves(planted):
    test = suite(Planted, l1(), full=False)
    (parameters,) = [mark.args[1] for mark in test.pytestmark if mark.name == "parametrize"]
    assert "Smoke/CPU_L1LossForward_FP32/given0-planted-off-wave64" in [p.id for p in parameters]
    for each in parameters:
        if not each.marks:
            test(*each.values)


def test_a_suite_that_would_check_nothing_is_refused(planted):
    planted.declines = lambda problem, device: "it never applies"
    with pytest.raises(miopy.MiopyError, match="declines every generated case"):
        suite(Planted, full=False)


@pytest.mark.parametrize(("subject", "message"), [("l1_loss", "got 'l1"), (Planted, "registered")])
def test_a_wrong_subject_is_refused(subject, message):
    with pytest.raises(miopy.MiopyError, match=message):
        cases(subject)


def test_selftest_reports_each_failure_and_goes_on(planted, cpu, monkeypatch):
    monkeypatch.setattr(selection, "cases", lambda full: cases(l1(2), l1())[::2])
    planted.fault = list(FAULTS).index("a write into a gap")
    planted.declines = lambda problem, device: problem.result.is_contiguous and "it takes gaps"
    steps = []
    found = selftest(cpu, progress=lambda *step: steps.append(step))
    assert not found.passed
    assert steps == [(1, 2), (2, 2)]
    for part in (
        f"miopy {miopy.__version__}",
        "wave size 32",
        "FAILED Smoke/CPU_L1LossForward_FP32/given0",
        "miopy run l1_loss",
        "1 of 2 cases passed",
    ):
        assert part in str(found)


def test_the_suite_needs_neither_pytest_nor_torch():
    script = (
        "import sys, miopy.testing as t; t.cases(); print({'pytest', 'torch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
