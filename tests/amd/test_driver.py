"""The hip backend's own work: devices, streams, graphs, memory and errors."""

import contextlib
import dataclasses
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from runtime.dynamic_shared import assert_takes_all_there_is

import miopy
from miopy.arrays import torch_private
from miopy.execution.choice import ranked
from miopy.runtime import backends, kernel_cache
from miopy.runtime.invoker import Invoker
from miopy.runtime.source import assemble

from .launching import begin_capture, call, new_stream, nothing_loaded, on_device
from .stand_in import ROCM_6_1_0, ROCM_6_1_2

X = np.random.default_rng(0).standard_normal((8, 4096), np.float32)
Y = X[::-1].copy()
SOFTMAX = miopy.Softmax(input=X, dim=1)
MSE = miopy.MSELoss(input=X, target=Y)


def softmax(x):
    return np.exp(x) / np.exp(x.astype(np.float64)).sum(1, keepdims=True)


def mse(x, y):
    return np.mean((x.astype(np.float64) - y) ** 2)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=2e-5)


def test_hip_is_the_default_and_describes_its_devices(hip):
    assert miopy.Handle().backend == "hip"
    assert [miopy.Handle("hip", device).properties for device in (0, 1)] == [
        miopy.Device("hip", "gfx942", 64, "Stand-in MI300X", 3, 64 << 10, 256 << 20, 64 << 10),
        miopy.Device("hip", "gfx1100", 32, "Stand-in RX 7900", 2, 64 << 10, 128 << 20, 64 << 10),
    ]
    with pytest.raises(miopy.BackendError, match="expected 0 to 1"):
        miopy.Handle("hip", 2)


def test_host_arrays_are_copied_over_and_back_and_leave_nothing(hip):
    miopy.Handle()
    before = hip.memory.used
    assert_close(miopy.execute(SOFTMAX, input=X)["output"], softmax(X))
    assert hip.launches
    assert hip.memory.used == before


@pytest.mark.parametrize(("current", "device"), [(0, 1), (1, 0), (1, 1)])
def test_a_call_goes_to_its_arrays_device_and_restores_the_current_one(hip, current, device):
    (x, _), (y, seen) = on_device(hip, X, device), on_device(hip, 0 * X, device)
    call("hipSetDevice", current)
    miopy.execute(SOFTMAX, input=x, output=y)
    assert {on for _, on, _ in hip.launches} == {device}
    assert_close(seen, softmax(X))
    assert call("hipGetDevice") == current
    miopy.synchronize()
    assert call("hipGetDevice") == current


def test_a_repeated_call_only_launches(hip):
    (x, _), (y, _) = on_device(hip, X), on_device(hip, X)
    handle = miopy.Handle(stream=0)
    miopy.execute(SOFTMAX, handle=handle, input=x, output=y)
    before = hip.calls.copy()
    miopy.execute(SOFTMAX, handle=handle, input=x, output=y)
    assert hip.calls - before == {"hipGetDevice": 1, "hipModuleLaunchKernel": 1}
    miopy.synchronize()


