"""Running a few lines of HIP over the stand-in."""

import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import miopy
from miopy.arrays import view
from miopy.arrays.dlpack import Exported
from miopy.runtime.context import CONTEXTS
from miopy.runtime.invoker import Invoker

from .stand_in import ARCHS

DLPACK_ROCM = 10
on_both_archs = pytest.mark.parametrize("device", [0, 1], ids=ARCHS)


def call(name, *arguments):
    """Call HIP as another library in the process would."""
    from rocm.bindings import hip

    status, *results = getattr(hip, name)(*arguments)
    assert not status, status
    return results[0] if results else None


@contextlib.contextmanager
def new_stream():
    stream = call("hipStreamCreateWithFlags", 1)
    yield int(stream)
    call("hipStreamDestroy", stream)


def begin_capture(stream):
    from rocm.bindings.hip import hipStreamCaptureMode

    call("hipStreamBeginCapture", stream, hipStreamCaptureMode.hipStreamCaptureModeGlobal)


def on_device(hip, values, device=0):
    """A DLPack array in the device's memory, and a window through which the test sees it."""
    values = np.asarray(values)
    memory = hip.memory.view(hip.memory.allocate(values.nbytes, device), values.nbytes)
    window = memory.view(values.dtype).reshape(values.shape)
    window[...] = values
    return Exported(window, (DLPACK_ROCM, device)), window


def nothing_loaded():
    """As in a new process."""
    return mock.patch.dict(CONTEXTS, clear=True)


def launched(hip, text, *arrays, device=0, grid=1, block=64, arguments=()):
    """What the arrays hold once the kernel named `kernel` has run on copies of them."""
    windows = {f"array{i}": on_device(hip, array, device)[1] for i, array in enumerate(arrays)}
    layouts = {name: view(window, name).layout for name, window in windows.items()}
    handle = miopy.Handle("hip", device)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.hip")).write_text(text)
        launch = miopy.Launch(miopy.Kernel(path, "kernel"), grid, block, [*windows], arguments)
        invoker = Invoker.of(handle._context, miopy.Plan([launch]), layouts)
        invoker([window.ctypes.data for window in windows.values()], 0)
    handle.synchronize()
    return list(windows.values())
