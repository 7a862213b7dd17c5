"""LLVM can drop a negation when it packs two floats. Neither our kernels nor plugins' may meet it.

The tests that take `vectorising` show the fault itself, and so that the interpreter sees it.
"""

import os
from unittest import mock

import numpy as np
import pytest

import miopy
from miopy.execution.cache import forget_choices
from miopy.execution.choice import ranked
from miopy.runtime import backends, kernel_cache
from miopy.runtime.disassembly import disassemble
from miopy.runtime.source import Source, assemble

from .launching import launched, nothing_loaded, on_both_archs

RANDOM = np.random.default_rng(0)
NLL = {
    "input": RANDOM.standard_normal((2, 21, 8, 12), np.float32),
    "target": RANDOM.integers(0, 21, (2, 8, 12)),
}
BACKWARD = miopy.NLLLoss(**NLL, reduction="sum").backward()
GRADIENT = np.where(NLL["target"][:, None] == np.arange(21)[:, None, None], -1, 0)

# The fault needs floats that are chosen as their bits.
PAIRS = """
extern "C" __global__ void kernel(float2* y, const int2* keys, const int2* x) {
  const int2 key = keys[threadIdx.x], a = x[threadIdx.x], b = ((int2*)y)[threadIdx.x];
  const int first = key.x == 0 ? a.x : b.x, second = key.y == 0 ? a.y : b.y;
  y[threadIdx.x] = make_float2(-__int_as_float(first), -__int_as_float(second));
}
"""
LOOP = """
extern "C" __global__ void kernel(float* __restrict__ y, const int* keys, const int* x,
                                  long long count) {
  if (threadIdx.x) return;
  for (int i = 0; i < count; ++i) {
    const int a = x[i], b = ((int*)y)[i];
    y[i] = -__int_as_float(keys[i] == 0 ? a : b);
  }
}
"""
VECTORS = """
typedef float Floats __attribute__((ext_vector_type(2)));
typedef int Ints __attribute__((ext_vector_type(2)));
extern "C" __global__ void kernel(Floats* y, const Ints* keys, const Floats* x) {
  const Ints key = keys[threadIdx.x];
  const Floats a = x[threadIdx.x], b = y[threadIdx.x];
  const Floats chosen = %s;
  y[threadIdx.x] = -chosen;
}
"""
BY_ELEMENT = VECTORS % "{key.x == 0 ? a.x : b.x, key.y == 0 ? a.y : b.y}"
KEYS, (X, Y) = RANDOM.integers(0, 2, 128, np.int32), RANDOM.standard_normal((2, 128), np.float32)
NEGATED = -np.where(KEYS == 0, X, Y)


@pytest.fixture
def faulty_release():
    if not backends.compiler("hip").version.startswith("6.3."):
        pytest.skip("the fault has been seen in ROCm 6.3")


def vectorising():
    return mock.patch.object(backends.compiler("hip"), "options", ("-std=c++17", "-O3"))


def nll_kernel(arch):
    target = backends.target(arch)
    solution = next(each for each in ranked(BACKWARD, target) if each.solver.name == "nll.columns")
    (launch,) = solution.plan.launches
    return assemble(launch.kernel, target, True), target


def nll_gradient():
    forget_choices()
    with nothing_loaded():
        arrays = {name: NLL[name] for name in BACKWARD.inputs if name in NLL}
        one = np.ones((), np.float32)
        return miopy.execute(BACKWARD, solver="nll.columns", grad_output=one, **arrays)[
            "grad_input"
        ]


def test_unweighted_nll_backward_has_its_signs(hip):
    np.testing.assert_array_equal(nll_gradient(), GRADIENT)


@pytest.mark.usefixtures("faulty_release")
def test_vectorising_flips_half_of_them(hip):
    with vectorising():
        gradient = nll_gradient()
    np.testing.assert_array_equal(abs(gradient), abs(GRADIENT))
    assert ((gradient > 0).sum(), (gradient < 0).sum()) == (96, 96)


@pytest.mark.parametrize("variable", ["MIOPY_CACHE_DIR", "MIOPY_SYSTEM_CACHE"])
def test_code_that_was_stored_vectorised_is_not_used(hip, tmp_path, variable):
    source, target = nll_kernel("gfx942")
    with vectorising():
        code = kernel_cache.compiled(source, target)
        assert kernel_cache.write(kernel_cache.path_of(source, target, tmp_path / "kernels"), code)
    os.environ[variable] = str(tmp_path)
    np.testing.assert_array_equal(nll_gradient(), GRADIENT)


def negated(hip, text, device=0):
    with nothing_loaded():
        count = [X.size] if text == LOOP else []
        return launched(hip, text, Y, KEYS, X, device=device, arguments=count)[0]


@on_both_archs
@pytest.mark.parametrize("text", [PAIRS, LOOP, BY_ELEMENT], ids=["pairs", "loop", "vectors"])
def test_a_plugins_negated_choice_has_its_signs(hip, text, device):
    np.testing.assert_array_equal(negated(hip, text, device), NEGATED)


@pytest.mark.usefixtures("faulty_release")
@pytest.mark.parametrize("text", [PAIRS, LOOP], ids=["pairs", "loop"])
def test_vectorising_flips_a_plugins_too(hip, text):
    with vectorising():
        wrong = negated(hip, text) != NEGATED
    assert wrong[::2].all() and not wrong[1::2].any()


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_no_floats_are_packed(arch):
    """gfx90a is not interpreted."""
    source, target = nll_kernel(arch)

    def packs():
        code = kernel_cache.compiled(source, target)
        return any(line.startswith("v_pk_mul_f32") for line in disassemble(code, arch))

    assert not packs()
    with vectorising():
        assert packs()


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_a_comparison_of_whole_vectors_is_refused(arch):
    source = Source(VECTORS % "key == 0 ? a : b", "kernel", "")
    with pytest.raises(miopy.CompileError, match="compare one element at a time"):
        kernel_cache.compile_now(source, backends.target(arch))
