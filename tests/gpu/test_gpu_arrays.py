"""Each array library on a GPU, and `find` there."""

import functools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import miopy
from miopy import dtypes
from miopy.tuning import samples

pytestmark = pytest.mark.gpu

VALUES = np.random.default_rng(0).standard_normal((6, 40, 24)).astype(np.float32)


def softmax(x, **more):
    return miopy.execute(miopy.Softmax(input=x, dim=1), input=x, **more)["output"]


def verify(result, x):
    """Both are NumPy arrays."""
    answers = samples.expected(miopy.Softmax(input=x, dim=1), {"input": x})
    samples.verify({"output": result}, answers)


def to_numpy(tensor):
    return tensor.float().cpu().numpy().astype(dtypes.to_numpy(dtypes.name_of(tensor.dtype)))


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


class Foreign:
    """An array of a library that miopy knows only through DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda array: Foreign(torch.from_dlpack(array)))


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_torch(dtype):
    x = torch.from_numpy(VALUES).to("cuda", getattr(torch, dtype)).permute(2, 1, 0)
    y = softmax(x)
    assert (y.device, y.dtype, y.stride()) == (x.device, x.dtype, x.stride())
    verify(to_numpy(y), to_numpy(x))


def test_a_torch_view_is_used_in_place():
    whole = torch.from_numpy(VALUES).cuda()
    view = whole[:, :, 1:]
    problem = miopy.Softmax(input=view, dim=1, output=view)
    assert miopy.execute(problem, input=view, output=view)["output"] is view
    verify(to_numpy(view), VALUES[:, :, 1:])
    np.testing.assert_array_equal(to_numpy(whole[:, :, 0]), VALUES[:, :, 0])


def test_cupy_with_negative_strides(cupy):
    y = softmax(cupy.asarray(VALUES)[::-1, :, ::-2])
    assert isinstance(y, cupy.ndarray)
    verify(y.get(), VALUES[::-1, :, ::-2])


def test_cupys_current_stream(cupy):
    side, x = cupy.cuda.Stream(non_blocking=True), cupy.zeros(VALUES.shape, "float32")
    values, y = cupy.asarray(VALUES), softmax(x)
    softmax(x, output=y)
    cupy.cuda.Device().synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
        torch.cuda._sleep(500_000_000)
    x.data.copy_from_device_async(values.data, x.nbytes, side)
    with side:
        softmax(x, output=y)
    assert not side.done
    side.synchronize()
    verify(y.get(), VALUES)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dlpack(dtype):
    x = torch.from_numpy(VALUES).to("cuda", getattr(torch, dtype))
    y = softmax(Foreign(x))
    assert (type(y), y.tensor.device) == (Foreign, x.device)
    verify(to_numpy(y.tensor), to_numpy(x))


def test_a_dlpack_output_is_there_for_the_librarys_own_stream():
    x, y = torch.from_numpy(VALUES).cuda(), torch.zeros(VALUES.shape, device="cuda")
    side = torch.cuda.Stream()
    softmax(Foreign(x), output=Foreign(y.clone()))
    torch.cuda._sleep(500_000_000)
    with torch.cuda.stream(side):
        softmax(Foreign(x), output=Foreign(y))
        verify(to_numpy(y), VALUES)


def test_two_libraries_on_streams_of_their_own_are_ordered(cupy):
    values, y = torch.from_numpy(VALUES).cuda(), cupy.zeros(VALUES.shape, "float32")
    zeros, target = torch.zeros_like(values), cupy.zeros_like(y)
    problem = miopy.L1Loss(input=zeros, target=target, reduction="none")
    miopy.execute(problem, input=zeros, target=target, output=y)
    side = cupy.cuda.Stream(non_blocking=True)
    torch.cuda._sleep(1_000_000_000)
    with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
        torch.cuda._sleep(1_500_000_000)
    target.data.copy_from_device_async(cupy.asarray(values).data, y.nbytes, side)
    with side:
        miopy.execute(problem, input=zeros, target=target, output=y)
        np.testing.assert_array_equal(y.get(), abs(VALUES))


@pytest.mark.parametrize("copy", [False, True])
def test_a_bare_result_is_copied_when_asked(copy):
    bare = type("Bare", (Foreign,), {"__array_namespace__": lambda _: None})
    result = softmax(bare(torch.from_numpy(VALUES).cuda()))
    verify(np.from_dlpack(result, device="cpu"), VALUES)
    taken = torch.from_dlpack(result.__dlpack__(stream=1, max_version=(1, 0), copy=copy))
    verify(to_numpy(taken), VALUES)
    assert (taken.data_ptr() != torch.from_dlpack(result).data_ptr()) == copy


def test_a_thread_with_no_current_device_is_left_with_none(gpu):
    driver = pytest.importorskip("cuda.bindings.driver")
    if gpu.backend != "cuda":
        pytest.skip("HIP always has a current device")

    def work():
        return softmax(VALUES, handle=gpu), int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as pool:
        result, context = pool.submit(work).result()
    verify(result, VALUES)
    assert context == 0


def test_host_arrays_are_copied_over_and_back(gpu):
    x, whole = VALUES[:, ::-1], np.full((6, 40, 48), 7, np.float32)
    problem = miopy.Softmax(input=x, dim=1, output=whole[..., ::2])
    miopy.execute(problem, handle=gpu, input=x, output=whole[..., ::2])
    verify(whole[..., ::2], x)
    assert (whole[..., 1::2] == 7).all()

    y = softmax(torch.from_numpy(VALUES), handle=gpu)
    assert y.is_cpu
    verify(y.numpy(), VALUES)


def test_host_and_device_arrays_do_not_mix():
    with pytest.raises(miopy.OperandError, match=r"output: .* the host"):
        softmax(torch.from_numpy(VALUES).cuda(), output=np.empty_like(VALUES))


@pytest.mark.filterwarnings("error::miopy.MiopyWarning")
def test_find_ranks_solutions_and_execute_takes_the_best(gpu):
    problem = miopy.Softmax(input=VALUES, dim=1)
    found = miopy.find(problem, handle=gpu)
    times = [solution.time_us for solution in found]
    assert len(times) > 1
    assert times == sorted(times)
    assert times[0] > 0
    assert miopy.solutions(problem, handle=gpu)[0].solver == found[0].solver
    for solution in found:
        verify(to_numpy(solution.execute(input=torch.from_numpy(VALUES).cuda())["output"]), VALUES)


def weight_gradient(make):
    problem = miopy.RMSNorm.training_case(miopy.TensorDescriptor(shape=(512, 4096))).backward()
    arrays = {name: make(tensor.shape) for name, tensor in problem.operands.items()}
    return functools.partial(miopy.execute, problem, **arrays), miopy.solutions(problem)[
        0
    ].workspace_bytes


@pytest.mark.parametrize("names_stream", [False, True])
def test_pytorch_counts_and_frees_the_workspace(names_stream):
    handle = miopy.Handle(stream=torch.cuda.current_stream() if names_stream else None)
    run, needed = weight_gradient(lambda shape: torch.ones(shape, device="cuda"))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert run(handle=handle)["grad_weight"].sub(512).abs().max().item() < 0.01
    assert torch.cuda.max_memory_allocated() >= before + needed > before + (1 << 20)
    assert torch.cuda.memory_allocated() == before


def test_so_does_cupy():
    cupy = pytest.importorskip("cupy")
    run, needed = weight_gradient(lambda shape: cupy.ones(shape, "float32"))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        gradient = run()["grad_weight"]
    assert abs(gradient.get() - 512).max() < 0.01
    assert pool.total_bytes() >= needed and pool.used_bytes() == 0


def test_a_handle_takes_pytorchs_generic_stream():
    with (stream := torch.Stream("cuda")):
        assert miopy.Handle(stream=stream).stream == torch.cuda.current_stream().cuda_stream != 0
