"""Which of the installed copies of ROCm's libraries are used."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import miopy

NO_SYSTEM_ROCM = """
import sys
from pathlib import Path
from miopy.runtime import rocm_search
rocm_search._DEFAULT_FOLDER = Path("absent")
"""
SEARCH = """
import ctypes
for path in sys.argv[1:]:
    ctypes.CDLL(path)
for find in (rocm_search.runtime, rocm_search.compiler, rocm_search.comgr):
    try:
        print(find().relative_to(Path.cwd()))
    except RuntimeError as error:
        print(error)
"""
ROCM_5 = "libamdhip64.so.5.7.1", "libhiprtc.so.5.7.1", "libamd_comgr.so.2.5.0"
ROCM_6 = "libamdhip64.so.6.3.4", "libhiprtc.so.6.3.4", "libamd_comgr.so.2.8.0"
ROCM_7 = "libamdhip64.so.7.0.5", "libhiprtc.so.7.0.5", "libamd_comgr.so.3.0.0"
PYTORCH = "libamdhip64.so", "libhiprtc.so", "libamd_comgr.so"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def install(folder, release, only=slice(None)):
    """Empty libraries, which hold the name of their release's comgr as hiprtc does."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [f"{folder}/{name}" for name in release[only]]
    comgr = ".".join(release[2].split(".")[:3])
    for path in paths:
        command = ["c++", "-shared", "-x", "c", "-", "-o", path]
        subprocess.run(command, input=f'char name[] = "{comgr}";', text=True, check=True)
        if release != PYTORCH:
            Path(path.rsplit(".", 2)[0]).unlink(missing_ok=True)
            Path(path.rsplit(".", 2)[0]).symlink_to(Path(path).name)
    return paths


def python(script, *arguments, **variables):
    outside = {k: v for k, v in os.environ.items() if not k.startswith(("ROCM_", "LD_LIBRARY"))}
    variables = {name: str(Path(folder).resolve()) for name, folder in variables.items()}
    command = [sys.executable, "-c", NO_SYSTEM_ROCM + script, *arguments]
    return subprocess.check_output(command, env=outside | variables, text=True).splitlines()


@pytest.mark.parametrize("loads", [[], [1], [0, 1]], ids=["nothing", "hiprtc", "both runtimes"])
def test_pytorchs_runtime_wins_whatever_is_loaded(loads):
    shipped, system = install("torch/lib", PYTORCH), install("rocm/lib", ROCM_6)
    Path("torch/__init__.py").write_text("raise ImportError")
    loaded = [system[i] for i in loads] + shipped[:2] * (0 in loads)
    runtime, *others = python(SEARCH, *loaded, ROCM_PATH="rocm")
    assert runtime == shipped[0]
    assert others == (system if loads == [1] else shipped)[1:]


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("ROCM_PATH", "rocm", "rocm/lib"),
        ("ROCM_HOME", "rocm", "rocm/lib64"),
        ("LD_LIBRARY_PATH", "elsewhere", "elsewhere"),
    ],
)
def test_leftovers_of_rocm_5_are_passed_over(variable, value, folder):
    install(folder, ROCM_5)
    wanted = install(folder, ROCM_6)
    Path(folder, "libhiprtc.so").symlink_to("libhiprtc.so.5")
    assert python(SEARCH, **{variable: value}) == wanted


def test_the_loader_is_asked_last():
    """Here it knows a folder that the search does not, as it does those in its cache."""
    wanted = install("elsewhere", ROCM_7)
    script = f"import os; del os.environ['LD_LIBRARY_PATH']{SEARCH}"
    assert python(script, LD_LIBRARY_PATH="elsewhere") == wanted


def test_the_newest_whole_release_is_taken():
    wanted = install("rocm/lib", ROCM_6)
    install("rocm/lib", ROCM_7, only=slice(None, None, 2))
    assert python(SEARCH, ROCM_PATH="rocm") == wanted
    install("rocm/lib", ROCM_7)
    assert python(SEARCH, ROCM_PATH="rocm") == [f"rocm/lib/{name}" for name in ROCM_7]


def test_a_compiler_of_another_release_is_refused():
    install("rocm/lib", ROCM_6, only=slice(1))
    install("elsewhere", ROCM_7)
    found = python(SEARCH, ROCM_PATH="rocm", LD_LIBRARY_PATH="elsewhere")
    assert found[1] == "no libhiprtc.so of ROCm 6.3 was found"


def test_compiling_ahead_needs_no_runtime():
    wanted = install("rocm/lib", ROCM_6, only=slice(1, None))
    found = python(f"rocm_search._MAJORS = (){SEARCH}", ROCM_PATH="rocm")
    assert found == ["no libamdhip64.so of ROCm 6 or later was found", *wanted]


def test_with_no_rocm_the_errors_say_what_to_install():
    driver, compiler = python("""
import miopy
from miopy.runtime import backends
rocm_search._MAJORS = ()
for attempt in (lambda: miopy.Handle("hip"), lambda: backends.target("gfx942")):
    try:
        attempt()
    except miopy.BackendError as error:
        print(error)
""")
    assert driver.endswith("the hip backend needs an AMD GPU and ROCm")
    assert compiler.endswith("install ROCm, and set ROCM_PATH if it is not in /opt/rocm")


def test_the_loaded_runtime_is_the_one_used(hip):
    from miopy.runtime import rocm

    assert miopy.Handle("hip").properties.name.startswith("Stand-in")
    maps = Path("/proc/self/maps").read_text().splitlines()
    runtimes = {line.split(maxsplit=5)[5] for line in maps if "libamdhip64" in line}
    assert runtimes == {str(rocm.library_path("amdhip64"))}
