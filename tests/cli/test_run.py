"""`miopy run`, and the commands that describe the machine."""

import re
from pathlib import Path

import numpy as np
import pytest

import miopy
from miopy import testing
from miopy.testing import selection

SOFTMAX = "run softmax --shape 6x16 --dim 1"


def test_it_prints_backend_solver_time_and_bandwidth(cli):
    printed = cli(f"{SOFTMAX} --device 1 --solver softmax.strided").fields
    assert printed["problem"] == "miopy run softmax --shape 6x16 --dtype float32 --dim 1"
    assert printed["backend"].startswith("cpu, device 1:")
    assert printed["solver"].startswith("softmax.strided")
    assert printed["verified"].startswith("yes")
    time_us, rate = (float(printed[n].split()[0].replace(",", "")) for n in ("time", "bandwidth"))
    assert printed["bandwidth"].endswith("for 768 bytes")
    assert rate == pytest.approx(768 / time_us / 1e3, abs=1e-3)


def test_a_backward_that_needs_its_forward(cli):
    done = cli("run hinge_embedding_loss --shape 40 --save --direction backward --results out")
    assert done.fields["verified"].startswith("yes")
    assert np.load("out/grad_input.npy").shape == (40,)


def test_the_seed_decides_the_data(cli):
    for folder, seed in zip("abc", (1, 1, 2), strict=True):
        cli(f"{SOFTMAX} --seed {seed} --results {folder}")
    a, b, c = (np.load(f"{folder}/output.npy") for folder in "abc")
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_a_wrong_result_fails(cli, refusal, monkeypatch):
    monkeypatch.setattr(miopy.Softmax, "normalised", staticmethod(miopy.LogSoftmax.normalised))
    assert refusal(SOFTMAX).startswith("output: 96 of 96 elements are wrong")
    assert cli(f"{SOFTMAX} --no-verify").fields["verified"] == "no"


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (lambda x: x.astype("float32"), ""),
        (lambda x: x.astype(">f4"), ""),
        (lambda x: np.asfortranarray(x, "float32"), ""),
        (lambda x: x, "--dtype float32"),
    ],
    ids=["plain", "big-endian", "fortran", "float64"],
)
def test_the_users_arrays(cli, stored, words):
    x = np.arange(96.0).reshape(6, 16) % 7
    np.save("x.npy", stored(x))
    cli(f"run softmax --dim 1 --data input=x.npy --results out {words}")
    exact = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(np.load("out/output.npy"), exact, rtol=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--data input=double.npy", "convert it with --dtype float32"),
        ("--data input=missing.npy", "missing.npy: No such file"),
        ("--data input=text.npy", "text.npy: expected a .npy file"),
        ("--data input=cut.npy", "cut.npy: expected a .npy file"),
        ("--data input=objects.npy", "objects.npy: expected a .npy file"),
        ("--data x.npy", "expected OPERAND=FILE"),
        ("--data input=x.npy --data input=x.npy", "given twice"),
        ("--data input=x.npy --data label=x.npy", "reads input, target, not 'label'"),
        ("--data input=x.npy --shape 2x4", "expected a file of shape (2, 4), got (2, 3)"),
        ("--data input=x.npy --data target=far.npy --target-dtype int8", "do not fit int8"),
        ("--data input=x.npy --data target=far.npy", "class index 300 is out of range"),
    ],
)
def test_bad_files(refusal, words, message):
    np.save("x.npy", np.ones((2, 3), "float32"))
    np.save("double.npy", np.ones((2, 3)))
    np.save("far.npy", np.array([0, 300]))
    np.save("objects.npy", np.array([{}]))
    Path("text.npy").write_text("1,2,3\n4,5,6\n")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    assert message in refusal(f"run nll_loss {words}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "expected an operator first"),
        ("conv --shape 2", "no operator is named 'conv'"),
        ("[bold]x[/y]", "no operator is named '[bold]x[/y]'"),
        ("softmax", "--shape: it is required"),
        ("softmax --shape", "--shape: expected a value"),
        ("softmax --shape 2 3", "expected an option, got '3'"),
        ("softmax --shape 2xx3", "--shape: expected integers"),
        ("softmax --shape=-2", "--shape: expected greater than or equal to 0, got -2"),
        ("softmax --shape 2 --shape 3", "given twice"),
        ("softmax --shap 2", "did you mean --shape?"),
        ("softmax --shape 2 --dtype half", "--dtype: expected 'float16'"),
        ("softmax --shape 2x3 --strides 1", "input: expected a stride for each dim"),
        ("softmax --shape 2 --dim 4", "dim: expected -1 to 0, got 4"),
        ("softmax --shape 2 --alpha NaN", "--alpha: expected a number"),
        ("softmax --shape 2 --direction up", "expected forward or backward"),
        ("softmax --shape 2 --wanted input", "--wanted: it needs --direction backward"),
        ("softmax --shape 2 --direction backward --wanted x", "softmax has the gradients"),
        ("l1_loss --shape 2 --direction backward --wanted input --grad-target-shape 2", "--wanted"),
        ("nll_loss --shape 2x3 --weight-dtype float32", "--weight-shape: it is required"),
        ("softmax --shape 2 --backend metal", "expected one of hip, cuda, cpu"),
        ("softmax --shape 2 --device 9", "device: expected 0 to 1"),
        ("softmax --shape 2 --solver fast", "no solver is named 'fast'"),
        ("softmax --shape 1000000000x1000000", "out of memory"),
    ],
)
def test_bad_options(refusal, words, message):
    assert message in refusal(f"run {words}")


