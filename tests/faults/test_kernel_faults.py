"""On the emulator, a kernel that goes wrong is an error that names it, and the process goes on."""

import os
import signal
import subprocess
import time

import numpy as np
import pytest
from execution.fixtures import python_command
from runtime.kernels import launch, written

import miopy

BEFORE = """
template <int N> __device__ float staged(long long i) {
  __shared__ float inner[N];
  inner[i] = 1;
  __syncthreads();
  return inner[0];
}
__device__ __noinline__ int deep(volatile int* n) {
  volatile int copy = *n + 1;
  return deep(&copy) + 1;
}
"""
BODY = """
    __shared__ float page[1024], few[3];
    extern __shared__ float dynamic[];
    page[0] = few[0] = 0;
    const bool is_last = blockIdx.x == 1 && threadIdx.x == 5;
    if (which == 1 && is_last) page[i] = 1;
    if (which == 2 && is_last) few[i] = 1;
    if (which == 3 && is_last) dynamic[i] = 1;
    if (which == 4) *x = staged<7>(is_last ? i : 0);
    if (which == 5 && is_last) *x = page[i];
    if (which == 6 && is_last) x[i] = 1;
    if (which == 7 && is_last) *reinterpret_cast<float*>(i) = 1;
    if (which == 8 && is_last) *x = int(*x + 7) / int(i);
    if (which == 9 && is_last) { volatile int n = 0; *x = deep(&n); }
    if (which == 10 && is_last) *x = reinterpret_cast<const float4*>(x + i)->y;
    if (which == 11 && threadIdx.x < 5) *x = __shfl_xor(*x, 1);
    if (which == 12) *x = threadIdx.x % 2 ? __shfl_xor(1, 1) :
        __shfl_xor(2, 1);
    if (which == 13) *x = __shfl_xor(*x, 1, 3);
    __syncthreads();
    x[1] = page[0] + few[0] + 42;"""
HERE = "block 1, thread 5"
FAULTS = [
    (1, 1024, f"{HERE}: an access at byte 4096 of the shared memory `page`, which has 4096"),
    (1, -1, f"{HERE}: an access at byte -4 of the shared memory `page`"),
    (1, 50_000, f"{HERE}: an access at byte 200000 of the shared memory `page`"),
    (1, 1 << 24, f"{HERE}: an access .* shared memory"),
    (1, 2**32 - 1, f"{HERE}: .*access"),
    (2, 3, "block 1: an access at byte 12 of the shared memory `few`, which has 12"),
    (2, -1, f"{HERE}: an access at byte -4 of the shared memory `few`"),
    (3, -1, f"{HERE}: an access at byte -4 of the launch's dynamic shared memory"),
    (4, -1, f"{HERE}: an access at byte -4 of the shared memory `inner`"),
    (3, 10, "block 1: an access at byte 40 of the launch's dynamic shared memory, which has 40"),
    (3, 5000, f"{HERE}: an access at byte 20000 of the launch's dynamic shared memory"),
    (4, 7, "block 1: an access at byte 28 of the shared memory `inner`, which has 28"),
    (5, 1024, f"{HERE}: an access at byte 4096 of the shared memory `page`"),
    (6, 1 << 55, f"{HERE}: .*(wild pointer|stray access)"),
    (7, 0, f"{HERE}: an access through a null pointer"),
    (8, 0, f"{HERE}: an integer division by zero"),
    (9, 0, f"{HERE}: its local variables or its recursion take over 128 KiB"),
    (10, 1, f"{HERE}: a misaligned access"),
    (11, 0, "block 0, thread 0: only some lanes of a wave reached a shuffle"),
    (12, 0, "block 0, thread 0: only some lanes of a wave reached a shuffle"),
    (13, 0, "block 0, thread 0: a shuffle's width is no power of two"),
]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    parameters = "float* x, long long which, long long i"
    return written(tmp_path_factory.mktemp("faulty"), parameters, BODY, BEFORE)


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize(("which", "index", "message"), FAULTS)
def test_a_fault_says_where_and_what(faulty, which, index, message, device):
    def run(*arguments):
        launch(
            faulty,
            x := np.zeros(8, "f"),
            grid=2,
            arguments=arguments,
            shared_bytes=40,
            device=device,
        )
        return x

    with pytest.raises(miopy.BackendError, match=f"^kernel, {message}"):
        run(which, index)
    assert run(0, 0)[1] == 42


def test_dynamic_shared_memory_is_each_launchs_own(faulty):
    x = np.zeros(8, "f")
    for size in (8000, 8, 0, 8000):
        if size > 4000:
            launch(faulty, x, grid=2, arguments=[3, 1500], shared_bytes=size)
            continue
        with pytest.raises(miopy.BackendError, match=f"dynamic shared memory, which has {size}$"):
            launch(faulty, x, grid=2, arguments=[3, 1500], shared_bytes=size)


def test_a_fault_in_a_block_of_two_dims_gives_both(tmp_path):
    source = written(tmp_path, "", "assert(threadIdx.y != 2 || threadIdx.x != 1 || !blockIdx.y);")
    with pytest.raises(miopy.BackendError, match=r"block \(0, 1, 0\), thread \(1, 2, 0\): "):
        launch(source, grid=(1, 2), block=(4, 4))


@pytest.mark.parametrize(
    "loop",
    ["while (*x == 0);", "for (;;) __syncthreads();", 'for (;;) printf("");', "/* a vast grid */"],
)
def test_ctrl_c_stops_an_endless_kernel(loop, tmp_path):
    body = (
        f'if (*x) return; if (!threadIdx.x && !blockIdx.x && !blockIdx.y) printf("in\\n"); {loop}'
    )
    code = f"""
        import numpy as np, pathlib, signal, traceback
        from runtime.kernels import launch
        signal.signal(signal.SIGINT, signal.default_int_handler)
        source = pathlib.Path({str(written(tmp_path, "volatile int* x", body))!r})
        try:
            launch(source, np.zeros(1, "i"), grid=(2**20, 2**15))
        except KeyboardInterrupt:
            traceback.print_exc()
        launch(source, np.ones(1, "i"))
        print("goes on")
    """
    with subprocess.Popen(**python_command(code)) as child:
        try:
            assert child.stdout.readline() == "in\n"
            time.sleep(0.1)
            os.kill(child.pid, signal.SIGINT)
            out, err = child.communicate(timeout=30)
        finally:
            child.kill()
    assert (out, child.returncode) == ("goes on\n", 0)
    assert "KeyboardInterrupt\nThe emulator was running kernel, block" in err


def test_a_signal_that_python_handles_stops_nothing(tmp_path):
    source = written(tmp_path, "volatile int* x", "x[1] = 1; while (!*x); x[2] = 7;")
    x = np.zeros(3, np.int32)
    former = signal.signal(signal.SIGALRM, lambda *_: x.put(0, x[1]))
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        launch(source, x, block=1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)
    assert x[2] == 7
