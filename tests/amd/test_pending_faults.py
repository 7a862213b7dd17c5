"""A class index out of range, met by a call that nobody waits for."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import miopy

from .launching import on_device

X = np.zeros((2, 7), np.float32)
MESSAGE = "class index 5000 is out of range for 7 classes"


def queue_a_bad_call(hip, device=0):
    (x, _), (target, _) = on_device(hip, X, device), on_device(hip, [3, 5000], device)
    loss, seen = on_device(hip, np.float32(0), device)
    handle = miopy.Handle("hip", device, stream=0)
    miopy.execute(
        miopy.NLLLoss(input=x, target=target), handle=handle, input=x, target=target, output=loss
    )
    return seen


def on_device_arrays(hip):
    (x, _), (y, _) = on_device(hip, X), on_device(hip, X)
    miopy.execute(miopy.Softmax(input=X, dim=1), handle=miopy.Handle(stream=0), input=x, output=y)


LATER_CALLS = {
    "device arrays": on_device_arrays,
    "host arrays": lambda hip: miopy.execute(miopy.Softmax(input=X, dim=1), input=X),
    "find": lambda hip: miopy.find(miopy.Softmax(input=X, dim=1)),
}


@pytest.mark.parametrize("later", LATER_CALLS)
def test_the_next_call_on_the_device_raises_it_once_with_no_wait(hip, later):
    seen = queue_a_bad_call(hip)
    on_device_arrays(hip)  # the kernel has not run yet
    miopy.Handle()._context.synchronize()
    miopy.execute(miopy.Softmax(input=X, dim=1), handle=miopy.Handle("hip", 1), input=X)
    before = hip.calls.copy()
    with pytest.raises(miopy.TargetOutOfRange, match=MESSAGE) as raised:
        LATER_CALLS[later](hip)
    assert (raised.value.index, raised.value.classes) == (5000, 7)
    assert not any("Synchronize" in name or "Launch" in name for name in hip.calls - before)
    assert np.isnan(seen)
    on_device_arrays(hip)
    miopy.synchronize()


def test_synchronize_raises_it(hip):
    queue_a_bad_call(hip)
    with pytest.raises(miopy.TargetOutOfRange, match=MESSAGE):
        miopy.synchronize()


@pytest.mark.parametrize("caught", [False, True])
def test_it_is_printed_at_exit_unless_a_call_raised_it(caught, tmp_path):
    code = f"""
import contextlib, miopy
from tests.amd import test_pending_faults, worker
test_pending_faults.queue_a_bad_call(worker._stand_in({str(tmp_path)!r}))
with contextlib.suppress(miopy.TargetOutOfRange):
    {"miopy.synchronize()" if caught else "pass"}
"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count(MESSAGE)) == (0, not caught), done.stderr
