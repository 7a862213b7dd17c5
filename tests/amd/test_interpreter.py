"""The interpreter computes what the manuals say, and fails where it must."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import miopy

from .interpreter import Fault, Program
from .interpreter.waves import EXEC, POISON, Waves, uniform
from .launching import launched, on_both_archs


def run(*lines, arch="gfx942", **registers):
    """v0 after the lines, in one wave. The last lane is disabled."""
    waves = Waves(1, 64 if arch == "gfx942" else 32)
    for name, value in registers.items():
        (waves.vectors if name[0] == "v" else waves.scalars)[int(name[1:])] = uniform(value)
    waves.set_scalar(EXEC, uniform(2**32 - 1))
    waves.set_scalar(EXEC + waves.lane.size // 64, uniform(2**31 - 1))
    listing = {4 * i: (line, 4) for i, line in enumerate([*lines, "s_endpgm"])}
    Program(listing, arch).run(waves, 0, 1)
    return np.broadcast_to(waves.vectors[0], waves.shape)[0]


def bits(x):
    return int(np.float32(x).view(np.uint32))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v_sad_u8 v0, v1, v2, v3", "unknown instruction v_sad_u8"),
        ("global_load_lds_dword v[0:1], off", "unknown instruction global_load_lds_dword"),
        ("s_sendmsg sendmsg(MSG_INTERRUPT)", "unknown instruction s_sendmsg"),
        ("v_mov_b32_e32 v0, ttmp3", "unknown operand ttmp3"),
        ("v_mov_b32_e32 v0, v[2:3]", r"expected 1 registers, got the operand v\[2:3\]"),
        ("v_add_f32_e64 v0, v1, v2 mul:2", "unknown modifier mul"),
        ("ds_read_b32 v0, v1 gds", "unknown modifier gds"),
        ("v_mov_b32_sdwa v0, v1 dst_sel:WORD_0 dst_unused:UNUSED_SEXT", "UNUSED_SEXT"),
    ],
)
def test_what_it_does_not_know_is_an_error_that_names_it(line, message):
    with pytest.raises(Fault, match=message) as caught:
        run(line)
    assert line in str(caught.value)


@pytest.mark.parametrize(
    ("line", "sources", "expected"),
    [
        ("v_sub_f32_e64 v0, -v1, |v2|", (bits(1), bits(-2)), bits(-3)),
        ("v_add_f32_e64 v0, v1, 0.5 clamp", (bits(0.75),), bits(1)),
        ("v_max_f32_e32 v0, v1, v2", (bits(np.nan), bits(-2)), bits(-2)),
        ("v_min_f32_e32 v0, v1, v2", (bits(0.0), bits(-0.0)), bits(-0.0)),
        ("v_fma_f32 v0, v1, v1, v2", (bits(1 + 2**-12), bits(-1 - 2**-11)), bits(2**-24)),
        ("v_exp_f32_e32 v0, v1", (bits(-130),), 0),
        ("v_cvt_i32_f32_e32 v0, v1", (bits(3e9),), 2**31 - 1),
        ("v_cvt_f16_f32_e32 v0, v1", (bits(1 + 3 * 2**-11),), 0x3C02),
        ("v_lshlrev_b32_e32 v0, 33, v1", (3,), 6),
        ("v_ashrrev_i32_e32 v0, 4, v1", (0x80000000,), 0xF8000000),
        ("v_bfe_i32 v0, v1, 8, 4", (0xA00,), 0xFFFFFFFA),
        ("v_mul_u32_u24_e32 v0, v1, v2", (0xFF000002, 3), 6),
        ("v_alignbit_b32 v0, v1, v2, 8", (0x11223344, 0x55667788), 0x44556677),
        ("v_perm_b32 v0, v1, v2, v3", (0x11223344, 0x55667788, 0x0C0D0700), 0x00FF1188),
        ("v_pk_add_u16 v0, v1, v2 op_sel:[1,0] op_sel_hi:[0,1]", (0x10002, 0x300040), 0x320041),
    ],
)
def test_an_instruction_gives_the_manuals_value_in_enabled_lanes_alone(line, sources, expected):
    *enabled, disabled = run(line, **{f"v{i}": value for i, value in enumerate(sources, 1)})
    assert (set(enabled), disabled) == ({expected}, POISON)


@pytest.mark.parametrize(("arch", "expected"), [("gfx942", 0x4000), ("gfx1100", 0xABCD4000)])
def test_only_rdna_keeps_the_high_half_of_a_16_bit_result(arch, expected):
    assert run("v_cvt_f16_f32_e32 v0, 2.0", arch=arch, v0=0xABCD1234)[0] == expected


def test_both_halves_of_a_dual_read_before_either_writes():
    assert run("v_dual_mov_b32 v1, 5 :: v_dual_mov_b32 v0, v1", arch="gfx1100", v1=7)[0] == 7


@pytest.mark.parametrize("source", ["v9", "s9"])
def test_registers_start_poisoned(source):
    assert np.isnan(run(f"v_add_f32_e64 v0, 1.0, {source}").view(np.float32)).all()


GATHER = """
extern "C" __global__ void kernel(float* y, const float* x, long long shared, long long global) {
  __shared__ float tile[65];
  tile[threadIdx.x] = x[threadIdx.x + global];
  __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x + shared];
}
"""
X = np.arange(64, dtype=np.float32)


@on_both_archs
def test_shared_memory_starts_poisoned(hip, device):
    y, _ = launched(hip, GATHER, 0 * X, X, device=device, arguments=[1, 0])
    np.testing.assert_array_equal(y, [*X[1:], np.nan])


@on_both_archs
@pytest.mark.parametrize(
    ("offsets", "outside"),
    [
        ((2, 0), "the 260 of shared memory"),
        ((-1, 0), "the 260 of shared memory"),
        ((0, 1), "the device's allocations"),
        ((0, -1), "the device's allocations"),
    ],
)
def test_an_access_one_element_outside_fails(hip, device, offsets, outside):
    with pytest.raises(miopy.BackendError, match="hipErrorLaunchFailure"):
        launched(hip, GATHER, 0 * X, X, device=device, arguments=offsets)
    assert f"outside {outside}" in hip.complaints.pop()


def of_pairs(hip, device, expression, a, b):
    text = f"""
    extern "C" __global__ void kernel(float* y, const float* left, const float* right) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      const float a = left[i], b = right[i];
      y[i] = {expression};
    }}"""
    return launched(hip, text, np.zeros_like(a), a, b, device=device, grid=a.size // 64)[0]


@on_both_archs
def test_llvms_division_rounds_as_ieee_does(hip, device):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 1 << 16), np.uint32).view(np.float32)
    edges = np.float32([0, -0.0, 1, -3, 1e-45, 1.1e-38, 1.2e-38, 3.4e38, np.inf, np.nan])
    a[:100], b[:100] = edges.repeat(10), np.tile(edges, 10)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(of_pairs(hip, device, "a / b", a, b), a / b)


MATHEMATICS = {
    "expf(a) + log1pf(b)": lambda a, b: np.exp(a) + np.log1p(b),
    "tanhf(a) * sqrtf(b) * logf(b)": lambda a, b: np.tanh(a) * np.sqrt(b) * np.log(b),
    "powf(b, a)": lambda a, b: b**a,
    "sinf(a) * cosf(b)": lambda a, b: np.sin(a) * np.cos(b),
    "double(a) / (b + 0.1)": lambda a, b: a / (b + 0.1),
    "(long long)(a * 4096) / int(b + 1)": lambda a, b: np.trunc(a * 4096 / np.floor(b + 1)),
}


@pytest.mark.full
@on_both_archs
@pytest.mark.parametrize("expression", MATHEMATICS)
def test_rocms_own_mathematics_comes_out_right(hip, device, expression):
    """Its library was written for the hardware, so it is a check on the definitions."""
    random = np.random.default_rng(0)
    a, b = np.float32([random.uniform(-9, 9, 4096), random.uniform(0, 99, 4096)])
    expected = MATHEMATICS[expression](np.float64(a), np.float64(b))
    np.testing.assert_allclose(of_pairs(hip, device, expression, a, b), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("arch", "right", "wrong"),
    [
        ("gfx942", "__shfl_xor(x, mask, wave_size)", "__shfl_xor(x, mask & 15, wave_size)"),
        ("gfx1100", "bit_cast<u16>(_Float16(low))", "bit_cast<u16>(_Float16(high))"),
    ],
    ids=["shuffle", "conversion"],
)
def test_it_catches_a_fault_in_the_hip_branch_of_platform_hip(tmp_path, arch, right, wrong):
    package = shutil.copytree(Path(miopy.__file__).parent, tmp_path / "miopy")
    header = package / "kernels/miopy/platform.hip"

    def softmax(*runner):
        command = [sys.executable, *runner, "-m", "miopy", "run", "softmax", "--shape", "4x1024"]
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        return subprocess.run(
            [*command, "--dtype", "float16"], cwd=tmp_path, env=variables, capture_output=True
        )

    simulated = "-m", "tests.amd.simulate", arch
    assert softmax(*simulated).returncode == 0
    header.write_text(header.read_text().replace(right, wrong))
    assert softmax().returncode == 0, "the other backends do not have that branch"
    failed = softmax(*simulated)
    assert failed.returncode == 1
    assert b"elements are wrong" in failed.stdout + failed.stderr
