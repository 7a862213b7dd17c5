"""What a handle takes as its backend, device and stream."""

from types import SimpleNamespace

import pytest

import miopy

ADDRESS = 0x5000


def torch_stream(device):
    return SimpleNamespace(__cuda_stream__=lambda: (0, ADDRESS), device_index=device)


def cupy_stream(device):
    return SimpleNamespace(ptr=ADDRESS, device_id=device)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["opencl"], "backend: expected one of hip, cuda, cpu, got 'opencl'"),
        (["cpu", 2], "device: expected 0 to 1 on cpu, got 2"),
        (["cpu", -1], "device: expected 0 to 1"),
        (["cpu", "0"], "device: expected an index"),
        (["cpu", 0, "fast"], "stream: expected an address"),
        (["cpu", 0, torch_stream(1)], "stream: .* handle's device 0, got one of device 1"),
        (["cpu", 1, cupy_stream(0)], "stream: .* handle's device 1, got one of device 0"),
    ],
)
def test_a_bad_handle_is_refused(arguments, message):
    with pytest.raises(miopy.BackendError, match=message):
        miopy.Handle(*arguments)


@pytest.mark.parametrize("stream", [ADDRESS, torch_stream(1), cupy_stream(1), cupy_stream(-1)])
def test_a_stream_of_the_handles_device_or_of_an_unknown_one_is_taken(stream):
    assert miopy.Handle("cpu", 1, stream).stream == ADDRESS
