"""What a user gets from the wheel, from a git URL and from `import miopy`."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import miopy

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import sys
import numpy as np
import miopy
from miopy.bench.cases import published

assert miopy.__file__.startswith(sys.argv[1]), miopy.__file__
assert len(published()) == 246
x = np.log(np.array([[1, 3], [4, 4]], np.float32))
y = miopy.execute(miopy.Softmax(input=x, dim=1), handle=miopy.Handle("cpu"), input=x)["output"]
np.testing.assert_allclose(y, [[0.25, 0.75], [0.5, 0.5]], rtol=1e-5)
"""


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_use(source, folder):
    site = folder / "site"
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, source, cwd=folder)
    outside = {"cwd": folder, "PYTHONPATH": str(site), "MIOPY_CACHE_DIR": str(folder / "cache")}
    run(sys.executable, "-c", MAIN_JOB, site, **outside)
    assert "cpu" in run(site / "bin" / "miopy", "info", **outside)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_carries_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "miopy").rglob("*") if path.is_file())
    assert shipped == {str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc"}
    assert {Path(name).suffix for name in shipped} >= {".hip", ".hpp", ".cpp", ".csv", ".typed"}


@pytest.mark.full
def test_the_wheel_works_outside_the_checkout(wheel, tmp_path):
    install_and_use(wheel, tmp_path)


@pytest.mark.full
def test_an_install_from_a_git_url_works(tmp_path):
    # A repository of its own holds the files as they are now, committed or not.
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "miopy", repository / "miopy")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = "git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *command, cwd=repository)
    install_and_use(f"git+{repository.as_uri()}", tmp_path)


def test_import_loads_no_torch_and_no_gpu_bindings():
    script = "import sys, miopy; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = run(sys.executable, "-c", script, cwd=ROOT).split()
    assert "miopy.solvers" in loaded
    assert not {"torch", "cupy", "rocm.bindings", "cuda.bindings"} & set(loaded)
    assert not [word for word in loaded if "libamdhip" in word or "libcuda" in word]


def test_no_two_modules_or_classes_share_a_name():
    """Those of miopy.torch that stand for PyTorch's aside."""
    package = Path(miopy.__file__).parent
    mirrors = [package / "torch" / name for name in ("functional.py", "nn.py")]
    paths = [path for path in package.rglob("*.py") if path not in mirrors]
    modules = Counter(path.name for path in paths if path.name != "__init__.py")
    classes = Counter(n for p in paths for n in re.findall(r"^class (\w+)", p.read_text(), re.M))
    assert [name for name, count in (modules + classes).items() if count > 1] == []
