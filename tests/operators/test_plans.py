"""What can be told from plans, with nothing run."""

import dataclasses
import math
from collections import defaultdict

import numpy as np
import pytest
from smoke_cover import H100, planned, split, step_of

import miopy
from miopy import Device, TensorDescriptor
from miopy.execution.choice import ranked
from miopy.plan import KERNELS
from miopy.problems.losses.row_loss import RowLoss
from miopy.runtime import arguments, backends, cubin, kernel_cache
from miopy.runtime.source import assemble
from miopy.solvers import SOLVERS
from miopy.testing import cases

MI300 = Device("hip", "gfx942", 64, compute_units=304)
SMOKE = cases()
LOSSES = {type(c.problem.operator) for c in SMOKE if hasattr(c.problem.operator, "reduction")}
full = pytest.mark.full


def launches(problem, device):
    return next(ranked(problem, device)).plan.launches


def kernels(case, device):
    return [launch.kernel for launch in planned(case, device)]


def random_shapes(count):
    """Ranks 1 to 5, each size log-uniform, of up to 2^31 elements in all."""
    rng = np.random.default_rng(0)
    while count:
        shape = tuple(int(2**bits) for bits in rng.uniform(0, 18, rng.integers(1, 6)))
        if math.prod(shape) <= 2**31:
            count -= 1
            yield shape, int(rng.integers(len(shape)))


def instantiations(problems, device):
    return len({repr(launch.kernel) for p in problems for launch in launches(p, device)})


@pytest.mark.parametrize("operator", sorted(LOSSES, key=lambda operator: operator.op))
@pytest.mark.parametrize(("shape", "most"), [((20, 4), 1), ((16, 21, 512, 512), 2)])
def test_a_reduced_loss_is_one_launch_or_if_large_two(operator, shape, most):
    shape = (shape[0], math.prod(shape[1:])) if issubclass(operator, RowLoss) else shape
    problem = operator(**operator.operands_for(TensorDescriptor(shape=shape)))
    for device in (H100, MI300):
        assert 1 <= len(launches(problem, device)) <= most


directions = pytest.mark.parametrize("backward", [False, pytest.param(True, marks=full)])
dtypes = pytest.mark.parametrize("dtype", ["float16", pytest.param("float32", marks=full)])


@directions
@dtypes
@pytest.mark.parametrize("reduction", ["mean", pytest.param("none", marks=full)])
def test_a_thousand_shapes_need_six_pointwise_kernels(reduction, dtype, backward):
    tensors = [TensorDescriptor(shape=shape, dtype=dtype) for shape, _ in random_shapes(1000)]
    problems = [miopy.SmoothL1Loss(input=t, target=t, reduction=reduction) for t in tensors]
    assert instantiations([p.backward() if backward else p for p in problems], MI300) <= 6


@directions
@dtypes
def test_a_thousand_shapes_need_few_softmax_kernels(dtype, backward):
    problems = [
        miopy.Softmax(input=TensorDescriptor(shape=shape, dtype=dtype), dim=dim)
        for shape, dim in random_shapes(1000)
    ]
    problems = [p.backward() if backward else p for p in problems]
    staged = [p for p in problems if launches(p, MI300)[-1].kernel.source.stem == "staged"]
    assert instantiations([p for p in problems if p not in staged], MI300) <= 80
    assert instantiations(staged, MI300) <= 50


def test_kernels_depend_on_arch_and_wave_size_alone():
    small = dataclasses.replace(MI300, compute_units=1, shared_bytes=1 << 16, cache_bytes=1 << 20)
    for case in SMOKE:
        assert kernels(case, small) == kernels(case, MI300), case.name()
    for shape, dim in random_shapes(100):
        tensor = TensorDescriptor(shape=shape)
        for problem in (
            miopy.Softmax(input=tensor, dim=dim),
            miopy.MSELoss(input=tensor, target=tensor),
            miopy.RMSNorm.training_case(tensor).backward(),
            *[miopy.GroupNorm.training_case(tensor).backward() for _ in shape[2:3]],
            miopy.NLLLoss(**miopy.NLLLoss.operands_for(tensor)),
            miopy.CrossEntropyLoss(**miopy.CrossEntropyLoss.operands_for(tensor)),
        ):
            here, there = ([each.kernel for each in launches(problem, d)] for d in (small, MI300))
            assert here == there, problem.key


def test_smoke_reaches_every_solver_kernel_file_and_phase():
    reached, every = defaultdict(set), [kernel for case in SMOKE for kernel in kernels(case, H100)]
    for case in SMOKE:
        for solution in ranked(case.problem, H100):
            reached[solution.solver.name] |= {
                case.wave_size,
                "off" if any(case.offsets) else "aligned",
            }
    built_in = [name for name, s in SOLVERS.items() if type(s).__module__.startswith("miopy.")]
    assert {name: reached[name] for name in built_in} == dict.fromkeys(
        built_in, frozenset({32, 64, "off", "aligned"})
    )

    text = "".join({text for k in every for _, text in assemble(k, H100, True).headers})
    built_in = set(KERNELS.rglob("*.hip")) - {
        *KERNELS.glob("language/*"),
        KERNELS / "signature.hip",
    }
    assert [path.name for path in built_in if str(path) not in text] == []

    steps = set(map(step_of, every))
    assert steps >= {
        *(
            (w, p)
            for w in ("rows", "columns")
            for p in ("resident", "streamed", "partial", "apply")
        ),
        *(("staged", p) for p in ("resident", "streamed", "partial", "apply", "backward")),
        ("rows", "joined"),
        ("column_sums", "resident"),
        *(("linear", task) for task in ("forward", "backward", "from_slope")),
        *(("sum_back", task) for task in ("backward", "copy")),
    }


def assert_nvrtc_builds(launch, arch, aligned):
    """Code for that arch, which takes the launch's arguments and its block."""
    device = backends.target(arch)
    code = kernel_cache.compiled(assemble(launch.kernel, device, aligned), device)
    built_for, parameter_bytes, most_threads = cubin.declared(code, launch.kernel.name)
    assert (built_for, parameter_bytes) == (arch, len(arguments.pack(launch)))
    assert most_threads == launch.block


@pytest.mark.parametrize(
    "arch", ["sm_90", pytest.param("sm_75", marks=full), pytest.param("sm_100", marks=full)]
)
def test_every_kernel_file_compiles_with_nvrtc(arch):
    every = [launch for case in SMOKE for launch in planned(case, H100)]
    by_files = {(each.kernel.source, *each.kernel.includes): each for each in every}
    entries = {
        path
        for path in KERNELS.rglob("*.hip")
        if 'extern "C" __global__' in (text := path.read_text()) and "#pragma once" not in text
    }
    assert {source for source, *_ in by_files} == entries
    for index, launch in enumerate(by_files.values()):
        assert_nvrtc_builds(launch, arch, aligned=index % 2 == 0)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name("NVRTC"), marks=mark)
        for part, mark in (("cover", full), ("rest", pytest.mark.long))
        for case in split()[part]
    ],
)
def test_the_smoke_tier_compiles_with_nvrtc(case):
    every = planned(case, H100)
    assert every or not any(tensor.size for tensor in case.problem.outputs.values())
    for launch in every:
        assert_nvrtc_builds(launch, "sm_90", aligned=not any(case.offsets))
