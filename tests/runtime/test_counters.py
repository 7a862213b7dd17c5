"""A plugin's kernel that stops with some tickets taken harms no later call."""

import numpy as np
import pytest
from execution.toys import toy

import miopy
from miopy.solvers import SOLVERS
from runtime.kernels import written

ONES, ZEROS = np.ones(70_000, np.float32), np.zeros(70_000, np.float32)
ARRAYS = {"input": ONES, "target": ZEROS}
BODY = """
    float sum[] = {1};
    if (blockIdx.x == 2 && fault == 1) return;
    if (blockIdx.x == 2 && fault == 2 && threadIdx.x) __syncthreads();
    if (miopy::grid_sum<64>(sum, partials, counter)) *output = sum[0];
"""


@pytest.fixture
def summing(tmp_path):
    def plan(self, problem, device, config):
        parameters = "float* output, float* partials, unsigned* counter, long long fault"
        source = written(tmp_path, parameters, BODY, '#include "miopy/reduce.hip"')
        buffers = ["output", miopy.Scratch.WORKSPACE, miopy.Scratch.COUNTER]
        launch = miopy.Launch(miopy.Kernel(source, "kernel"), 4, 64, buffers, [self.fault])
        return miopy.Plan([launch], 16)

    def run(fault, arrays=ARRAYS):
        solver.fault = fault
        (solution,) = miopy.solutions(miopy.MSELoss(**ARRAYS), solver="summing")
        return solution.execute(**arrays)["output"]

    solver = toy("summing", plan=plan)
    yield run
    del SOLVERS["summing"]


def built_in(arrays=ARRAYS):
    return miopy.execute(miopy.L1Loss(**ARRAYS, reduction="sum"), **arrays)["output"]


@pytest.mark.parametrize(("fault", "message"), [(1, "counter to be left at zero"), (2, "reached")])
def test_on_the_emulator_it_is_an_error_and_all_goes_on(summing, fault, message):
    with pytest.raises(miopy.BackendError, match=message):
        summing(fault)
    assert (built_in(), summing(0)) == (70_000, 256)


@pytest.mark.gpu
def test_on_a_gpu_the_built_in_kernels_keep_their_own_counter(summing):
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        arrays = {name: torch.from_numpy(array).cuda() for name, array in ARRAYS.items()}
        summing(1, arrays)
        assert [built_in(arrays).item() for _ in range(2)] == [70_000] * 2
