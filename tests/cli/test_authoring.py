"""What a kernel's author asks of the commands: to see it, pin it and compare it."""

import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from execution.fixtures import python_command
from runtime.kernels import target

import miopy
from miopy.cli import options, workload
from miopy.problems.names import OPERATORS
from miopy.runtime import backends, kernel_cache
from miopy.runtime.backend import Attempt
from miopy.runtime.source import Source, assemble
from miopy.solvers import SOLVERS
from miopy.testing import cases

ARCHS = ["wave32", "sm_90", "gfx942"]
L1 = "l1_loss --shape 3x8 --reduction none"


@pytest.fixture
def plugin(monkeypatch, tmp_path):
    """Registers a solver for L1, whose kernel and launch are the test's."""

    def register(parameters, body="", buffers=("input", "target", "output"), **launch):
        source = tmp_path / "mine.hip"
        source.write_text(
            f'extern "C" __global__ void __launch_bounds__(128) mine({parameters}) {{\n{body}\n}}\n'
        )

        class Mine(miopy.Solver):
            name, operators = "mine", (miopy.L1Loss,)

            def configs(self, problem, device):
                return [{"step": step, "how": how} for how in ("a", "b") for step in (1, 2)]

            def plan(self, problem, device, config):
                kernel = miopy.Kernel(source, "mine", {"STEP": config["step"]})
                given = {"grid": 1, "block": 32, "buffers": buffers} | launch
                return miopy.Plan([miopy.Launch(kernel, **given)])

        monkeypatch.setitem(SOLVERS, "mine", Mine())

    Path("workload").write_text(f"miopy run {L1}\nmiopy run softmax --shape 4\n")
    return register


POINTERS = "const float* x, const float* y, float* out"
DIFFERENCE = """for (int i = threadIdx.x; i < n; i += 32) out[i] = max(x[i] - y[i], y[i] - x[i]);"""


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("parameters", "launch", "message"),
    [
        ("int n", {"arguments": [24]}, r"4 is an integer of 4 bytes, .* arguments\[0\] \(int64\)"),
        ("int n, long long m", {"arguments": [24, 1]}, "parameter 4 is an integer of 4 bytes"),
        ("double n", {"arguments": [24]}, "parameter 4 is a float of 8 bytes"),
        ("int n", {"arguments": [0.5]}, r"arguments\[0\] \(float32\)"),
        ("int3 n", {"arguments": [(np.int32(1), np.int32(2))]}, "36 bytes of arguments, got 32"),
        ("float n", {}, "the plan passes nothing"),
        ("int n", {"arguments": [(miopy.Scalar(1, "int32"), 0.5)]}, r"for arguments\[0\]\[1\]"),
        ("long n", {"buffers": ["input", "target", "output", None]}, "the buffer None"),
        ("long n", {"arguments": [24], "grid": (1, 70_000)}, "65535 blocks along y"),
        ("long n", {"arguments": [24], "shared_bytes": 300 << 10}, "bytes of dynamic shared"),
        ("long n", {"arguments": [24], "buffers": ["input", "label", "output"]}, "wants {'label'}"),
    ],
    ids=range(11),
)
def test_compile_refuses_what_could_never_launch(cli, plugin, arch, parameters, launch, message):
    target(arch)
    plugin(f"{POINTERS}, {parameters}", **launch)
    for _ in ("compiled now", "already there"):
        done = cli(f"compile workload --arch {arch} --solver mine -j 1", status=1)
        assert re.search(message, done.err), done.err
    if arch == "wave32":
        assert re.search(message, cli(f"run {L1} --solver mine", status=1).err)


@pytest.mark.parametrize("arch", ARCHS[1:])
def test_compile_refuses_a_block_past_the_bounds(cli, plugin, arch):
    target(arch)
    plugin(POINTERS, block=(16, 16))
    done = cli(f"compile workload --arch {arch} --solver mine -j 1", status=1)
    assert "at most the 128 threads of its __launch_bounds__" in done.err


@pytest.mark.parametrize("arch", ARCHS)
def test_any_spelling_of_the_same_parameters_is_taken(cli, plugin, arch):
    target(arch)
    numbers = [miopy.Scalar(1, "uint8"), (miopy.Scalar(2, "int32"), 0.5), 3, 0x1000, 0.5, 0.5]
    plugin(f"{POINTERS}, bool a, int b, float c, size_t d, void* e, float2 f", arguments=numbers)
    assert not cli(f"compile workload --arch {arch} --solver mine -j 1").err


