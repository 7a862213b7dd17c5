"""Whatever happens to the cache and the database, answers are right, with at most one warning."""

import contextlib
import os
import pickle
import pwd
import resource
import shutil
import signal
import stat
import subprocess
import tempfile
import warnings

import numpy as np
import pytest
from execution.fixtures import python_command, run_python
from execution.toys import PROBLEM, assert_solves, raises, toy
from runtime.kernels import launch, written

import miopy
from miopy.plan import KERNELS
from miopy.runtime import files, kernel_cache, source

WORK = """
    import miopy
    from execution.toys import PROBLEM, assert_solves
    for solution in miopy.find(PROBLEM, solver="pointwise.strided"):
        assert_solves(solution)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch, no_solvers, restart):
    """A cold cache and database, and one solver."""
    toy("toy")
    assert_solves()  # the emulator's scheduler is not compiled again
    restart()
    monkeypatch.setenv("MIOPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("MIOPY_DB_DIR")
    return tmp_path / "cache"


def work():
    """Tunes and runs a problem, and returns the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_solves(miopy.find(PROBLEM)[0])
        assert_solves()
    return [str(warning.message) for warning in caught]


def stored(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "first_bit": lambda content: flipped(content, 0),
    "last_bit": lambda content: flipped(content, len(content) - 1),
    "pickle": pickle.dumps,
    "other_json": lambda content: b'{"version": 1, "config": []}',
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_files_are_replaced(damage, folder, restart, monkeypatch, timings):
    assert work() == []
    kernel, record = stored(folder)
    for path in (kernel, record):
        path.write_bytes(damage(path.read_bytes()))
    restart()
    assert len(work()) == 1
    restart()
    monkeypatch.setattr(kernel_cache, "compile_now", raises(AssertionError))
    assert (work(), len(timings)) == ([], 2)


def test_no_flipped_bit_in_a_record_changes_an_answer(folder, restart):
    work()
    _, record = stored(folder)
    content, seen = record.read_bytes(), []
    for at in range(len(content)):
        record.write_bytes(flipped(content, at))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_solves(miopy.solutions(PROBLEM)[0])
        seen += caught
    assert len(seen) == 1


def test_another_kernels_file_is_not_loaded(folder, restart):
    work()
    kernel, _ = stored(folder)
    launch(written(folder.parent, "", ""))
    (other,) = kernel.parent.glob("kernel-*")
    other.replace(kernel)
    restart()
    (warning,) = work()
    assert f"{kernel} is damaged" in warning


def test_folders_in_place_of_files_and_stray_files_are_left_alone(folder, restart):
    work()
    for path in stored(folder):
        path.unlink()
        path.mkdir()
        path.with_name("notes.txt").write_text("mine")
    restart()
    assert len(work()) == 1
    assert [path.read_text() for path in stored(folder)] == ["mine", "mine"]


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    assert len(work()) == 1
    assert folder.read_text() == "mine"


@contextlib.contextmanager
def room_for(size):
    """Makes the kernel refuse to let a file grow, as a full disk does."""
    former = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, former[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, former)


def test_a_full_disk(folder, monkeypatch):
    monkeypatch.setattr(files, "store", room_for(100)(files.store))
    (warning,) = work()
    assert "cannot write" in warning
    assert not stored(folder)


def test_a_read_only_folder(tmp_path):
    (folder := tmp_path / "cache").mkdir(0o500)
    command = python_command(WORK, MIOPY_CACHE_DIR=folder, MIOPY_DB_DIR=folder / "tuning")
    if os.geteuid() == 0:  # root heeds permissions only once it gives up this capability
        command["args"][:0] = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"]
    done = subprocess.run(**command, check=False)
    assert (done.returncode, done.stderr.count("MiopyWarning")) == (0, 1), done.stderr
    assert "Permission denied" in done.stderr


def test_a_process_killed_while_writing(folder):
    killed = run_python(
        """
        import resource, signal
        from miopy.runtime import files
        from faults.test_storage import assert_solves, room_for, toy
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        files.store = room_for(100)(files.store)
        toy("toy")
        assert_solves(solver="toy")
        """,
        check=False,
    )
    assert killed.returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in stored(folder)] == [100]
    assert work() == []


def test_no_home_folder(folder, tmp_path, monkeypatch):
    for name in ("MIOPY_CACHE_DIR", "HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", raises(KeyError("no such user")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert work() == []
    assert [path.name for path in tmp_path.iterdir()] == [f"miopy-{os.geteuid()}"]
    assert len(stored(tmp_path)) == 2


def test_the_cache_is_private_whatever_the_umask(folder):
    former = os.umask(0)
    try:
        work()
    finally:
        os.umask(former)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in folder.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o644)}


@pytest.mark.parametrize("whose", ["everyone's", "another user's"])
def test_code_is_not_loaded_from_a_folder_that_others_can_write(
    whose, folder, restart, monkeypatch
):
    work()
    restart()
    if whose == "everyone's":
        (folder / "kernels").chmod(0o777)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    monkeypatch.setattr(kernel_cache, "read", raises(AssertionError))
    (warning,) = work()
    assert "other users can write it" in warning


def test_editing_a_shared_header_invalidates_the_cache(folder, tmp_path, monkeypatch, restart):
    monkeypatch.setattr(source, "KERNELS", shutil.copytree(KERNELS, tmp_path / "kernels"))
    header, out = source.KERNELS / "miopy" / "platform.hip", np.zeros(1, np.int32)
    kernel = written(tmp_path, "int* out", "*out = EDITION;", '#include "miopy/math.hip"')
    text = header.read_text()
    for edition in (1, 2, 1):
        header.write_text(f"{text}#define EDITION {edition}\n")
        restart()
        launch(kernel, out)
        assert out[0] == edition
    assert len(stored(folder)) == 2


@pytest.mark.full
def test_sixteen_processes_share_a_cold_cache_and_database(tmp_path):
    folder = tmp_path / "cache"
    shared = {"MIOPY_CACHE_DIR": folder, "MIOPY_DB_DIR": folder / "tuning"}
    gated = f"\n    import miopy, sys\n    print(flush=True)\n    sys.stdin.read(){WORK}"
    command = python_command(gated, **shared)
    processes = [subprocess.Popen(**command, stdin=subprocess.PIPE) for _ in range(16)]
    for process in processes:
        process.stdout.readline()
    for process in processes:  # all have imported miopy, and start together
        process.stdin.close()
    for process in processes:
        with process:
            assert (process.stderr.read(), process.wait()) == ("", 0)
    assert len(stored(folder)) == 3  # the scheduler, the kernel and the record
    assert run_python(WORK, **shared, MIOPY_LOG_LEVEL="info").stderr == ""
