"""Ordinary HIP gives the same results on every backend."""

import numpy as np
import pytest

import miopy
from miopy.runtime import backends, kernel_cache
from miopy.runtime.source import assemble

from . import plain_hip
from .kernels import launch, target, written

GPU = pytest.param((), marks=pytest.mark.gpu, id="gpu")
EMULATOR = [pytest.param(("cpu", device), id=f"wave{32 << device}") for device in (0, 1)]
CHATTY = """
    if (threadIdx.x == 3) printf("%s %d %.2f %lld\\n", "lane", threadIdx.x, *x, 1ll << 40);
    assert(*x < 1);
    if (*x < 0) abort();"""


@pytest.mark.parametrize("group", plain_hip.EXPRESSIONS)
@pytest.mark.parametrize("on", [EMULATOR[0], GPU])
def test_expressions(on, group, tmp_path):
    plain_hip.check_expressions(miopy.Handle(*on), tmp_path, group)


@pytest.mark.parametrize("check", plain_hip.CHECKS)
@pytest.mark.parametrize("on", [*EMULATOR, GPU])
def test_threads_together(on, check, tmp_path):
    check(miopy.Handle(*on), tmp_path)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90", pytest.param("sm_75", marks=pytest.mark.full)])
def test_all_of_it_compiles_for_the_gpus(arch, tmp_path, monkeypatch):
    class Compiled(Exception):
        pass

    def only_compile(source, *_, **__):
        device, kernel = target(arch), miopy.Kernel(source, "kernel")
        assert kernel_cache.compile_now(assemble(kernel, device, True), device)
        raise Compiled

    monkeypatch.setattr(plain_hip, "launch", only_compile)
    checks = [
        *((plain_hip.check_expressions, group) for group in plain_hip.EXPRESSIONS),
        *((check,) for check in plain_hip.CHECKS),
        (lambda _, folder: only_compile(written(folder, "float* x", CHATTY)),),
    ]
    for index, (check, *group) in enumerate(checks):
        (folder := tmp_path / str(index)).mkdir()
        with pytest.raises(Compiled):
            check(None, folder, *group)


@pytest.mark.parametrize("on", [EMULATOR[0], GPU])
def test_printf(on, tmp_path, capfd):
    launch(written(tmp_path, "float* x", CHATTY), np.array([0.5], "f"), handle=miopy.Handle(*on))
    miopy.synchronize()
    assert capfd.readouterr().out == "lane 3 0.50 1099511627776\n"


def test_an_assertion_gives_its_file_and_line(tmp_path, monkeypatch):
    # A kept cache would hold the same text, compiled under an earlier path.
    monkeypatch.setenv("MIOPY_CACHE_DIR", str(tmp_path / "cache"))
    source = written(tmp_path, "const float* x", CHATTY)
    with pytest.raises(miopy.BackendError) as error:
        launch(source, np.array([2], "f"), block=1)
    assert str(error.value) == f"kernel, block 0, thread 0: {source}:4: assert(*x < 1) failed"


@pytest.mark.parametrize("arch", ["wave32", "sm_90"])
def test_a_kernel_that_needs_none_of_it_does_not_read_it(arch, tmp_path):
    """So its own `half` and `int64_t` meet no others."""
    own = "constexpr float half = 0.5f; typedef long int64_t;"
    device, kernel = target(arch), miopy.Kernel(written(tmp_path, "float* x", "", own), "kernel")
    attempt, code = backends.compiler(device.backend).build(assemble(kernel, device, True), arch)
    assert isinstance(code, bytes)
    assert not any("__shfl_down" in text for _, text in attempt.source.headers)


def test_it_goes_with_miopys_headers_and_any_macros(tmp_path):
    before = """
        #include "miopy/reduce.hip"
        #include "miopy/vector.hip"
        using namespace miopy;
        __device__ float2 operator+(float2 a, float2 b) { return make_float2(a.x + b.x, 9); }"""
    body = """
        const uint4 v = make_uint4(N, 0, 0, 0);
        const T sum = group_reduce<64>(load<4>(x)[1], Sum());
        x[4] = max(sum, 1.0f) + v.x + (make_float2(1, 2) + make_float2(1, 2)).y;"""
    macros = "#define N 3\n#define T float\n#define V 1\n#define name 2\n"
    launch(written(tmp_path, "float* x", body, before + f"\n{macros}"), x := np.ones(8, "f"))
    assert x[4] == 64 + 3 + 9


def test_an_error_is_the_authors_own_and_not_one_of_the_language(tmp_path):
    source = written(tmp_path, "float* x", "*x = min(*x, 1.0f) + oops;")
    with pytest.raises(miopy.CompileError, match=r"kernel\.hip:2:\d+: error: .*oops") as error:
        launch(source, np.zeros(1, "f"))
    assert str(error.value).count("error:") == 1
