"""What the emulator and NVRTC are held to is what HIP's own header gives, as AMD machine code."""

import tempfile
from pathlib import Path

import pytest
from runtime import plain_hip

import miopy

from .launching import on_both_archs


@on_both_archs
@pytest.mark.parametrize("check", plain_hip.CHECKS)
def test_threads_together(hip, check, device):
    with tempfile.TemporaryDirectory() as folder:
        check(miopy.Handle("hip", device), Path(folder))


@on_both_archs
@pytest.mark.parametrize("group", plain_hip.EXPRESSIONS)
def test_expressions(hip, group, device):
    with tempfile.TemporaryDirectory() as folder:
        plain_hip.check_expressions(miopy.Handle("hip", device), Path(folder), group)
