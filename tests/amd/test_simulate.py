"""python -m tests.amd.simulate"""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys
import numpy as np
import miopy
from beside import SCALE

x = np.float32([1, 2, 6]) * SCALE
loss = miopy.execute(miopy.L1Loss(input=x, target=x), input=x, target=0 * x)["output"]
print(__name__, miopy.Handle().properties.arch, loss, *sys.argv[1:])
sys.exit(3)
"""


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.amd.simulate", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.parametrize("arch", ["gfx942", "GFX1100"])
def test_a_script_runs_as_under_python_with_that_gpu(tmp_path, arch):
    (tmp_path / "beside.py").write_text("SCALE = 2")
    (script := tmp_path / "my script.py").write_text(SCRIPT)
    done = simulate(arch, script, "-m", "--help")
    assert (done.returncode, done.stdout) == (3, f"__main__ {arch.lower()} 6.0 -m --help\n")


def test_a_module_runs_too():
    done = simulate("gfx1100", "-m", "miopy", "info")
    assert done.returncode == 0
    assert "gfx1100" in done.stdout
    assert "gfx942" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gfx942"], "usage:"),
        (["gfx942", "-m"], "usage:"),
        (["gfx90a", "-m", "miopy"], "the interpreter knows gfx942 and gfx1100, not 'gfx90a'"),
        (["gfx942", "missing.py"], "there is no script 'missing.py'"),
    ],
)
def test_bad_arguments_get_a_message(arguments, message):
    done = simulate(*arguments)
    assert done.returncode == 1
    assert done.stderr.startswith(message)
