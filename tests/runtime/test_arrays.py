"""Arrays of each library go in as they are, and results come back in the caller's type."""

import weakref

import ml_dtypes
import numpy as np
import pytest
from execution.toys import INPUT, PROBLEM, TARGET

import miopy

SQUARES = (INPUT - TARGET) ** 2


def squares(input, target, **outputs):
    problem = miopy.MSELoss(input=input, target=target, reduction="none", **outputs)
    return miopy.execute(problem, input=input, target=target, **outputs)["output"]


class Foreign:
    """An array of a library that miopy knows only through DLPack."""

    def __init__(self, held):
        self.held = held

    def __dlpack__(self, **options):
        return self.held.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.held.__dlpack_device__()

    @classmethod
    def __array_namespace__(cls):
        return cls

    @classmethod
    def from_dlpack(cls, exported):
        return cls(exported)


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self.held.__dlpack__(stream=stream)


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_numpy_scalars_are_operands(dtype):
    result = squares(dtype(3), dtype(0.5))
    assert (type(result), result.shape, result.dtype, result) == (np.ndarray, (), dtype, 6.25)


def test_negative_strides_are_read_and_written_in_place():
    backing = np.full(97, -1, np.float32)
    output = backing[-2::-2]
    assert squares(INPUT[::-1], TARGET[::-1], output=output) is output
    np.testing.assert_allclose(backing[1::2], SQUARES, rtol=1e-6)
    assert (backing[::2] == -1).all()


def test_subclasses_and_read_only_inputs_are_plain_arrays(tmp_path):
    np.save(tmp_path / "input.npy", INPUT)
    mapped = np.load(tmp_path / "input.npy", mmap_mode="r")
    result = squares(mapped, TARGET.view(np.recarray))
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, SQUARES, rtol=1e-6)


def test_one_solution_serves_each_library_in_turn(torch):
    solution = miopy.solutions(PROBLEM)[0]
    for wrap in (torch.from_numpy, np.array, Foreign, Legacy) * 2:
        result = solution.execute(input=wrap(INPUT), target=wrap(TARGET), output=None)["output"]
        assert type(result) is type(wrap(INPUT))
        np.testing.assert_allclose(np.from_dlpack(result), SQUARES, rtol=1e-6)


def test_of_mixed_libraries_the_first_input_gives_the_type(torch):
    result = squares(torch.nn.Parameter(torch.from_numpy(INPUT), requires_grad=False), TARGET)
    assert (type(result), result.requires_grad) == (torch.Tensor, False)
    np.testing.assert_allclose(result, SQUARES, rtol=1e-6)


def test_bfloat16_passes_through_dlpack(torch):
    x, y = (Foreign(torch.tensor(value, dtype=torch.bfloat16)) for value in (3, 0.5))
    result = torch.from_dlpack(squares(x, y))
    assert (result.dtype, result.item()) == (torch.bfloat16, 6.25)


def test_results_take_the_inputs_dim_order(torch):
    x, y = (torch.from_numpy(array).view(6, 8).T for array in (INPUT, TARGET))
    result = squares(x, y)
    assert result.stride() == (1, 8)
    np.testing.assert_allclose(result, SQUARES.reshape(6, 8).T, rtol=1e-6)


def test_a_repeated_call_checks_torch_tensors_as_the_first_does(torch):
    solution = miopy.solutions(PROBLEM)[0]
    x, y, output = torch.from_numpy(INPUT), torch.from_numpy(TARGET), torch.empty(48)
    freed = torch.empty(48)
    freed.untyped_storage().resize_(0)
    others = [x[:47], x.half(), x[None], torch.empty(96)[::2], x._neg_view(), x.to("meta"), freed]
    for other in (*others, x.to_sparse(), torch._efficientzerotensor(48), 1.0):
        solution.execute(input=x, target=y, output=output)
        with pytest.raises(miopy.OperandError, match=r"^input: expected"):
            solution.execute(input=other, target=y, output=output)
    with pytest.raises(miopy.OperandError, match=r"^weight: no such operand"):
        solution.execute(input=x, weight=y, output=output)
    solution.execute(output=output.zero_(), target=y, input=x)
    np.testing.assert_allclose(output, SQUARES, rtol=1e-6)


@pytest.mark.gpu
def test_a_repeated_call_tells_host_tensors_from_device_tensors(torch):
    solution = miopy.solutions(PROBLEM)[0]
    x, y = torch.from_numpy(INPUT), torch.from_numpy(TARGET)
    for device in ("cuda", "cuda", "cpu", "cuda"):
        result = solution.execute(input=x.to(device), target=y.to(device))["output"]
        assert result.device.type == device
        np.testing.assert_allclose(result.cpu(), SQUARES, rtol=1e-6)
    with pytest.raises(
        miopy.OperandError, match=r"target: expected an array on .* got one on the host"
    ):
        solution.execute(input=x.cuda(), target=y)


@pytest.mark.gpu
def test_device_arrays_pass_through_dlpack(torch):
    x, y = (Foreign(torch.from_numpy(array).cuda()) for array in (INPUT, TARGET))
    result = torch.from_dlpack(squares(x, y))
    assert result.is_cuda
    np.testing.assert_allclose(result.cpu(), SQUARES, rtol=1e-6)


def test_no_array_is_kept_alive(torch):
    for wrap in (np.array, torch.tensor, Foreign):
        x, y = wrap(INPUT), wrap(TARGET)
        references = [weakref.ref(each) for each in (x, y, squares(x, y))]
        del x, y
        assert not any(reference() for reference in references)


def test_an_unaligned_call_follows_an_aligned_one():
    backing = np.arange(1025, dtype=np.float32)
    zeros = np.zeros(1024, np.float32)
    problem = miopy.MSELoss(input=zeros, target=zeros, reduction="none")
    (solution,) = miopy.solutions(problem, solver="pointwise.vector")
    for x in (backing[:-1], backing[1:], backing[:-1]):
        assert (solution.execute(input=x, target=zeros)["output"] == x * x).all()


class TestWorkspace:
    ones, zeros = np.ones(20_000, np.float32), np.zeros(20_000, np.float32)

    @pytest.fixture
    def solution(self):
        return miopy.solutions(miopy.MSELoss(input=self.ones, target=self.zeros, reduction="sum"))[
            0
        ]

    def test_is_used_and_not_overrun(self, solution):
        size = solution.workspace_bytes
        backing = np.full(size + 64, 0xFF, np.uint8)
        result = solution.execute(input=self.ones, target=self.zeros, workspace=backing[:size])
        assert result == {"output": 20_000}
        assert (backing[:size] != 0xFF).any()
        assert (backing[size:] == 0xFF).all()

    @pytest.mark.parametrize(
        ("make", "message"),
        [
            (lambda size: np.empty(size - 1, np.uint8), "contiguous bytes"),
            (lambda size: np.empty(2 * size, np.uint8)[::2], "contiguous bytes"),
            (lambda size: np.empty(size, np.uint8)[::-1], "contiguous bytes"),
            (lambda size: np.empty(size + 4, np.uint8)[4:], "16-byte aligned"),
            (lambda size: np.frombuffer(bytes(size), np.uint8), "writable"),
            (lambda size: TestWorkspace.ones, "an overlap with input"),
        ],
    )
    def test_must_fit(self, solution, make, message):
        workspace = make(solution.workspace_bytes)
        with pytest.raises(miopy.OperandError, match=f"workspace: expected .*{message}"):
            solution.execute(input=self.ones, target=self.zeros, workspace=workspace)
