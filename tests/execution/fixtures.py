"""What the tests of execution, tuning, the runtime and faults share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import miopy
from miopy import settings
from miopy.execution import call
from miopy.execution.cache import forget_choices
from miopy.runtime.context import CONTEXTS
from miopy.runtime.cpu import Emulator
from miopy.solvers import SOLVERS

ROOTS = [Path(miopy.__file__).parents[1], Path(__file__).parents[1]]


def python_command(code, *, path=(), **variables):
    """What `subprocess` needs to run `code` on the emulator, with the tests importable."""
    folders = [*map(str, (*path, *ROOTS)), *filter(None, [os.environ.get("PYTHONPATH")])]
    ours = {"PYTHONPATH": os.pathsep.join(folders), "MIOPY_BACKEND": "cpu", **variables}
    words = ["-c", textwrap.dedent(code)] if isinstance(code, str) else code
    return {
        "args": [sys.executable, *words],
        "env": os.environ | {name: str(value) for name, value in ours.items()},
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }


def run_python(code, *, check=True, **options):
    done = subprocess.run(**python_command(code, **options), check=False)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.fixture(autouse=True)
def on_the_emulator(request, monkeypatch):
    """Also starts each test with nothing warned of or logged."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("MIOPY_BACKEND", "cpu")
    monkeypatch.setattr(settings, "_warned", {})
    monkeypatch.setattr(call, "_logged", set())


@pytest.fixture
def no_solvers():
    """An empty registry, for the test's own solvers."""
    built_in = dict(SOLVERS)
    SOLVERS.clear()
    yield
    SOLVERS.clear()
    SOLVERS.update(built_in)


@pytest.fixture
def restart(monkeypatch):
    """A function that forgets, as a new process would, the sources read and the kernels loaded."""

    def forget():
        miopy.runtime.source._gather.cache_clear()
        for context in CONTEXTS.values():
            monkeypatch.setattr(context, "_functions", {})
        forget_choices()

    return forget


@pytest.fixture
def timings(monkeypatch):
    """Grows by one for each candidate that is timed."""
    made, measure = [], Emulator.measure
    monkeypatch.setattr(Emulator, "measure", lambda *given: made.append(1) or measure(*given))
    return made
