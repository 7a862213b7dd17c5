"""What the emulator and NVRTC are held to is what HIP's own header gives, as AMD machine code."""

import tempfile
from pathlib import Path

import pytest
from runtime import plain_hip

import miopy

from .launching import on_both_archs

UNINTERPRETED = plain_hip.check_block_votes, plain_hip.check_atomics, "doubles"
"""The interpreter lacks some of their instructions, so for AMD they are only compiled."""


def interpreted(every):
    return [each for each in every if each not in UNINTERPRETED]


@on_both_archs
@pytest.mark.parametrize("check", interpreted(plain_hip.CHECKS))
def test_threads_together(hip, check, device):
    with tempfile.TemporaryDirectory() as folder:
        check(miopy.Handle("hip", device), Path(folder))


@on_both_archs
@pytest.mark.parametrize("group", interpreted(plain_hip.EXPRESSIONS))
def test_expressions(hip, group, device):
    with tempfile.TemporaryDirectory() as folder:
        plain_hip.check_expressions(miopy.Handle("hip", device), Path(folder), group)
