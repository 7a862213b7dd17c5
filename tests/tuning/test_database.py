"""What a tuning record is keyed by, and how long it lasts."""

import json
import shutil
from pathlib import Path

import pytest
from execution.fixtures import run_python
from execution.toys import INPUT, PROBLEM, SLOW, SOURCE, TARGET, assert_solves, toy

import miopy
from miopy import TensorDescriptor as Tensor
from miopy import settings
from miopy.solvers import SOLVERS
from miopy.tuning.keys import keys_of

VECTOR = Tensor(shape=(4096,))
pytestmark = pytest.mark.filterwarnings("error")


def records():
    return {path: path.read_bytes() for path in settings.database_dir().rglob("*.json")}


def test_a_later_process_compiles_and_times_nothing():
    found = miopy.find(PROBLEM)
    assert len(records()) == len(found)
    later = run_python(
        """
        import miopy
        from execution.toys import PROBLEM, assert_solves
        assert_solves()
        print(miopy.find(PROBLEM))
        """,
        MIOPY_LOG_LEVEL="Debug",
    )
    assert later.stdout.strip() == repr(found)
    (line,) = later.stderr.splitlines()
    assert line.startswith(f"miopy DEBUG: {found[0].solver} solves miopy run mse_loss")


def test_a_version_1_record_is_used(no_solvers, timings):
    shutil.copytree(Path(__file__).parent / "version_1" / "tuning", settings.database_dir())
    toy("toy", SLOW, {"block": 128})
    for solution in (*miopy.find(PROBLEM, exhaustive=True), *miopy.solutions(PROBLEM)):
        assert (solution.config, solution.time_us) == ({"block": 128}, 2.5)
    assert not timings
    assert_solves()


def test_the_key_leaves_out_scalars_and_nothing_else():
    def key(problem):
        return json.dumps(keys_of(problem)[0])

    usual = miopy.SmoothL1Loss(input=INPUT, target=TARGET)
    for same in ({"beta": 0.25}, {"beta": float("inf")}, {"output_dtype": "float32"}):
        assert key(usual.model_copy(update=same)) == key(usual)
    changes = [
        {},
        {"reduction": "sum"},
        {"output_dtype": "float16"},
        {"input": INPUT[::-1]},
        {"target": TARGET[:1]},
    ]
    others = [
        *(usual.model_copy(update=change) for change in changes),
        usual.backward(),
        usual.backward(wanted=["input"]),
        miopy.HuberLoss(input=INPUT, target=TARGET),
    ]
    assert len(set(map(key, others))) == len(others)


@pytest.mark.parametrize(
    ("problem", "solver"),
    [
        *(
            (miopy.Softmax(input=Tensor(shape=(rows, 64)), dim=dim), "softmax.rows")
            for rows in (8, 9)
            for dim in (1, -1, None)
        ),
        (miopy.MSELoss(input=VECTOR, target=VECTOR).backward(), "pointwise.strided"),
    ],
)
def test_the_first_releases_records_count_under_any_spelling(problem, solver, timings):
    """They were made with dim=-1 for 8 rows, and with no dim for 9."""
    shutil.copytree(Path(__file__).parent / "version_1" / "built_in", settings.database_dir())
    before = records()
    stored = [json.loads(text) for text in before.values()]
    shape = list(problem.operator.input.shape)
    (record,) = (each for each in stored if each["problem"]["inputs"]["input"][0] == shape)
    (solution,) = miopy.solutions(problem, solver=solver)
    assert (solution.config, solution.time_us) == (record["config"], record["time_us"])

    miopy.find(problem, solver=solver)
    assert len(timings) == len({str(record["config"]), str(first_guess(problem, solver))})
    assert before.items() < records().items()


def first_guess(problem, solver):
    return next(iter(SOLVERS[solver].configs(problem, miopy.Handle().properties)))


def test_the_spellings_of_a_dim_share_one_record(timings):
    for dim in (-1, 1, None):
        miopy.find(miopy.Softmax(input=Tensor(shape=(3, 8)), dim=dim), solver="softmax.rows")
    assert len(records()) == len(timings) == 1


def test_a_new_field_at_its_default_changes_no_key():
    def keys(**defaults):
        members = {"__annotations__": dict.fromkeys(defaults, int | None), **defaults}
        grown = type("Grown", (miopy.MSELoss,), members)
        return lambda **given: keys_of(grown(input=INPUT, target=TARGET, **given))

    before, after = keys(k=1), keys(k=1, added=2)
    assert after()[0] == before()[0]
    assert all(key in after() for key in before())
    assert len({str(after(added=added)[0]) for added in (2, 3, None)}) == 3


def test_another_device_does_not_use_a_record(no_solvers):
    toy("toy")
    miopy.find(PROBLEM)
    assert miopy.solutions(PROBLEM)[0].time_us
    assert miopy.solutions(PROBLEM, handle=miopy.Handle("cpu", 1))[0].time_us is None


def test_a_record_outlasts_an_edit_and_find_times_it_again(no_solvers, restart, tmp_path, timings):
    source = Path(shutil.copy(SOURCE, tmp_path))
    toy("toy", SLOW, {"block": 128}, {"block": 256, "spins": 10**7}, source=source)
    first, before = miopy.find(PROBLEM, exhaustive=True)[0].time_us, records()

    source.write_text(SOURCE.read_text() + "// edited\n")
    restart()
    (kept,) = miopy.solutions(PROBLEM)
    assert (kept.config, kept.time_us) == ({"block": 128}, first)
    timings.clear()
    for _ in range(2):
        assert miopy.find(PROBLEM)[0].config == {"block": 128}
    assert len(timings) == 2  # the record's config and the first guess, once
    assert before.items() < records().items()

    shutil.copy(SOURCE, source)
    restart()
    assert miopy.solutions(PROBLEM)[0].time_us == first


def test_a_record_of_a_config_that_is_gone_is_ignored(no_solvers):
    toy("toy", {"block": 128})
    miopy.find(PROBLEM)
    SOLVERS.clear()
    toy("toy", {"block": 256})
    (solution,) = miopy.solutions(PROBLEM)
    assert (solution.config, solution.time_us) == ({"block": 256}, None)


def test_a_record_of_a_later_version_is_ignored_in_silence(no_solvers):
    toy("toy")
    miopy.find(PROBLEM)
    (path,) = records()
    path.write_text('{"version": 2}')
    assert miopy.solutions(PROBLEM)[0].time_us is None
    found = miopy.find(PROBLEM)
    assert path.read_text() == '{"version": 2}'
    assert miopy.solutions(PROBLEM)[0].time_us == found[0].time_us
