"""The element types, by the names that NumPy and PyTorch share."""

import ctypes
import functools
from typing import Any, Literal, get_args

import numpy as np
import numpy.typing as npt

from miopy import symbolic

FloatDType = Literal["float16", "bfloat16", "float32"]
DType = Literal[FloatDType, "int8", "uint8", "int32", "int64"]
Array = npt.NDArray[Any]

FLOATS: tuple[FloatDType, ...] = get_args(FloatDType)
ITEMSIZES: dict[str, int] = {
    name: 2 if name == "bfloat16" else np.dtype(name).itemsize for name in get_args(DType)
}
_ELEMENT_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
    "int64": "i64",
}


def element_type(dtype: str) -> str:
    """The C++ name of a dtype, for a kernel's macros."""
    return f"miopy::{_ELEMENT_TYPES[dtype]}"


@symbolic.opaque
def as_float32(scalar: float) -> float:
    """A scalar as a kernel receives it."""
    return ctypes.c_float(scalar).value


@functools.cache
def to_numpy(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        # This teaches NumPy the name. It can take longer than all of miopy's other imports.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def name_of(dtype: object) -> str:
    """The name of a NumPy, CuPy or PyTorch dtype, or of a NumPy scalar type."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
