"""From a workload to a process that compiles and times nothing: find, tune, compile and cache."""

import os
import re
import warnings
from pathlib import Path

import pytest

import miopy
from miopy import settings
from miopy.bench.cases import published
from miopy.cli import options, precompile
from miopy.runtime import backends, kernel_cache
from miopy.runtime.source import assemble
from miopy.solvers import SOLVERS
from miopy.tuning.database import Records

L1 = "l1_loss --shape 3x8 --reduction none"
APPLICATION = """
import sys
from pathlib import Path
import numpy as np
import miopy
from miopy.cli import workload
from miopy.tuning import samples

for problem in workload.read(Path("workload")).problems:
    data = samples.sample(problem)
    aligned = samples.inputs_from(problem, data, miopy.execute)
    shifted = {name: np.append(a.flat[:1], a)[1:].reshape(a.shape) for name, a in aligned.items()}
    for inputs in (aligned, shifted):
        samples.verify(miopy.execute(problem, **inputs), samples.expected(problem, data))
    chosen = miopy.find(problem) if "find" in sys.argv else miopy.solutions(problem)
    print(chosen[0].solver, *(f"{name}={value}" for name, value in chosen[0].config.items()))
"""


def write_workload(*lines):
    Path("workload").write_text("".join(f"miopy run {line}\n" for line in lines))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (Path(folder), *Path(folder).rglob("*"))}


def needs(arch):
    try:
        return backends.target(arch)
    except miopy.BackendError as error:
        pytest.skip(str(error))


def test_find_ranks_and_says_why_the_others_declined(cli):
    out = cli(f"find {L1}").out
    rows = re.findall(r"^\d +(\S+) +([\d,.]+) ", out, re.MULTILINE)
    assert {name for name, _ in rows} == {"pointwise.vector", "pointwise.strided"}
    times = [float(time.replace(",", "")) for _, time in rows]
    assert times == sorted(times)
    assert re.search(r"pointwise.transposed +no operand is transposed", out)
    assert miopy.solutions(options.parse(L1.split()))[0].solver == rows[0][0]
    forced = cli(f"find {L1} --solver pointwise.vector").out
    assert re.search(r"pointwise.strided +only pointwise.vector was asked for", forced)


def test_find_keeps_to_a_workspace_limit(cli):
    done = cli("find l1_loss --shape 100000 --workspace-limit 0", status=1)
    assert re.search(r"pointwise.vector: it needs \d+ bytes of workspace", done.err)


@pytest.mark.parametrize(
    "how", ["--no-exhaustive", pytest.param("--exhaustive", marks=pytest.mark.full)]
)
def test_after_tune_a_new_process_compiles_and_times_nothing(python, how):
    write_workload(L1)
    tuned = python("-m", "miopy", "tune", "workload", how, MIOPY_CACHE_DIR="cache")
    assert "compiled" in tuned.err
    assert "timing" in tuned.err
    later = python("-c", APPLICATION, "find", MIOPY_CACHE_DIR="cache")
    assert later.err == ""
    assert f" us  {later.out}" in tuned.out


def test_tune_goes_on_past_a_problem_that_fails(cli, monkeypatch):
    monkeypatch.setenv("MIOPY_BETA_API", "0")
    write_workload(L1, "softmax --shape 3")
    done = cli("tune workload --no-exhaustive", status=1)
    assert "is beta" in done.err
    assert "tuned 1 problem" in done.out


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(L1, id="one"),
        *(
            pytest.param(line, id=line.split()[0], marks=pytest.mark.full)
            for line in (
                "cross_entropy --shape 3x300 --save --direction backward",
                "mse_loss --shape 9x40 --target-shape 40 --direction backward",
            )
        ),
    ],
)
def test_after_compile_a_new_process_only_reads_the_system_cache(cli, python, line):
    write_workload(line)
    cli("compile workload --arch wave32 --output deployed --jobs 2")
    Path("deployed").rename("copied")
    before = snapshot("copied")
    later = python("-c", APPLICATION, MIOPY_SYSTEM_CACHE="copied", MIOPY_CACHE_DIR="own")
    assert later.err == ""
    assert snapshot("copied") == before
    assert not Path("own").exists()
    assert "compiled 0 kernels" in cli("compile workload --arch wave32 -o copied").out


@pytest.fixture
def planned(monkeypatch):
    """The digest of each source that `miopy compile` finds missing, with nothing compiled."""
    digests = set()

    def store(pending, jobs, dump):
        digests.update(wanted.variant.source.digest for wanted in pending.values())
        return 0

    monkeypatch.setattr(precompile, "_store", store)
    return digests


def sources(solver, problem, device, config):
    launches = solver.plan(problem, device, config).launches
    return {assemble(k.kernel, device, aligned).digest for k in launches for aligned in (0, 1)}


def test_compile_covers_a_config_that_was_tuned_on_a_real_device(cli, planned, cpu):
    problem, solver = options.parse(L1.split()), SOLVERS["pointwise.vector"]
    *_, unusual = solver.configs(problem, cpu.properties)
    wanted = sources(solver, problem, cpu.properties, unusual)
    write_workload(L1)
    cli("compile workload --arch wave32 -o out")
    assert not wanted & planned
    real = miopy.Device("cpu", "wave32", 32, "another machine's", compute_units=304)
    Records(problem, real).put(solver, unusual, 1.0, exhaustive=True)
    cli("compile workload --arch wave32 -o out")
    assert wanted <= planned


