"""`find`: what it times, what it drops, and what `execute` makes of its results."""

import io
import sys

import numpy as np
import pytest
from execution.toys import PROBLEM, SLOW, SOURCE, assert_solves, names, raises, toy

import miopy
from miopy.runtime.host_compiler import HostCompiler

pytestmark = [pytest.mark.usefixtures("no_solvers"), pytest.mark.filterwarnings("error")]


def chosen():
    return miopy.solutions(PROBLEM)[0]


def test_times_each_guess_and_ranks_the_fastest_first(timings):
    toy("slow", SLOW, {}, priority=9)
    toy("quick", {"workspace": 24}, SLOW)
    quick, slow = found = miopy.find(PROBLEM)
    assert names(found) == ["quick", "slow"]
    assert (slow.config, quick.workspace_bytes, len(timings)) == (SLOW, 24, 2)
    assert 0 < quick.time_us < slow.time_us
    assert_solves(quick)


def test_execute_takes_the_heuristic_and_then_what_was_found(timings, caplog):
    toy("slow", SLOW, priority=9)
    toy("quick")
    with caplog.at_level("DEBUG", "miopy"):
        assert_solves()
        assert not timings
        miopy.find(PROBLEM)
        assert_solves()
    assert [m.split()[0] for m in caplog.messages if " solves " in m] == ["slow", "quick"]


def test_each_search_is_done_once_unless_refreshed(timings):
    toy("toy", SLOW, {}, SLOW | {"block": 128})
    steps = [
        ({}, SLOW, 1),
        ({}, SLOW, 0),
        ({"exhaustive": True}, {}, 3),
        ({"exhaustive": True}, {}, 0),
        ({}, {}, 0),
        ({"refresh": True}, {}, 2),  # the guess, and the stored config that it must beat
        ({"exhaustive": True}, {}, 0),
    ]
    for options, config, timed in steps:
        timings.clear()
        assert (miopy.find(PROBLEM, **options)[0].config, len(timings)) == (config, timed)


def test_an_exhaustive_search_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    toy("toy", {}, {"block": 128})
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    miopy.find(PROBLEM, exhaustive=True)
    assert not capsys.readouterr().err.strip()
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    miopy.find(PROBLEM, exhaustive=True, refresh=True)
    assert "timing mse_loss" in terminal.getvalue()
    assert "100%" in terminal.getvalue()


def test_a_workspace_limit_leaves_out_stored_results_too():
    toy("greedy", {"workspace": 4096})
    toy("modest", SLOW | {"workspace": 64})
    assert names(miopy.find(PROBLEM)) == ["greedy", "modest"]
    assert names(miopy.find(PROBLEM, workspace_limit=64)) == ["modest"]
    with pytest.raises(miopy.NoSolverError, match="modest: it needs 64 bytes of workspace"):
        miopy.find(PROBLEM, workspace_limit=63)


@pytest.mark.parametrize("limit", [-1, float("nan"), "1G"])
def test_a_bad_workspace_limit_is_refused(limit):
    with pytest.raises(miopy.MiopyError, match="workspace_limit: expected 0 or more"):
        miopy.find(PROBLEM, workspace_limit=limit)


@pytest.mark.parametrize(
    "options",
    [{"solver": "other"}, {"workspace_limit": 0}, {"workspace_limit": 0, "exhaustive": 1}],
)
def test_a_partial_search_never_displaces_the_heuristics_choice(options):
    toy("favourite", {"workspace": 64}, SLOW, priority=9)
    toy("other", SLOW)
    miopy.find(PROBLEM, **options)
    assert (chosen().solver, chosen().config) == ("favourite", {"workspace": 64})


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"bias": 1}, "48 of 48 elements are wrong"),
        ({"block": 32}, "16 of 48 elements are wrong"),  # left unwritten
        ({"litter": 1}, "counter to be left at zero"),
        ({"block": 2048}, "1 to 1024 threads"),
        ({"spins": 2**70}, "fit their types"),
    ],
)
def test_a_faulty_candidate_is_dropped_and_execute_avoids_it(config, reason, cpu):
    toy("faulty", config, priority=9)
    toy("sound")
    with pytest.warns(miopy.MiopyWarning, match=f"find drops faulty.*{reason}") as caught:
        assert names(miopy.find(PROBLEM)) == ["sound"]
    assert [warning.filename for warning in caught] == [__file__]
    assert names(miopy.solutions(PROBLEM)) == ["sound", "faulty"]
    assert_solves()
    counter = cpu._context.scratch.lease(0).counter
    assert np.ctypeslib.ctypes.c_int.from_address(counter).value == 0


