"""Keeps the tests away from the user's caches and variables, and finds the GPU if there is one."""

import os
import shutil
import tempfile

import pytest

import miopy
from miopy.execution.cache import forget_choices
from miopy.runtime import backends

KEPT_VARIABLES = {"MIOPY_CACHE_DIR", "MIOPY_EMULATOR_ORDER"}


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("MIOPY_")]:
        if name not in KEPT_VARIABLES:
            del os.environ[name]
    if "MIOPY_CACHE_DIR" not in os.environ:
        folder = os.environ["MIOPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="miopy-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and backends.default() == "cpu":
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def empty_database(tmp_path, monkeypatch):
    monkeypatch.setenv("MIOPY_DB_DIR", str(tmp_path / "tuning"))
    forget_choices()
    yield
    forget_choices()


@pytest.fixture
def cpu():
    return miopy.Handle("cpu")


@pytest.fixture
def gpu():
    """For tests marked `gpu`."""
    return miopy.Handle()
