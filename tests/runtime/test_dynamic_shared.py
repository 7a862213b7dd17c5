"""A launch may ask for as much shared memory as the device has."""

import pytest

import miopy

from .dynamic_shared import assert_takes_all_there_is


@pytest.mark.parametrize("on", [("cpu", 0), ("cpu", 1), pytest.param((), marks=pytest.mark.gpu)])
def test_a_launch_takes_all_there_is_and_no_more(on):
    handle = miopy.Handle(*on)
    assert handle.properties.max_shared_bytes > handle.properties.shared_bytes
    assert_takes_all_there_is(handle)
