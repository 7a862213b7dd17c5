"""DLPack on a device whose work waits on its stream until something synchronises."""

import ctypes

import numpy as np
import pytest

import miopy
import miopy.functional

from .launching import DLPACK_ROCM, begin_capture, call, new_stream, on_device

X = np.arange(12, dtype=np.float32).reshape(3, 4)
SQUARES = miopy.MSELoss(input=X, target=X, reduction="none")


class Producer:
    """Keeps the streams that it is told. A copy that it exports is wiped when it is let go."""

    def __init__(self, hip, values, copies=False):
        self.hip, self.values, self.copies, self.streams = hip, values, copies, []
        self.array, self.seen = on_device(hip, values)

    def __dlpack_device__(self):
        return DLPACK_ROCM, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        if not self.copies:
            return self.array.__dlpack__()
        wiped = type("Wiped", (np.ndarray,), {"__del__": lambda self: self.fill(0)})
        window = on_device(self.hip, self.values)[1].view(wiped)
        return type(self.array)(window, (DLPACK_ROCM, 0)).__dlpack__()


def test_a_given_output_is_finished_unless_the_handle_names_a_stream(hip):
    x, zeros, y = (Producer(hip, values) for values in (X, 0 * X, 0 * X))
    miopy.execute(SQUARES, input=x, target=zeros, output=y)
    assert (y.seen == X * X).all()

    y.seen[...] = 0
    with new_stream() as stream:
        miopy.execute(SQUARES, handle=miopy.Handle(stream=stream), input=x, target=zeros, output=y)
        assert not y.seen.any(), "the call waited for the device"
        assert {each.streams[-1] for each in (x, zeros, y)} == {stream}
    assert (y.seen == X * X).all()


def test_an_exported_copy_lives_until_the_work_on_a_named_stream_is_done(hip):
    x, zeros, y = Producer(hip, X, copies=True), Producer(hip, 0 * X), Producer(hip, 0 * X)
    with new_stream() as stream:
        miopy.execute(SQUARES, handle=miopy.Handle(stream=stream), input=x, target=zeros, output=y)
    assert (y.seen == X * X).all()


def test_an_exported_copy_is_refused_in_a_capture(hip):
    x, zeros, y = Producer(hip, X, copies=True), Producer(hip, 0 * X), Producer(hip, 0 * X)
    with new_stream() as stream:
        handle = miopy.Handle(stream=stream)
        begin_capture(stream)
        with pytest.raises(miopy.OperandError, match=r"^input: .* capture.* exports a copy"):
            miopy.execute(SQUARES, handle=handle, input=x, target=zeros, output=y)
        call("hipGraphDestroy", call("hipStreamEndCapture", stream))


def test_a_result_is_copied_on_its_device_or_to_the_host_when_asked(hip):
    result = miopy.functional.mse_loss(Producer(hip, X), Producer(hip, 0 * X), reduction="none")
    assert result.__dlpack_device__() == (DLPACK_ROCM, 0)

    def address(capsule):
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        return ctypes.c_size_t.from_address(tensor).value

    same, also, copy = (result.__dlpack__(copy=each) for each in (None, False, True))
    assert address(same) == address(also) != address(copy)
    assert (hip.memory.view(address(copy), X.nbytes).view("f") == (X * X).ravel()).all()

    assert (np.from_dlpack(result, device="cpu") == X * X).all()
    with pytest.raises(BufferError, match="copy is False"):
        np.from_dlpack(result, device="cpu", copy=False)
    with pytest.raises(BufferError, match="expected the DLPack device"):
        result.__dlpack__(dl_device=(DLPACK_ROCM, 1))
