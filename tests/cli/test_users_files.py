"""No command destroys a file that it was not meant to write, or reads one past its limit."""

import contextlib
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

from miopy import settings
from miopy.bench import results
from miopy.bench.runner import Runner

LOG = "miopy run l1_loss --shape 20x4\n"
BENCH = "bench log --peers none"


@pytest.fixture(autouse=True)
def log(in_a_scratch_folder_on_the_emulator):
    Path("log").write_text(LOG)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextlib.contextmanager
def files_of_at_most(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench --json log", "log is neither"),
        ("bench --json settings.json", "settings.json is neither"),
        ("bench --json link", "link is neither"),
        ("bench log --json link", "other than the workload"),
        ("bench log.svg --plot log.svg", "other than the workload"),
        ("bench log --json a.png --plot a.png", "other than that of --json"),
        ("bench log --json pipe", "no regular file"),
        ("bench log --json --verbose", "--json: expected a value"),
        ("compile log --arch wave32 -o --exhaustive", "-o: expected a value"),
        ("run l1_loss --shape 4 --results --save", "--results: expected a value"),
        ("run softmax --data input=output.npy --results .", "other than the data of input"),
        ("run l1_loss --data input=target.npy --results .", "other than the data of input"),
        ("run l1_loss --data input=x.npy --results .", "replaced by the random target"),
    ],
)
def test_a_mistaken_line_writes_nothing(refusal, line, message):
    Path("settings.json").write_text('{"version": 1}')
    Path("log.svg").write_text(LOG)
    Path("link").symlink_to("log")
    os.mkfifo("pipe")
    for name in ("output", "target", "x"):
        np.save(name, np.ones(4, np.float32))
    before = contents()
    assert message in refusal(line)
    assert contents() == before


@pytest.fixture
def cases(monkeypatch):
    """Makes a workload of so many cases, which are timed at once."""

    def measure(self, case, measured, clock):
        measured.times[results.OURS] = results.Timing(time_us=len(case.label))

    def write(count):
        Path("log").write_text("".join(f"miopy run l1_loss --shape {n}\n" for n in range(count)))

    monkeypatch.setattr(Runner, "_measure", measure)
    monkeypatch.setattr("miopy.bench.chains.precompile", lambda *_: None)
    return write


def test_results_replace_earlier_ones_only_once_they_are_whole(cli, cases):
    cases(3)
    cli(f"{BENCH} --json run.json")
    earlier = Path("run.json").read_bytes()
    cases(20)
    for room in (10, 2 * len(earlier)):
        with files_of_at_most(room):
            assert "File too large" in cli(f"{BENCH} --json run.json", status=1).err
        assert Path("run.json").read_bytes() == earlier
    (partial,) = Path().glob("run.*.partial.json")
    assert 3 < len(results.load([partial]).cases) < 20
    cli(f"{BENCH} --json run.json")
    assert len(results.load([Path("run.json")]).cases) == 20


def test_a_run_that_times_nothing_replaces_nothing(cli):
    cli(f"{BENCH} --json run.json")
    before = contents()
    cli("bench --suite cross-entropy --json run.json", status=1)
    assert contents() == before


def test_what_is_written_grows_with_the_cases_and_no_faster(cli, cases):
    def written():
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    cases(300)
    before = written()
    cli(f"{BENCH} --json run.json")
    assert written() - before < 3 * Path("run.json").stat().st_size


def test_a_failed_write_leaves_earlier_arrays(cli):
    cli("run softmax --shape 100 --results out")
    before = contents()
    with files_of_at_most(200):
        assert "File too large" in cli("run softmax --shape 100 --results out", status=1).err
    assert contents() == before


@pytest.mark.parametrize("line", ["tune log --no-exhaustive", "find l1_loss --shape 20x4"])
def test_a_search_that_could_not_be_stored_fails(cli, line, monkeypatch):
    monkeypatch.setenv("MIOPY_DB_DIR", str(Path("log").resolve()))
    assert "could not be stored" in cli(line, status=1).err


def test_a_reduced_losss_gradient_is_its_own(cli):
    np.save("x", np.array([1, 2], np.float32))
    np.save("y", np.array([0, 4], np.float32))
    cli("run mse_loss --data input=x.npy --data target=y.npy --direction backward --results out")
    assert np.load("out/grad_input.npy").tolist() == [1, -2]


def test_random_operands_beside_a_users_are_saved(cli):
    np.save("x", x := np.array([1, 2], np.float32))
    line = "run mse_loss --data input=x.npy --reduction none --direction backward --results out"
    for _ in range(2):
        assert cli(line).fields["random"] == "target, grad_output"
    target, upstream = np.load("out/target.npy"), np.load("out/grad_output.npy")
    np.testing.assert_allclose(np.load("out/grad_input.npy"), 2 * (x - target) * upstream, 1e-6)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([1e5, 7e4, 1, 2], "float16"), ([100_000, 1], "float16"), ([1, -1e39], "float32")],
)
def test_a_value_that_would_turn_infinite_is_refused(refusal, values, dtype):
    np.save("x", np.array(values))
    assert f"too large for {dtype}" in refusal(f"run softmax --data input=x.npy --dtype {dtype}")


def test_a_files_own_infinities_are_kept_and_nan_is_owned_up_to(cli):
    np.save("x", np.array([[np.inf, 1], [-np.inf, 1]]))
    done = cli("run softmax --dim 1 --data input=x.npy --dtype float16 --results out")
    assert done.fields["verified"].endswith("NaN in 2 elements")
    assert np.load("out/output.npy")[1].tolist() == [0, 1]


@pytest.mark.parametrize("words", ["--seed --reduction=sum", "--solver --save", "--results"])
def test_an_ignored_option_of_a_workload_takes_no_other_for_its_value(refusal, words):
    Path("log").write_text(f"miopy run l1_loss --shape 4 {words}")
    assert refusal("tune log") == f"log:1: {words.split()[0]}: expected a value after it"


def test_miopendrivers_own_verify_flag_keeps_its_value(cli):
    Path("log").write_text("MIOpenDriver softmax -n 2 -c 3 -H 1 -W 1 --verify 0 -F 1")
    assert "tuned 1 problem" in cli("tune log --no-exhaustive").out


def test_stored_results_past_the_limit_are_refused(refusal):
    with Path("huge.json").open("wb") as file:
        file.truncate(results.MAX_BYTES + 1)
    for path in ("huge.json", "/dev/zero"):
        assert "expected at most 256 MiB" in refusal(f"bench --load {path}")


@pytest.mark.parametrize("line", ["compile log --arch wave32", "run l1_loss --shape 20x4"])
@pytest.mark.parametrize("message", ["at most 65536 bytes", "a regular file"])
def test_a_record_past_the_limit_is_not_read(cli, line, message, monkeypatch):
    monkeypatch.setattr(settings, "_warned", {})
    cli("find l1_loss --shape 20x4 --solver pointwise.strided")
    (record,) = settings.database_dir().glob("*/*.json")
    record.write_text(record.read_text() + " " * 65536)
    if "regular" in message:
        record.unlink()
        os.mkfifo(record)
    assert message in cli(line).err
