"""The register walks' ways that only some shapes take."""

import dataclasses

import pytest

import miopy
from miopy.problems.tensor import dense
from miopy.testing import check

H100 = miopy.Device("cuda", "sm_90", 32, compute_units=132)


def group_norm(shape, groups, dtype="float16"):
    problem = miopy.GroupNorm.training_case(dense(shape, dtype))
    return problem.model_copy(update={"num_groups": groups})


def launches(problem, handle, solver="rowwise.rows", **options):
    (solution,) = check(problem, handle, solver=solver, **options)
    return solution._choice.plan.launches


@pytest.mark.parametrize(
    ("shape", "groups", "offset"),
    [((3, 12, 64), 3, 0), ((3, 12, 72), 2, 1), ((2, 6, 9), 2, 0), ((2, 4, 40_001), 2, 0)],
)
def test_a_channels_weight_serves_its_whole_plane(shape, groups, offset, handle):
    last = launches(group_norm(shape, groups), handle, offsets=(offset,))[-1]
    assert not last.kernel.defines["UNIT_COLUMNS"]


@pytest.mark.parametrize(("shape", "groups"), [((150, 240), 5), ((3, 3 * 20_002), 3)])
def test_each_group_has_its_own_column_sums(shape, groups, handle):
    *_, rows, _ = launches(group_norm(shape, groups).backward(), handle)
    assert rows.kernel.defines["VARIES"]


@pytest.mark.parametrize(
    "forward",
    [group_norm((3, 4096), 512), miopy.RMSNorm.training_case(dense((2, 530_001), "float32"))],
    ids=["groups", "chunks"],
)
def test_a_block_that_has_all_rows_writes_their_sums_itself(forward, handle):
    assert launches(forward.backward(), handle)[-1].kernel.source.stem == "rows"


@pytest.mark.parametrize(("length", "vector"), [(77, 1), (506, 2), (20_004, 4)])
def test_sums_on_ragged_rows_take_narrower_vectors(length, vector, handle):
    problem = miopy.LayerNorm.training_case(dense((5, length), "bfloat16")).backward()
    assert launches(problem, handle)[-2].kernel.defines["VECTOR"] == vector


@pytest.mark.parametrize("walk", ["rows", "columns", "interleaved"])
def test_the_last_pass_takes_several_chunks_a_block(walk, handle, monkeypatch):
    device = dataclasses.replace(handle.properties, compute_units=1)
    monkeypatch.setattr(handle._context, "device", device)
    shape, dim = {"rows": ((2, 150_001), 1), "columns": ((20_001, 32), 0)}.get(
        walk, ((60_001, 5), 0)
    )
    problem = miopy.Softmax(input=dense(shape, "float16"), dim=dim)
    *_, last = launches(problem, handle, f"softmax.{walk}")
    chunks = last.arguments[2][4]
    assert last.kernel.defines["PHASE"] == "apply" and 1 < last.grid[1] < chunks


def test_a_large_sparse_gradient_is_cleared_and_then_scattered_into():
    def first(shape):
        problem = miopy.NLLLoss.training_case(dense(shape, "bfloat16")).backward()
        return miopy.solvers.registry.candidates(problem, H100)[0].name

    shapes = (16, 2000, 1024), (16, 21, 512, 512), (16, 2000)
    assert list(map(first, shapes)) == ["nll.scatter", "nll.columns", "nll.rows"]


@pytest.mark.parametrize("backward", [False, True])
def test_a_batch_norm_of_few_samples_is_one_launch(backward, handle):
    def problem(channels):
        forward = miopy.BatchNorm.training_case(dense((24, channels), "bfloat16"))
        return forward.backward() if backward else forward

    assert miopy.solvers.registry.candidates(problem(2**19), H100)[0].name == "rowwise.columns"
    assert len(launches(problem(600), handle, "rowwise.columns")) == 1