def test_threads_keep_their_own_current_device(hip):
    def work(device):
        for _ in range(3):
            results[device] = miopy.execute(SOFTMAX, input=X, handle=miopy.Handle("hip", device))

    results = {}
    threads = [threading.Thread(target=work, args=(device,)) for device in (0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for device in (0, 1):
        assert_close(results[device]["output"], softmax(X))


def test_a_call_goes_on_the_handles_stream(hip):
    (x, _), (y, _), (loss, seen) = (on_device(hip, a) for a in (X, Y, np.float32(0)))
    with new_stream() as stream:
        handle = miopy.Handle("hip", stream=stream)
        miopy.execute(MSE, handle=handle, input=x, target=y, output=loss)
        handle.synchronize()
        assert_close(seen, mse(X, Y))
    assert {on for _, _, on in hip.launches} == {stream}


@contextlib.contextmanager
def on_rocm(hip, version):
    hip.version = version
    driver = type(backends.driver("hip"))()
    with nothing_loaded(), mock.patch.object(backends, "driver", return_value=driver):
        yield


def test_a_first_call_inside_a_capture_replays(hip):
    problem = miopy.L1Loss(input=X, target=Y, reduction="sum")
    (x, values), (y, _), (loss, seen) = (on_device(hip, a) for a in (X, Y, np.float32(0)))
    with new_stream() as stream, on_rocm(hip, ROCM_6_1_2):
        before = hip.calls.copy()
        begin_capture(stream)
        handle = miopy.Handle("hip", stream=stream)
        miopy.execute(problem, handle=handle, input=x, target=y, output=loss)
        graph = call("hipStreamEndCapture", stream)
        assert {"hipHostMalloc", "hipMalloc", "hipModuleLoadData"} <= set(hip.calls - before)
        replay = call("hipGraphInstantiateWithFlags", graph, 0)
        for _ in range(2):
            values += 1
            call("hipGraphLaunch", replay, stream)
            handle.synchronize()
            assert_close(seen, np.abs(values.astype(np.float64) - Y).sum())
        call("hipGraphExecDestroy", replay)
        call("hipGraphDestroy", graph)


def test_a_graphs_scratch_memory_is_used_again_once_it_is_gone_and_not_before(hip):
    x, y = np.arange(70_000, dtype=np.float32), np.zeros(70_000, np.float32)
    problem = miopy.L1Loss(input=x, target=y)
    arrays = {"input": on_device(hip, x)[0], "target": on_device(hip, y)[0]}
    arrays["output"], seen = on_device(hip, np.float32(0))
    with new_stream() as stream:
        handle = miopy.Handle("hip", stream=stream)

        def capture():
            begin_capture(stream)
            miopy.execute(problem, handle=handle, **arrays)
            lease = handle._context.scratch.lease(stream)
            graph = call("hipStreamEndCapture", stream)
            replay = call("hipGraphInstantiateWithFlags", graph, 0)
            call("hipGraphDestroy", graph)
            return replay, {lease.counter, lease.workspace}

        (first, held), (second, others) = capture(), capture()
        assert not held & others
        call("hipGraphLaunch", first, stream)
        call("hipGraphExecDestroy", first)
        third, while_in_flight = capture()
        assert not held & while_in_flight
        handle.synchronize()
        assert_close(seen, x.mean())
        fourth, afterwards = capture()
        assert afterwards == held
        for replay in (second, third, fourth):
            call("hipGraphExecDestroy", replay)


def test_before_rocm_6_1_2_a_capture_takes_only_calls_that_are_set_up(hip):
    (x, _), (y, seen) = on_device(hip, X), on_device(hip, 0 * X)
    with new_stream() as stream, on_rocm(hip, ROCM_6_1_0):
        handle = miopy.Handle("hip", stream=stream)
        begin_capture(stream)
        with pytest.raises(miopy.BackendError, match=r"only safe from ROCm 6\.1\.2: upgrade"):
            miopy.execute(SOFTMAX, handle=handle, input=x, output=y)
        call("hipGraphDestroy", call("hipStreamEndCapture", stream))  # it is not spoilt

        miopy.execute(SOFTMAX, handle=handle, input=x, output=y)
        handle.synchronize()
        seen[...] = 0
        begin_capture(stream)
        miopy.execute(SOFTMAX, handle=handle, input=x, output=y)
        graph = call("hipStreamEndCapture", stream)
        call("hipGraphLaunch", replay := call("hipGraphInstantiateWithFlags", graph, 0), stream)
        handle.synchronize()
        call("hipGraphExecDestroy", replay)
        call("hipGraphDestroy", graph)
    assert_close(seen, softmax(X))


def small_caches():
    """So that `find` rotates over few copies."""
    context = miopy.Handle("hip", 1)._context
    return mock.patch.object(context, "device", dataclasses.replace(context.device, cache_bytes=0))


def test_find_times_by_events(hip):
    handle, problem = miopy.Handle("hip", 1), miopy.Softmax(input=X[:2], dim=1)
    with small_caches():
        (best,) = miopy.find(
            problem, handle=handle, solver=miopy.solutions(problem, handle=handle)[0].solver
        )
    assert best.time_us == pytest.approx(1e3 * hip.launch_ms * len(best._choice.plan.launches))
    assert_close(best.execute(input=X[:2])["output"], softmax(X[:2]))


def test_find_and_another_threads_copies_leave_each_other_alone(hip):
    from rocm.bindings.hip import hipMemcpyKind

    handle, problem = miopy.Handle("hip", 1), miopy.Softmax(input=X[:2], dim=1)
    (_, source), (_, destination) = on_device(hip, X), on_device(hip, 0 * X)
    copy = destination.ctypes.data, source.ctypes.data, X.nbytes, hipMemcpyKind.hipMemcpyDefault
    solver, launch = miopy.solutions(problem, handle=handle)[0].solver, Invoker.__call__

    def launch_then_copy(*arguments):
        launch(*arguments)
        other_thread.submit(call, "hipMemcpy", *copy).result()

    with (
        ThreadPoolExecutor(1) as other_thread,
        small_caches(),
        mock.patch.object(Invoker, "__call__", launch_then_copy),
    ):
        (best,) = miopy.find(problem, handle=handle, solver=solver)
    assert best.time_us == pytest.approx(1e3 * hip.launch_ms)
    assert (destination == X).all()


@pytest.mark.parametrize(
    "name",
    [
        *("hipEventCreateWithFlags", "hipLaunchHostFunc", "hipModuleLaunchKernel"),
        *("hipEventRecord", "hipEventElapsedTime"),
    ],
)
def test_a_failure_while_timing_leaks_nothing(hip, name):
    handle, problem = miopy.Handle("hip", 1), miopy.Softmax(input=X[:2], dim=1)
    solver, before = miopy.solutions(problem, handle=handle)[0].solver, hip.memory.used
    hip.fail(name, "Unknown")
    with (
        small_caches(),
        pytest.warns(miopy.MiopyWarning),
        pytest.raises(miopy.MiopyError, match=name),
    ):
        miopy.find(problem, handle=handle, solver=solver)
    assert hip.memory.used == before
    assert hip.thread.device == 0


@pytest.mark.parametrize("after", [0, 1])
def test_out_of_memory_is_a_clear_error_and_leaks_nothing(hip, after):
    handle = miopy.Handle("hip", 1)
    before = hip.memory.used
    hip.fail("hipMalloc", "OutOfMemory", after)
    with pytest.raises(miopy.OutOfMemoryError, match=f"out of memory.*{X.nbytes:,} bytes"):
        miopy.execute(SOFTMAX, handle=handle, input=X)
    assert hip.memory.used == before
    assert hip.thread.device == 0
    call("hipGetLastError")  # none is left for PyTorch to find
    assert_close(miopy.execute(SOFTMAX, handle=handle, input=X)["output"], softmax(X))


def test_find_out_of_memory_leaks_nothing(hip):
    miopy.Handle()
    before = hip.memory.used
    hip.memory.capacity = before + 3 * X.nbytes // 2
    with pytest.raises(miopy.OutOfMemoryError):
        miopy.find(SOFTMAX)
    assert hip.memory.used == before


@pytest.mark.parametrize(
    "name", ["hipMemcpyAsync", "hipModuleLaunchKernel", "hipStreamSynchronize"]
)
def test_a_failed_call_is_named_and_the_next_one_works(hip, name):
    handle = miopy.Handle("hip", 1)
    before = hip.memory.used
    hip.fail(name, "LaunchFailure")
    with pytest.raises(miopy.BackendError, match=f"{name} failed with hipErrorLaunchFailure"):
        miopy.execute(SOFTMAX, handle=handle, input=X)
    assert (hip.memory.used, hip.thread.device) == (before, 0)
    assert_close(miopy.execute(SOFTMAX, handle=handle, input=X)["output"], softmax(X))


def test_no_device_is_a_clear_error(hip):
    backends.driver("hip")
    hip.fail("hipInit", "NoDevice")
    with pytest.raises(miopy.BackendError, match=r"hipErrorNoDevice.*needs an AMD GPU"):
        sys.modules["miopy.runtime.hip"].HipDriver()


def softmax_invoker(**changes):
    handle = miopy.Handle()
    (launch,) = miopy.solutions(SOFTMAX, handle=handle)[0]._choice.plan.launches
    plan = miopy.Plan([dataclasses.replace(launch, **changes)])
    return Invoker.of(handle._context, plan, {n: t.layout for n, t in SOFTMAX.operands.items()})


def test_too_few_arguments_are_refused_since_hip_would_read_past_them(hip):
    with pytest.raises(miopy.BackendError, match=r"expected \d+ bytes of arguments"):
        softmax_invoker(arguments=()).prepare()


@pytest.mark.parametrize(
    ("changes", "device", "complaint"),
    [({"block": 1024}, 0, "exceeds the bounds"), ({}, 1, "outside the device's allocations")],
)
def test_the_stand_in_catches_a_bad_launch(hip, changes, device, complaint):
    pointers = [on_device(hip, X, device)[1].ctypes.data for _ in SOFTMAX.operands]
    with pytest.raises(miopy.BackendError):
        softmax_invoker(**changes)(pointers, 0)
        miopy.synchronize()
    assert complaint in hip.complaints.pop()


def test_a_system_cache_made_for_the_base_arch_serves_the_device(hip, tmp_path):
    target = backends.target("gfx942")
    for launch in next(ranked(SOFTMAX, target)).plan.launches:
        source = assemble(launch.kernel, target, True)
        kernel_cache.write(
            kernel_cache.path_of(source, target, tmp_path / "kernels"),
            kernel_cache.compiled(source, target),
        )
    os.environ.update(MIOPY_SYSTEM_CACHE=str(tmp_path), MIOPY_CACHE_DIR=str(tmp_path / "empty"))
    no_compiling = mock.patch.object(backends.compiler("hip"), "run", side_effect=AssertionError)
    with no_compiling, nothing_loaded():
        assert_close(miopy.execute(SOFTMAX, input=X)["output"], softmax(X))


@pytest.mark.full
def test_tensors_of_rocms_pytorch_get_the_hip_backend_and_their_current_stream(hip):
    import torch

    class OnGpu(torch.Tensor):
        is_cuda, is_cpu, device = True, False, torch.device("cuda", 1)

    x, y = (torch.from_numpy(on_device(hip, X, 1)[1]).as_subclass(OnGpu) for _ in range(2))
    call("hipSetDevice", 1)
    with (
        new_stream() as stream,
        mock.patch.object(torch.version, "hip", "6.3.42134"),
        mock.patch.dict(vars(torch_private), current_stream={1: stream}.get),
    ):
        call("hipSetDevice", 0)
        miopy.execute(SOFTMAX, input=x, output=y)
    assert {launch[1:] for launch in hip.launches} == {(1, stream)}
    assert_close(y.numpy(), softmax(X))


@pytest.mark.parametrize("device", [0, 1])
def test_a_launch_takes_all_the_shared_memory_and_no_more(hip, device):
    assert_takes_all_there_is(miopy.Handle("hip", device))
