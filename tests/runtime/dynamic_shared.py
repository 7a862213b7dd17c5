"""An operator whose one block holds its whole input in dynamic shared memory."""

from pathlib import Path

import numpy as np
import pytest

import miopy
from miopy.solvers import SOLVERS


class Reverse(miopy.Operator):
    op = "reverse"

    input: miopy.TensorDescriptor

    def reference(self, arrays):
        return {"output": miopy.Answer(arrays["input"][::-1])}


class InSharedMemory(miopy.Solver):
    name = "reverse.shared"
    operators = (Reverse,)

    def plan(self, problem, device, config):
        kernel = miopy.Kernel(Path(__file__).with_name("reverse.hip"), "reverse")
        size = problem.input.size
        return miopy.Plan([miopy.Launch(kernel, 1, 256, ["input", "output"], [size], 4 * size)])


def assert_takes_all_there_is(handle):
    def run(size):
        x = np.arange(size, dtype=np.float32)
        result = miopy.execute(Reverse(input=x), handle=handle, input=x)["output"]
        np.testing.assert_array_equal(result, x[::-1])

    most = (handle.properties.max_shared_bytes - 1024) // 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SOLVERS, InSharedMemory.name, InSharedMemory())
        for size in (300, most, 301):
            run(size)
        with pytest.raises(miopy.BackendError, match=r"reverse: expected at most \d+ bytes of dyn"):
            run(most + 100)
        run(301)
