"""Tensor descriptors, and the arithmetic on layouts."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from miopy import TensorDescriptor
from miopy.layout import Layout, dense_strides


def test_the_defaults_are_contiguous_float32():
    tensor = TensorDescriptor(shape=(2, 3, 4))
    assert (tensor.dtype, tensor.strides, tensor.size) == ("float32", (12, 4, 1), 24)
    assert tensor == TensorDescriptor(shape=[2, 3, 4], strides=(12, 4, 1))
    assert tensor == TensorDescriptor(shape=np.array([2, 3, 4]), strides=None)


@pytest.mark.parametrize("dtype", ["bfloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_a_dtype_may_be_numpys(dtype):
    assert TensorDescriptor(shape=(), dtype=dtype).dtype == "bfloat16"


def test_an_array_describes_itself():
    array = np.zeros((4, 6), np.float16)[::-1, ::2].T
    described = TensorDescriptor(shape=(3, 4), dtype="float16", strides=(2, -6))
    assert TensorDescriptor.model_validate(array) == described


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": (-1,)}, "greater than or equal to 0"),
        ({"shape": (1.5,)}, "valid integer"),
        ({"shape": (1,) * 9}, "at most 8"),
        ({"shape": (2**31, 2**31)}, r"under 2\^62 bytes"),
        ({"shape": (2**40, 0, 2**40)}, r"under 2\^62 bytes"),
        ({"shape": (4,), "strides": (2**61,)}, r"span under 2\^62"),
        ({"shape": (2, 3), "strides": (1,)}, "a stride for each dim"),
        ({"shape": (2,), "strides": ()}, "a stride for each dim"),
        ({"shape": (2,), "dtype": "float64"}, "'float16', 'bfloat16'"),
        ({"shape": (2,), "dtype": np.floating}, "'float16', 'bfloat16'"),
        ({"shape": (2,), "stride": (1,)}, "Extra inputs"),
    ],
)
def test_a_bad_descriptor_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        TensorDescriptor(**fields)


def test_a_descriptor_stays_valid():
    tensor = TensorDescriptor(shape=(2, 3))
    with pytest.raises(ValidationError, match="frozen"):
        tensor.shape = (1,)
    with pytest.raises(ValidationError, match="a stride for each dim"):
        tensor.model_copy(update={"strides": (1,)})
    assert tensor.model_copy(update={"shape": (4, 5, 6)}).strides == (30, 6, 1)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_order_undoes_dense_strides(order):
    assert Layout((2, 3, 4), dense_strides((2, 3, 4), order), "int8").order == list(order)


def test_strides_that_are_never_taken_do_not_count():
    assert TensorDescriptor(shape=(1, 5), strides=(77, 1)).is_contiguous
    assert TensorDescriptor(shape=(0, 5), strides=(0, 0)).is_contiguous
    assert not TensorDescriptor(shape=(2, 5), strides=(77, 1)).is_contiguous


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-12, 12)), max_size=4))
def test_span_and_overlap_agree_with_the_addresses(dims):
    layout = Layout(tuple(n for n, _ in dims), tuple(stride for _, stride in dims), "int32")
    addresses = [4 * int(np.dot(index, layout.strides)) for index in np.ndindex(layout.shape)]
    assert layout.span == ((min(addresses), max(addresses) + 4) if addresses else (0, 0))
    assert layout.overlaps_itself() or len(set(addresses)) == len(addresses)