@pytest.mark.parametrize(
    ("arch", "suffix", "instruction"),
    [("wave32", ".s", "mine:"), ("sm_90", ".ptx", "st.global"), ("gfx942", ".s", "global_store")],
)
def test_dump_writes_the_source_options_and_assembly(cli, plugin, arch, suffix, instruction):
    device = target(arch)
    plugin(f"{POINTERS}, long long n", DIFFERENCE, arguments=[24])
    line = f"compile workload --arch {arch} --solver mine -j 1"
    cli(line)
    cli(f"{line} --dump seen")  # of what the cache already has
    (folder,) = Path("seen", arch).iterdir()
    aligned, unaligned = sorted(folder.glob("*.hip"), key=lambda path: "unaligned" in path.name)
    assert folder.name == "mine"
    assert "#define MIOPY_ALIGNED 0" in unaligned.read_text()
    text, assembly = aligned.read_text(), aligned.with_suffix(suffix).read_text()
    assert all(part in text for part in ("#define STEP 1", "#define MIOPY_ALIGNED 1", DIFFERENCE))
    assert instruction in assembly

    # That one file and those options give the same machine code.
    compiler = backends.compiler(device.backend)
    given = tuple(shlex.split(aligned.with_suffix(".options").read_text()))
    again = Attempt(Source(text, "mine", ""), arch, given)
    listing = compiler.listings(again, compiler.run(again))[suffix]
    assert listing == assembly
    if arch == "gfx942":
        assert set(re.findall(r" (\.L\w+)\n", assembly)) == set(re.findall(r"(\.L\w+):", assembly))
        assert re.search(r"\.L\w+:", assembly)


def test_dump_takes_a_built_in_kernel_and_one_that_does_not_compile(cli, plugin):
    plugin(POINTERS, "oops;")
    cli("compile workload --arch wave32 --solver mine --dump seen -j 1", status=1)
    assert all("mine.hip:2" in path.read_text() for path in Path("seen").rglob("*.log"))
    assert sorted(path.suffix for path in Path("seen").rglob("*.*")) == [
        *(".hip", ".hip", ".log", ".log", ".options", ".options")
    ]
    cli("compile workload --arch wave32 --solver softmax.rows --dump seen -j 1")
    (path,) = Path("seen/wave32/softmax.rows").glob("*-unaligned.hip")
    assert path.read_text().count("constexpr int wave_size = ") == 1
    given = tuple(shlex.split(path.with_suffix(".options").read_text()))
    assert backends.compiler("cpu").run(Attempt(Source(path.read_text(), "", ""), "wave32", given))


def test_compile_says_when_a_solver_has_nothing_to_do(cli, plugin):
    assert "no solver is named 'x'" in cli("compile workload --arch wave32 --solver x", 1).err
    assert "serves none" in cli("compile workload --arch wave32 --solver nll.gather", 1).err


@pytest.mark.parametrize(
    ("text", "config"),
    [
        ("step=2", "step=2 how=a"),
        ("how=b", "step=1 how=b"),
        ("step=2 how=b", "step=2 how=b"),
        ("how=b, step=2", "step=2 how=b"),
        ('{"step": 2, "how": "b"}', "step=2 how=b"),
        ("{'step': 2}", "step=2 how=a"),
    ],
)
def test_run_pins_a_config(cli, plugin, text, config):
    plugin(f"{POINTERS}, long long n", DIFFERENCE, arguments=[24])
    assert cli(f"run {L1} --config {shlex.quote(text)}").fields["solver"] == f"mine {config}"


def test_settings_may_come_one_at_a_time(cli, plugin):
    plugin(f"{POINTERS}, long long n", DIFFERENCE, arguments=[24])
    assert cli(f"run {L1} --config step=2 --config how=b").fields["solver"] == "mine step=2 how=b"


def test_a_config_that_is_not_there_is_refused_with_those_that_are(cli, plugin):
    plugin(POINTERS)
    said = cli(f"run {L1} --solver mine --config step=3", status=1).err
    assert "mine has step=1 how=a; step=2 how=a; step=1 how=b; step=2 how=b" in said
    for text in ("3", "step", "'step=1 step=2'"):
        assert "expected settings such as" in cli(f"run {L1} --config {text}", status=1).err


def test_an_operators_own_config_stays_its_own(cli):
    class Configured(miopy.L1Loss):
        op = "configured"
        config: int = 0

    try:
        Path("log").write_text("miopy run configured --shape 3 --config 7")
        assert workload.read(Path("log")).problems[0].config == 7
        assert (
            "--config: expected a valid integer"
            in cli("run configured --shape 3 --config a=1", status=1).err
        )
    finally:
        del OPERATORS["configured"]


