"""Running a few lines of HIP."""

import os

import pytest

import miopy
from miopy.arrays import view
from miopy.runtime import backends
from miopy.runtime.invoker import Invoker


def launch(source, *arrays, grid=1, block=64, arguments=(), shared_bytes=0, device=0, handle=None):
    """Run the kernel named `kernel` in the file `source`: on the emulator, unless on `handle`."""
    views = {f"array{i}": view(array, "array") for i, array in enumerate(arrays)}
    kernel = miopy.Kernel(source, "kernel")
    plan = miopy.Plan([miopy.Launch(kernel, grid, block, [*views], arguments, shared_bytes)])
    context = (handle or miopy.Handle("cpu", device))._context
    invoker = Invoker.of(context, plan, {name: each.layout for name, each in views.items()})
    if context.driver.shares_host_memory:
        return invoker([each.pointer for each in views.values()], 0)
    copies = [context.reserve(array.nbytes) for array in arrays]
    for (address, _), array in zip(copies, arrays, strict=True):
        context.copy(address, array.ctypes.data, array.nbytes)
    invoker([address for address, _ in copies], 0)
    for (address, _), array in zip(copies, arrays, strict=True):
        context.copy(array.ctypes.data, address, array.nbytes)


def written(folder, parameters, body, before=""):
    path = folder / "kernel.hip"
    path.write_text(f'{before}\nextern "C" __global__ void kernel({parameters}) {{ {body} }}\n')
    return path


def target(arch):
    """Skips if this machine lacks the arch's compiler."""
    try:
        return backends.target(arch)
    except miopy.BackendError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
