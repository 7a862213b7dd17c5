"""The staged solvers, whose boxes depend on every size and stride."""

import dataclasses
import math

import pytest

import miopy
from miopy.bench import sweep
from miopy.execution.choice import first_guess
from miopy.problems import BUILT_IN
from miopy.problems.tensor import dense
from miopy.runtime import arguments
from miopy.solvers import registry
from miopy.solvers.boxes import jobs
from miopy.testing import check

OPERATORS = list(BUILT_IN.values())
DEVICES = [
    miopy.Device("cuda", "sm_90", 32, compute_units=132, max_shared_bytes=227 << 10),
    miopy.Device("cuda", "sm_60", 32, compute_units=8),
    miopy.Device("hip", "gfx942", 64, compute_units=304, max_shared_bytes=64 << 10),
]


def staged(problem, device):
    return [s for s in registry.candidates(problem, device) if s.name.endswith(".staged")]


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.arch)
def test_any_large_case_fits_shared_memory(device):
    planned = 0
    for case in sweep.sweep(OPERATORS, 1, 300):
        for solver in staged(case.problem, device):
            for launch in first_guess(case.problem, device, solver).plan.launches:
                assert arguments.packed(launch).shared_bytes <= device.max_shared_bytes - 2048
            planned += 1
    assert planned > 150


def test_the_kernels_do_not_depend_on_the_number_of_units():
    large, small = DEVICES[0], dataclasses.replace(DEVICES[0], compute_units=3)
    for case in sweep.sweep(OPERATORS, 2, 150):
        for solver in staged(case.problem, large):
            here, there = (first_guess(case.problem, d, solver).plan for d in (large, small))
            assert [x.kernel for x in here.launches] == [x.kernel for x in there.launches]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 5))]
)
@pytest.mark.parametrize("op", BUILT_IN)
def test_a_random_small_case_is_right(op, seed, handle, monkeypatch):
    monkeypatch.setattr(sweep, "_LOG2_ELEMENTS", (8, 15))
    monkeypatch.setattr(sweep, "LARGE", 0)
    monkeypatch.setattr(jobs, "WORTH_STAGING", 0)  # so that threads are seated by their banks
    cases = sweep.sweep([BUILT_IN[op]], seed, 200)
    case, (solver,) = next((c, s) for c in cases if (s := staged(c.problem, handle.properties)))
    assert check(case.problem, handle, solver=solver.name, offsets=(case.offset,))


def defines_of(problem, handle):
    (solution,) = check(problem, handle, solver=staged(problem, handle.properties)[0].name)
    return [launch.kernel.defines for launch in solution._choice.plan.launches]


def test_a_box_may_hold_several_chunks_of_its_rows(handle):
    problem = miopy.Softmax(input=dense((2, 70_001), "float16", (1, 0)), dim=1)
    problem = problem.model_copy(update={"output": dense((2, 70_001), "float16")})
    assert defines_of(problem, handle)[0]["ROUNDS"] > 1


def test_a_broadcast_operands_gradient_takes_no_second_read():
    x, row = dense((4096, 4096), "bfloat16"), dense((1, 4096), "bfloat16")
    problem = miopy.MSELoss(input=x, target=row).backward()
    solver, *_ = registry.candidates(problem, DEVICES[0])
    launches = first_guess(problem, DEVICES[0], solver).plan.launches
    assert ["input" in launch.buffers for launch in launches] == [True, False]


@pytest.mark.parametrize("shape", [(4096, 4096), (32768, 96, 3), (256, 2**17)])
def test_a_group_norm_of_tiny_planes_keeps_no_record_for_each(shape):
    problem = miopy.GroupNorm.training_case(dense(shape, "float16")).backward()
    solver, *_ = registry.candidates(problem, DEVICES[0])
    assert first_guess(problem, DEVICES[0], solver).plan.workspace_bytes <= math.prod(shape)


def test_a_plugins_formula_keeps_its_own_names(handle, tmp_path):
    (path := tmp_path / "boxed.hip").write_text("""
        #include "miopy/pointwise.hip"
        struct Box { float side; };
        constexpr int rank = 2;
        MIOPY_INLINE float fold(Box box) { return rank * box.side; }
        struct Loss {
          MIOPY_INLINE float value(float x, float t) const { return fold({x - t}); }
          MIOPY_INLINE miopy::Derivatives<1> derivatives(float, float) const { return {rank}; }
        };
    """)

    class Boxed(miopy.PointwiseLoss):
        op, formula, differentiable = f"boxed_{handle.backend}{handle.device}", path, ("input",)
        input: miopy.TensorDescriptor
        target: miopy.TensorDescriptor
        value = staticmethod(lambda x, t: miopy.Answer(2 * (x - t), abs(x) + abs(t)))
        derivatives = staticmethod(lambda x, t: [miopy.Answer(2 + 0 * x)])

    problem = Boxed(input=dense((40, 50), "float32"), target=dense((40, 50), "float32", (1, 0)))
    assert check(problem, handle, solver="pointwise.staged")


def test_a_gradient_summed_along_a_long_dim_takes_large_boxes(handle):
    x, column = dense((2, 50_001), "float16"), dense((2, 1), "float16")
    assert defines_of(miopy.MSELoss(input=x, target=column).backward(), handle)[0]["ROUNDS"] > 1


def first_solver(problem):
    (name,) = {registry.candidates(problem, device)[0].name for device in DEVICES}
    return name


def test_long_heads_across_memory_are_staged_where_they_fit(handle):
    def rope(shape):
        return miopy.RoPE.training_case(dense(shape, "bfloat16", (0, 2, 3, 1)))

    assert first_solver(rope((15, 3659, 2, 503))) == "rowwise.staged"
    for device in DEVICES:
        assert not staged(rope((2, 40, 2, 30_000)), device)
    assert check(rope((2, 37, 2, 503)), handle, solver="rowwise.staged")


@pytest.mark.parametrize(
    ("shape", "walk"),
    [((3, 1_000_001), "staged"), ((3, 1_000_000), "columns"), ((21, 1_000_001), "columns")],
)
def test_tiny_rows_along_an_odd_outer_dim_are_staged(shape, walk):
    assert first_solver(miopy.Softmax(input=dense(shape, "bfloat16"), dim=0)) == f"softmax.{walk}"


@pytest.mark.parametrize(
    ("kind", "plane", "solver"),
    [
        (miopy.InstanceNorm, 373, "rowwise.staged"),
        (miopy.InstanceNorm, 376, "channels.planes"),
        (miopy.InstanceNorm, 30_001, "channels.planes"),
        (miopy.BatchNorm, 30_001, "rowwise.staged"),
    ],
)
def test_odd_planes_out_of_step_are_staged(kind, plane, solver):
    apart = plane + -plane % 64
    x = miopy.TensorDescriptor(
        shape=(64, 64, plane), dtype="float16", strides=(64 * apart, apart, 1)
    )
    assert first_solver(kind.training_case(x).backward()) == solver
