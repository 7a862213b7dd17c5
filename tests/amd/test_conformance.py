"""Every solver's machine code on both archs, through real hip-python and hiprtc.

CI runs `pytest -m amd_smoke`. `pytest -m amd_full` runs the Full tier.
"""

import pytest

import miopy
from miopy import testing

from .stand_in import ARCHS

CASES = testing.cases(full=True)


def _runs():
    for index, case in enumerate(CASES):
        marks = pytest.mark.amd_full if case.tier == "Full" else pytest.mark.amd_smoke
        for device, arch in enumerate(ARCHS):
            yield pytest.param(index, device, id=case.name(arch), marks=marks)


@pytest.mark.parametrize(("index", "device"), list(_runs()))
def test_conformance(hip, index, device):
    handle = miopy.Handle("hip", device)
    CASES[index].check(handle)
    handle.synchronize()
    assert {on for _, on, _ in hip.launches} <= {device}
    assert hip.thread.device == 0
