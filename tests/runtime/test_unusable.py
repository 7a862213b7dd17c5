"""A GPU, a compiler or a folder that cannot be used is named, with the cause and the cure."""

import os
import subprocess
import warnings

import pytest
from execution.fixtures import run_python

import miopy
from miopy.runtime import backends, kernel_cache, presence
from miopy.runtime.backend import UnusableGpu
from miopy.runtime.source import assemble

from .kernels import target, written

MISSING = miopy.BackendError('the cuda backend is missing: install the extra "miopy[cuda]"')


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A function of its files and of the drivers' errors, which gives the warnings of two calls."""

    def warned(files, cuda=MISSING, **variables):
        def driver(name):
            raise cuda if name == "cuda" else miopy.BackendError("no ROCm")

        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(presence, "ROOT", tmp_path)
        monkeypatch.setattr(backends, "driver", driver)
        for name in ("MIOPY_BACKEND", *(n for n in os.environ if n.endswith("_VISIBLE_DEVICES"))):
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        backends._first_available.cache_clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert backends.default() == backends.default() == "cpu"
        return [str(each.message) for each in caught]

    yield warned
    backends._first_available.cache_clear()


def on_the_bus(vendor, kind):
    return {"sys/bus/pci/devices/0/vendor": f"{vendor}\n", "sys/bus/pci/devices/0/class": kind}


@pytest.mark.parametrize(
    ("files", "given", "parts"),
    [
        ({"dev/nvidiactl": ""}, {}, ["NVIDIA GPU", "miopy[cuda]", "MIOPY_BACKEND=cpu"]),
        ({"dev/kfd": ""}, {"HIP_VISIBLE_DEVICES": "7"}, ["AMD GPU", "no ROCm", "DEVICES is '7'"]),
        (on_the_bus("0x10de", "0x030200"), {}, ["NVIDIA GPU", "pass the GPU to this container"]),
        (on_the_bus("0x1002", "0x120000"), {}, ["AMD GPU", "dev/kfd"]),
        ({}, {"cuda": UnusableGpu("cuInit failed")}, ["NVIDIA GPU", "cuInit failed"]),
    ],
)
def test_a_gpu_that_cannot_be_used_is_told_of_once(machine, files, given, parts):
    (message,) = machine(files, **given)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({}, {}),
        (on_the_bus("0x10de", "0x040300"), {}),
        (on_the_bus("0x1a03", "0x030000"), {}),
        ({"dev/nvidiactl": ""}, {"CUDA_VISIBLE_DEVICES": ""}),
        ({"dev/nvidiactl": ""}, {"MIOPY_BACKEND": "cpu"}),
    ],
)
def test_with_no_gpu_or_none_wanted_nothing_is_said(machine, files, variables):
    assert machine(files, **variables) == []


def test_an_old_driver_is_named_with_its_cure(tmp_path):
    target("sm_90")
    from cuda.bindings import driver

    if driver.CUDA_VERSION // 1000 != 13:
        pytest.skip("these bindings are not CUDA 13's")
    text = 'extern "C" int cuDriverGetVersion(int* version) { *version = 12040; return 0; }'
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=text, text=True, check=True)
    hidden = dict.fromkeys((name for name in os.environ if name.endswith("_VISIBLE_DEVICES")), "0")
    done = run_python(["-m", "miopy", "info"], LD_LIBRARY_PATH=tmp_path, MIOPY_BACKEND="", **hidden)
    for said in (done.stdout, done.stderr):
        assert "driver is of CUDA 12.4" in said
        assert "needs driver 580 or later" in said
        assert "cuda-bindings[all]<13" in said


def test_a_v100_is_named_with_its_cure():
    target("sm_90")
    if int(backends.compiler("cuda").version.partition(".")[0]) < 13:
        pytest.skip("this NVRTC still compiles for a V100")
    with pytest.raises(miopy.CompileError, match=r"dropped the V100.*cuda-bindings\[all\]<13"):
        backends.target("sm_70")


def test_info_gives_the_loaders_message_as_text(tmp_path):
    (tmp_path / "lib").mkdir()
    for name in ("amdhip64", "hiprtc"):
        (tmp_path / "lib" / f"lib{name}.so.6").write_text("damaged")
    said = run_python(["-m", "miopy", "info"], ROCM_PATH=tmp_path).stdout
    assert f"{tmp_path}/lib/libamdhip64.so.6: " in said
    assert "b'" not in said
    assert 'b"' not in said


@pytest.mark.parametrize("variable", ["TMPDIR", "TMP"])
@pytest.mark.parametrize("name", ["missing", "a file", "100%", "-x"])
def test_a_temporary_folder_that_hiprtc_cannot_use_is_named(tmp_path, monkeypatch, variable, name):
    device = target("gfx942")
    source = assemble(miopy.Kernel(written(tmp_path, "", ""), "kernel"), device, True)
    (tmp_path / "a file").touch()
    for folder in ("100%", "-x"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setenv(variable, name)
    with pytest.raises(miopy.CompileError) as error:
        kernel_cache.compile_now(source, device)
    assert f"in {variable} ({name!r})" in str(error.value)