def test_find_lists_every_config_and_tune_says_what_it_gained(cli, plugin, monkeypatch):
    plugin(f"{POINTERS}, long long n", DIFFERENCE, arguments=[24])
    times = {(1, "a"): 6.0, (2, "a"): 2.0, (1, "b"): 4.0, (2, "b"): 9.0}
    monkeypatch.setattr("miopy.tuning.trial.Trial.time", lambda _, s: times[*s.config.values()])
    monkeypatch.setenv("MIOPY_SOLVER", "mine")
    out = cli(f"find {L1} --exhaustive").out
    assert "time (emulator us)" in out
    listed = re.findall(r"mine +([\d.]+) +0 +step=(\d) how=(\w)", out.partition("every config")[2])
    assert [(float(t), int(step), how) for t, step, how in listed] == sorted(
        (t, *config) for config, t in times.items()
    )
    assert "--refresh times every config" in cli(f"find {L1} --exhaustive").out

    Path("workload").write_text(f"miopy run {L1}")
    for flag in ("", "--refresh"):
        out = cli(f"tune workload {flag}").out
        assert "2.00 emulator us  mine step=2 how=a" in out
        assert "3.00x as fast as the first guess, at 6.00 emulator us" in out
    assert "on the emulator" in repr(miopy.find(options.parse(L1.split()))[0])


def test_runs_times_say_that_they_are_the_emulators(cli):
    fields = cli("driver softmaxv3 -t 1 -w 1 -i 1").fields
    assert all("emulator" in fields[name] for name in ("time", "bandwidth", "wall"))


@pytest.mark.parametrize(
    ("patterns", "expression"),
    [
        ("*", "Smoke/.*"),
        ("*Softmax*", "Smoke/.*Softmax.*"),
        ("*_Softmax*_FP??/*:*NLL*", r"Smoke/.*(_Softmax.*_FP../|NLL).*"),
        ("-*FP16*:*Backward*", "(?!.*(FP16|Backward))Smoke/.*"),
        ("*Softmax*-*Log*", "(?!.*Log)Smoke/.*Softmax.*"),
        ("Full/*_GLU*:Smoke/*_GELU*", "Full/.*_GLU.*|Smoke/.*_GELU.*"),
    ],
)
def test_selftest_lists_what_a_filter_selects(cli, patterns, expression):
    every = [case.name() for case in cases(full="Full" in patterns)]
    listed = cli(f"selftest --list --filter '{patterns}'").out.splitlines()
    assert listed == [name for name in every if re.fullmatch(expression, name)] != []


def test_selftest_runs_what_a_filter_selects(cli, refusal):
    name = cli("selftest --list --filter *_L1Loss*").out.splitlines()[0]
    assert "1 of 1 cases passed" in cli(f"selftest --filter {name}").out
    assert "must match the whole of a name" in refusal("selftest --filter Softmax")
    assert "no case matches '*[LS]*'" in refusal("selftest --filter *[LS]*")


def test_ctrl_c_names_an_endless_kernel(cli, plugin):
    plugin(POINTERS, "kill(getpid(), 2); for (volatile int x = 1; x;);", block=1)
    text = Path("mine.hip").read_text()
    Path("mine.hip").write_text(f'extern "C" int kill(int, int), getpid();\n{text}')
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        said = cli(f"run {L1} --solver mine", status=130).err
    finally:
        signal.signal(signal.SIGINT, former)
    assert "interrupted: The emulator was running mine, block 0, thread 0." in said


def test_ctrl_c_ends_a_compile_with_no_traceback(tmp_path):
    words = shlex.split("-m miopy compile --arch wave32 -j 2 -o out")
    with subprocess.Popen(
        **python_command(words),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            while not any(Path("out").glob("kernels/*/*/*-*")) and child.poll() is None:
                time.sleep(0.05)
            os.killpg(child.pid, signal.SIGINT)
            _, err = child.communicate(timeout=60)
        finally:
            child.kill()
    assert (child.returncode, err.strip()) == (130, "")


@pytest.mark.parametrize("arch", ARCHS)
def test_a_kernel_may_lie_in_any_folder(arch, tmp_path):
    device = target(arch)
    (folder := tmp_path / os.fsdecode(b'-a "b" \\ \xff \n\t\x01 %s ??/ \xc3\xb6')).mkdir(
        parents=True
    )
    (folder / "k.hip").write_text('extern "C" __global__ void k(int* x) { assert(*x); }')
    assert kernel_cache.compile_now(
        assemble(miopy.Kernel(folder / "k.hip", "k"), device, True), device
    )