def test_a_quick_wrong_config_does_not_win():
    toy("toy", SLOW, {"bias": 1})
    with pytest.warns(miopy.MiopyWarning, match="'bias': 1"):
        assert miopy.find(PROBLEM, exhaustive=True)[0].config == SLOW


@pytest.mark.parametrize("line", ["int oops = undeclared;", '#include "missing.hip"'])
def test_a_compile_error_names_the_plugins_file_and_line(line, tmp_path):
    broken = tmp_path / "my kernel.hip"
    broken.write_text(f'#include "miopy/vector.hip"\n\n{line}\n{SOURCE.read_text()}')
    toy("broken", source=broken, priority=9)
    toy("sound")
    with pytest.raises(miopy.CompileError, match=r"my kernel\.hip:3:"):
        assert_solves()
    with pytest.warns(miopy.MiopyWarning, match=r"(?s)find drops broken.*my kernel\.hip:3:"):
        assert names(miopy.find(PROBLEM)) == ["sound"]
    assert_solves()


@pytest.mark.parametrize(
    "members",
    [
        {"declines": raises(KeyError("oops"))},
        {"configs": raises(KeyError("oops"))},
        {"configs": lambda *_: []},
        {"configs": lambda *_: [{"share": 0.5}]},
        {"plan": raises(KeyError("oops"))},
        {"plan": lambda *_: None},
        {"operators": [miopy.MSELoss]},
    ],
)
@pytest.mark.parametrize("use", [assert_solves, lambda: assert_solves(miopy.find(PROBLEM)[0])])
def test_a_solver_whose_python_is_broken_is_named_and_passed_over(members, use):
    toy("broken", priority=9, **members)
    toy("sound")
    with pytest.warns(miopy.MiopyWarning, match="broken") as caught:
        use()
    assert len(caught) == 1


def test_with_every_candidate_dropped_the_error_gives_each_reason():
    toy("wrong", {"bias": 1})
    toy("picky", declines=lambda *_: "it is Tuesday")
    with pytest.warns(miopy.MiopyWarning), pytest.raises(miopy.NoSolverError) as error:
        miopy.find(PROBLEM)
    assert "wrong: output: 48 of 48" in str(error.value)
    assert "picky: it is Tuesday" in str(error.value)


@pytest.mark.parametrize("can_store", [True, False])
def test_a_solver_that_gave_wrong_answers_never_runs_until_find_clears_it(can_store, monkeypatch):
    if not can_store:
        monkeypatch.setenv("MIOPY_DB_DIR", str(SOURCE))
    wrong = toy("wrong", {"bias": 1})
    saved = chosen().to_json()
    with pytest.warns(miopy.MiopyWarning), pytest.raises(miopy.NoSolverError):
        miopy.find(PROBLEM)
    for run in (
        assert_solves,
        lambda: assert_solves(solver="wrong"),
        lambda: assert_solves(chosen()),
        lambda: assert_solves(miopy.Solution.from_json(saved)),
    ):
        with pytest.raises(miopy.NoSolverError, match="wrong: find dropped it for a wrong answer"):
            run()

    plan = wrong.plan
    wrong.plan = lambda self, problem, device, config: plan(self, problem, device, {})
    miopy.find(PROBLEM)
    assert_solves()


@pytest.mark.parametrize("found_before", [True, False])
def test_a_broken_compiler_costs_no_record_and_no_solver(found_before, tmp_path, restart):
    toy("toy", SLOW, {})
    before = repr(miopy.find(PROBLEM, exhaustive=True) if found_before else [chosen()])
    with pytest.MonkeyPatch.context() as broken:
        restart()
        broken.setenv("MIOPY_CACHE_DIR", str(tmp_path / "cold"))
        broken.setattr(HostCompiler, "options", ("--no-such-option",))
        with pytest.warns(miopy.MiopyWarning), pytest.raises(miopy.NoSolverError):
            miopy.find(PROBLEM, refresh=True)
    assert repr(miopy.solutions(PROBLEM)) == before
    assert_solves()
