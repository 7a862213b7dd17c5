"""The Smoke tier under ASan, UBSan and other orders of threads, and what those catch."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from execution.fixtures import python_command, run_python
from execution.toys import toy

import miopy
import miopy.testing
from miopy.runtime import backends
from miopy.runtime.cpu import Emulator

SHARDS = 4


@functools.cache
def sanitized():
    """The variables that put a process's kernels under both sanitizers."""
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    quicker = " -fuse-ld=gold" if shutil.which("ld.gold") else ""
    return {
        "CXX": f"g++ -fsanitize=address,undefined -fno-sanitize-recover=all{quicker}",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
    }


def run_sanitized(code, **options):
    # Unoptimised code keeps every access for the sanitizers to see. With calls in place of inline
    # checks it also compiles in two thirds of the time, and compiling is most of these tests' cost.
    flags = " -O0 -g0 --param=asan-instrumentation-with-call-threshold=0"
    return run_python(code, **options, **sanitized() | {"CXX": sanitized()["CXX"] + flags})


def check(case):
    case.check(miopy.Handle("cpu", (32, 64).index(case.wave_size)), guard_bytes=0)


def check_planted(defect, device=0):
    def plan(self, problem, device, config):
        kernel = miopy.Kernel(
            Path(__file__).with_name("planted.hip"), "planted", {"DEFECT": defect}
        )
        buffers = ["input", "target", "output"]
        return miopy.Plan([miopy.Launch(kernel, 1, 256, buffers, [problem.input.size])])

    if defect not in miopy.solvers.SOLVERS:
        toy(defect, plan=plan)
    x = miopy.TensorDescriptor(shape=(300,))
    problem = miopy.MSELoss(input=x, target=x, reduction="sum")
    miopy.testing.check(problem, miopy.Handle("cpu", device), solver=defect, guard_bytes=0)


@pytest.fixture(params=["reversed", "shuffled"])
def reorder(request, monkeypatch):
    def apply():
        monkeypatch.setenv("MIOPY_EMULATOR_ORDER", request.param)
        monkeypatch.setattr(backends.driver("cpu"), "order", Emulator().order)

    return apply


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize(
    "part",
    [pytest.param("cover", marks=pytest.mark.full), pytest.param("rest", marks=pytest.mark.long)],
)
def test_the_smoke_tier_is_clean_under_the_sanitizers(part, shard):
    code = f"""
        from faults.test_sanitizers import check
        from smoke_cover import split
        for case in split()[{part!r}][{shard}::{SHARDS}]:
            print(case.name(), flush=True)
            check(case)
    """
    done = run_sanitized(code)
    assert "Smoke/" in done.stdout
    assert "runtime error" not in done.stderr


@pytest.mark.full
def test_the_smoke_tier_passes_in_other_orders(reorder):
    reorder()
    for case in miopy.testing.cases():
        check(case)


@pytest.mark.parametrize(
    ("defect", "report"),
    [
        ("overrun", "AddressSanitizer: heap-buffer-overflow"),
        pytest.param("shared_overrun", "out of bounds|use-after-poison", marks=pytest.mark.full),
        pytest.param("overflow", "signed integer overflow", marks=pytest.mark.full),
    ],
)
def test_the_sanitizers_catch(defect, report):
    code = f"""
        from faults.test_sanitizers import check_planted
        check_planted("none")
        print("sound", flush=True)
        check_planted({defect!r})
    """
    done = run_sanitized(code, check=False)
    assert (done.stdout, done.returncode) == ("sound\n", 1)
    assert any(words in done.stderr for words in report.split("|")), done.stderr


@pytest.mark.parametrize(
    ("defect", "line"),
    [
        ("overrun", "input[i] - target[i]"),
        pytest.param(
            "shared_overrun", "of_wave[threadIdx.x / lanes] = sum", marks=pytest.mark.full
        ),
    ],
)
def test_the_manuals_recipe_gives_the_authors_file_and_line(defect, line, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "debugging.md").read_text()
    recipe = re.search(r'(?ms)^CXX="g\+\+ -fsanitize.*?(?=pytest)', page)[0]
    code = f"from faults.test_sanitizers import check_planted; check_planted({defect!r})"
    command = python_command(code, TMPDIR=tmp_path)
    command["args"] = ["bash", "-c", f'{recipe} "$@"', "-", *command["args"]]
    planted = Path(__file__).with_name("planted.hip")
    (number,) = [n for n, text in enumerate(planted.read_text().splitlines(), 1) if line in text]
    assert f"{planted}:{number}" in subprocess.run(**command, check=False).stderr


@pytest.mark.parametrize("order", range(3))
def test_a_removed_barrier_is_caught_whichever_order_comes_first(no_solvers, monkeypatch, order):
    monkeypatch.setattr(backends.driver("cpu"), "order", order)
    check_planted("none")
    with pytest.raises(miopy.VerificationError, match="elements are wrong"):
        check_planted("no_barrier")


def test_the_other_wave_size_catches_a_hard_coded_one(no_solvers):
    check_planted("wave_of_32", device=0)
    check_planted("none", device=1)
    with pytest.raises(miopy.VerificationError, match="elements are wrong"):
        check_planted("wave_of_32", device=1)
