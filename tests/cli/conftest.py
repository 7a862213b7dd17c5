import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import miopy
from miopy.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def fields(self):
        """What `miopy run` printed, by each line's first word."""
        return dict(line.split(maxsplit=1) for line in self.out.splitlines() if line)


@pytest.fixture(autouse=True)
def in_a_scratch_folder_on_the_emulator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIOPY_BACKEND", "cpu")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Any exception but the exit fails the test."""

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        done = Done(exit.value.code, *capsys.readouterr())
        assert done.status == status, done
        return done

    return run


@pytest.fixture
def refusal(cli):
    """The one message of a command that fails."""

    def run(line):
        (message,) = cli(line, status=1).err.splitlines()
        assert message.startswith("miopy: error: ")
        return message.removeprefix("miopy: error: ")

    return run


@pytest.fixture
def python(tmp_path):
    """Runs a new process, which logs each compile and each timing."""

    def run(*words, **variables):
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        path = os.pathsep.join(map(str, (Path(miopy.__file__).parents[1], tmp_path, *inherited)))
        env = os.environ | {"PYTHONPATH": path, "MIOPY_LOG_LEVEL": "info"} | variables
        done = subprocess.run([sys.executable, *words], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return Done(0, done.stdout, done.stderr)

    return run
