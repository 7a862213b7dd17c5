"""What a tuning record is keyed by, and when it goes stale."""

import json
import shutil
from pathlib import Path

import pytest
from execution.fixtures import run_python
from execution.toys import INPUT, PROBLEM, SLOW, SOURCE, TARGET, assert_solves, toy

import miopy
from miopy import settings
from miopy.solvers import SOLVERS
from miopy.tuning.database import tuning_key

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
        return json.dumps(tuning_key(problem))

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


def test_another_device_does_not_use_a_record(no_solvers):
    toy("toy")
    miopy.find(PROBLEM)
    assert miopy.solutions(PROBLEM)[0].time_us
    assert miopy.solutions(PROBLEM, handle=miopy.Handle("cpu", 1))[0].time_us is None


def test_a_record_of_other_source_is_ignored_and_kept(no_solvers, restart, tmp_path):
    source = Path(shutil.copy(SOURCE, tmp_path))
    toy("toy", source=source)
    first, before = miopy.find(PROBLEM)[0].time_us, records()

    source.write_text(SOURCE.read_text() + "// edited\n")
    restart()
    assert miopy.solutions(PROBLEM)[0].time_us is None
    miopy.find(PROBLEM)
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