def test_help_comes_from_the_fields(cli):
    assert "smooth_l1_loss" in cli("run --help").out
    text = cli("find smooth_l1_loss --help").out
    assert re.search(r"--beta VALUE +Where the loss turns linear.* Default: 1.0", text)
    assert "--reduction none|sum|mean" in text


PLUGIN = """
import miopy

class Soft(miopy.SmoothL1Loss):
    op = "soft"
"""


@pytest.mark.full
def test_a_plugins_operator_runs(python):
    Path("soft_plugin.py").write_text(PLUGIN)
    (info := Path("soft_plugin-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: soft-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[miopy.solvers]\nsoft = soft_plugin\n")
    printed = python("-m", "miopy", "run", "soft", "--shape", "9", "--beta", "2").fields
    assert printed["problem"] == "miopy run soft --shape 9 --dtype float32 --beta 2.0"
    assert printed["verified"].startswith("yes")


def test_help_imports_no_torch(python):
    done = python("-X", "importtime", "-m", "miopy", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "cuda", "rocm", "matplotlib"}
    for name in ("run", "find", "bench", "tune", "compile", "cache", "driver", "info", "selftest"):
        assert f"\n  {name} " in done.out


def test_version(cli):
    assert cli("--version").out == f"miopy {miopy.__version__}\n"


def test_info_gives_each_backends_devices_or_a_reason(cli):
    _, hip, cuda, cpu, _ = cli("info").out.split("\n\n")
    assert all(re.search("unavailable: .|device 0: .", section) for section in (hip, cuda))
    assert cpu.startswith("cpu (default)")
    assert "device 1: emulator" in cpu


def test_selftest_exits_by_its_report(cli, monkeypatch):
    few = testing.cases(miopy.L1Loss)[:1]
    monkeypatch.setattr(selection, "cases", lambda full: few)
    assert "1 of 1 cases passed" in cli("selftest").out
    monkeypatch.setattr(miopy.L1Loss, "reference", lambda *_: 1 / 0)
    monkeypatch.setattr(miopy.L1Loss, "reference_backward", lambda *_: 1 / 0)
    assert "0 of 1 cases passed" in cli("selftest", status=1).out


@pytest.mark.gpu
def test_on_a_gpu(cli, monkeypatch):
    monkeypatch.delenv("MIOPY_BACKEND")
    printed = cli("run cross_entropy --shape 64x1000 --save --direction backward").fields
    assert printed["backend"].startswith(("hip", "cuda"))
    assert printed["verified"].startswith("yes")
    assert cli("driver softmaxfp16 -n 8 -c 21 -t 1 -w 1 -i 2").out.count("GB/s") == 2
