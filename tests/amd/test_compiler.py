"""hiprtc, and the code objects that it makes."""

import os
import re
import subprocess
import sys

import pytest

import miopy
from miopy.execution.choice import ranked
from miopy.runtime import archs, backends, kernel_cache
from miopy.runtime.code_object import Parameter, resources
from miopy.runtime.source import Source, assemble

KERNEL = """
struct Pair { long long wide; int narrow; };
extern "C" __global__ void __launch_bounds__(128) staged(float* x, float scale, Pair pair) {
  __shared__ float tile[128];
  tile[threadIdx.x] = x[threadIdx.x] * scale;
  __syncthreads();
  x[threadIdx.x] = tile[pair.narrow] + pair.wide;
}
"""


def compiled(text, arch="gfx1100", entry="staged"):
    return kernel_cache.compile_now(Source(text, entry, ""), miopy.Device("hip", arch, 0))


def test_a_code_object_describes_its_kernel():
    used = resources(compiled(KERNEL, "gfx90a:sramecc+:xnack-"))
    assert (used.name, used.arch, used.wave_size, used.max_block) == ("staged", "gfx90a", 64, 128)
    assert (used.shared_bytes, used.scratch_bytes, used.spills) == (512, 0, 0)
    assert 0 < used.vector_registers < 16
    assert used.parameters == (
        Parameter(0, 8, True),
        Parameter(8, 4, False),
        Parameter(16, 16, False),
    )


@pytest.mark.parametrize(
    "triple",
    [
        "amdgcn-amd-amdhsa-",
        "amdgcn-amd-amdhsa-unknown",
    ],
)
def test_the_arch_is_read_from_any_spelling_of_the_target(triple):
    assert archs.of_target(f"{triple}-gfx942:xnack-") == "gfx942:xnack-"


@pytest.mark.parametrize("arch", ["gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("block", "floats", "register"),
    [(256, 1, "v0"), (64, 1, "v99"), (1024, 1, "v59"), (256, 6000, "v0"), (128, 1, "s99")],
)
def test_occupancy_is_what_llvm_reports(arch, block, floats, register):
    text = f"""
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, {block}))) void used(int* x) {{
      __attribute__((shared)) volatile int tile[{floats}];
      *x = tile[*x];
      asm volatile("" ::: "{register}");
    }}"""
    compiler = backends.compiler("hip")
    lean, remarks = "--hiprtc-no-builtin-header", "-Rpass-analysis=kernel-resource-usage"
    attempt = compiler._attempt(Source(text, "used", ""), arch, lean, remarks)
    log = compiler.run(attempt, result="ProgramLog").decode()
    reported = re.search(r"Occupancy \[waves/SIMD\]: (\d+)", log)[1]
    assert resources(compiler.run(attempt)).occupancy == int(reported)


def test_a_built_in_kernel_compiles_with_and_without_hiprtcs_header():
    target, x = backends.target("gfx942"), miopy.TensorDescriptor(shape=(9, 99), dtype="float16")
    (launch,) = next(ranked(miopy.Softmax(input=x, dim=1), target)).plan.launches
    source, compiler = assemble(launch.kernel, target, True), backends.compiler("hip")
    without, with_header = compiler.attempts(source, "gfx942")  # early ROCm 6 has it always
    assert set(without.options) - set(with_header.options) == {"--hiprtc-no-builtin-header"}
    for attempt in (without, with_header):
        assert resources(compiler.run(attempt)).name == source.entry


@pytest.mark.parametrize("code", [b"", b"\x7fELF" + bytes(100), b"\xff" * 4096], ids=len)
def test_other_bytes_are_no_code_object(code):
    with pytest.raises(miopy.CompileError, match="expected an AMD code object"):
        resources(code)


@pytest.mark.parametrize("arch", ["gfx999", "gfx", "gfx11-generic", "gfx600", "gfx942 -O0"])
def test_an_arch_that_would_crash_hiprtc_is_an_error(arch):
    with pytest.raises(miopy.CompileError, match=f"does not know '{arch}'; it knows .*gfx942"):
        compiled(KERNEL, arch)


def test_features_are_dropped_since_a_wrong_one_crashes_hiprtc():
    assert backends.target("GFX1100:xnack-") == backends.target("gfx1100")


def test_an_error_holds_the_compilers_log():
    with pytest.raises(miopy.CompileError, match=r"(?s)staged does not compile.*'oops'"):
        compiled(KERNEL.replace("* scale", "* oops"))


@pytest.mark.full
def test_a_misnamed_kernel_is_an_error():
    with pytest.raises(miopy.CompileError, match="no kernel other"):
        compiled(KERNEL, entry="other")


def test_the_version_follows_the_release_and_the_options_from_outside(monkeypatch):
    from miopy.runtime import rocm

    version = backends.compiler("hip").version
    assert re.fullmatch(r"([.\d]+-)?[0-9a-f]{8}", version)
    monkeypatch.setenv("HIPRTC_COMPILE_OPTIONS_APPEND", "-ffast-math")
    assert rocm.compiler_version() != version


def python(script, **variables):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.full
def test_code_of_another_wave_size_is_refused():
    done = python(
        "from miopy.runtime import backends, kernel_cache, source\n"
        f"kernel = source.Source({KERNEL!r}, 'staged', '')\n"
        "kernel_cache.compile_now(kernel, backends.target('gfx1100'))",
        HIPRTC_COMPILE_OPTIONS_APPEND="-mwavefrontsize64",
    )
    assert "CompileError: staged: expected code of wave size 32 for gfx1100, got 64" in done.stderr