def test_compile_can_cover_whole_spaces(cli, planned, cpu):
    problem, solver = options.parse(L1.split()), SOLVERS["pointwise.strided"]
    write_workload(L1)
    cli("compile workload --arch wave32 -o out --exhaustive")
    for config in solver.configs(problem, cpu.properties):
        assert sources(solver, problem, cpu.properties, config) <= planned


def test_with_no_file_compile_covers_the_published_cases(cli, planned):
    assert cli("compile --arch wave64 -o out").out.startswith("246 published cases")
    handle = miopy.Handle("cpu", 1)
    for case in published()[::7]:
        best = miopy.solutions(case.problem, handle=handle)[0]
        assert sources(best._choice.solver, case.problem, handle.properties, best.config) <= planned


def test_amd_kernels_are_described_and_outlive_a_change_of_compiler(cli, monkeypatch):
    device = needs("gfx942:sramecc+:xnack-")
    write_workload(L1)
    monkeypatch.setenv("MIOPY_SOLVER", "pointwise.vector")
    _, header, *rows, _ = cli("compile workload --arch gfx942 -o out -j 1").out.splitlines()
    figures = [dict(zip(header.split(), row.split(), strict=True)) for row in rows]
    assert [row["aligned"] for row in figures] == ["yes", "no"]
    for row in figures:
        assert (row["spills"], row["scratch"], row["shared"], row["wave"]) == ("0", "0", "0", "64")
        assert min(int(row["vgprs"]), int(row["sgprs"])) > 0
        assert row["occupancy"] == "8"

    (version,) = Path("out/kernels/gfx942").iterdir()
    version.rename(version.with_name("5.7"))
    monkeypatch.setenv("MIOPY_SYSTEM_CACHE", "out")
    monkeypatch.setattr(settings, "_warned", {})
    monkeypatch.delattr(kernel_cache, "compile_now")
    problem, solver = options.parse(L1.split()), SOLVERS["pointwise.vector"]
    plan = solver.plan(problem, device, next(iter(solver.configs(problem, device))))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for variant, _ in precompile.variants(plan, device):
            assert kernel_cache.compiled(variant.source, device).startswith(b"\x7fELF")
    (warning,) = caught
    assert "compiler version 5.7" in str(warning.message)


@pytest.mark.parametrize(
    ("known", "unknown"),
    [("gfx942", "gfx9999"), ("gfx942", "gfx9-generic"), ("sm_90", "sm_1"), ("wave32", "mi300")],
)
def test_an_unknown_arch_is_an_error(refusal, known, unknown):
    needs(known)
    assert repr(unknown) in refusal(f"compile --arch {unknown} -o out")
    assert not Path("out").exists()


def test_an_output_that_cannot_be_written(refusal):
    write_workload(L1)
    assert "workload" in refusal("compile workload --arch wave32 -o workload/out")


def test_cache_shows_and_clears_only_its_own_kernels(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("MIOPY_CACHE_DIR", "user")
    monkeypatch.setenv("MIOPY_SYSTEM_CACHE", "system")
    name, other = "k-" + "0" * 32, "k-" + "1" * 32
    own = [
        Path(f"user/kernels/{at}", name) for at in ("gfx942/6", "sm_90/13", "sm_90/13/.writing-a")
    ]
    kept = [
        Path("system/kernels/gfx942/6", name),
        Path("elsewhere/6", name),
        Path("user/kernels/gfx942/6/.writing-b", name),
        Path("user/kernels/gfx942/6/my-copy"),
    ]
    for path in own + kept:
        kernel_cache.write(path, b"code")
    os.utime(own[-1], (0, 0))
    for path in (Path("user/notes.txt"), Path("user/kernels/gfx942/6", other)):
        path.write_text("mine")
        kept.append(path)
    Path("user/kernels/linked").symlink_to(tmp_path / "elsewhere")

    shown = cli("cache").out
    assert "user cache: user, 2 kernels" in shown
    assert "system cache: system, 1 kernel\n" in shown
    assert cli("cache --clear").out == "deleted 2 kernels from user\n"
    assert [path for path in own + kept if path.exists()] == kept
    assert not Path("user/kernels/sm_90").exists()


@pytest.mark.gpu
def test_kernels_compiled_with_no_device_serve_this_gpu(cli, python, monkeypatch):
    monkeypatch.delenv("MIOPY_BACKEND")
    handle = miopy.Handle()
    write_workload("softmax --shape 8x21x64x64 --dim 1", "l1_loss --shape 3000000")
    cli(f"compile workload --arch {handle.properties.arch} -o out -j 4")
    variables = {"MIOPY_SYSTEM_CACHE": "out", "MIOPY_CACHE_DIR": "own"}
    assert python("-c", APPLICATION, MIOPY_BACKEND=handle.backend, **variables).err == ""
