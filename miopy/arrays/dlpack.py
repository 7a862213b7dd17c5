"""Arrays of any other library, through DLPack."""

import ctypes
import enum
import sys
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from miopy.arrays.library import (
    HOST,
    Library,
    Memory,
    Place,
    View,
    array_at,
    checked_dtype,
    from_byte_strides,
)
from miopy.dtypes import Array
from miopy.errors import OperandError
from miopy.layout import Layout, dense_strides


class DeviceType(enum.IntEnum):
    HOST = 1
    CUDA = 2
    HIP = 10


_CPU = (DeviceType.HOST, 0)
# With CUDA's and ROCm's pinned memory, and CUDA's managed memory.
_BACKENDS = {1: "host", 3: "host", 11: "host", 2: "cuda", 13: "cuda", 10: "hip"}
_DEFAULT_STREAMS = {"cuda": 1, "hip": 0}
_VERSION = (1, 0)
_BFLOAT = 4
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_capsule_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, ctypes.c_uint64]:
    """The tensor in a capsule and its flags, valid while the capsule lives."""
    if _is_capsule_named(capsule, b"dltensor"):  # from before version 1, which brought the flags
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), ctypes.c_uint64()
    if not _is_capsule_named(capsule, b"dltensor_versioned"):
        raise OperandError(f"expected an unused DLPack capsule from __dlpack__, got {capsule!r}")
    managed = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.version[0] != _VERSION[0]:  # another major version has another layout
        raise OperandError("expected DLPack version 1, got {}.{}".format(*managed.version))
    return managed.tensor, ctypes.c_uint64.from_buffer(managed, _VersionedTensor.flags.offset)


def _place(device_type: int, device_id: int) -> Place:
    if device_type not in _BACKENDS:
        raise OperandError(f"expected host or GPU memory, got DLPack device {device_type}")
    return HOST if _BACKENDS[device_type] == "host" else Place(_BACKENDS[device_type], device_id)


def _export(array: Any, **stream: int) -> object:
    try:
        return array.__dlpack__(**stream, max_version=_VERSION, copy=False)
    except TypeError:  # the protocol's way to learn that a producer predates version 1
        return array.__dlpack__(**stream)
    except BufferError:  # it may have only a copy to give, which serves as an input
        return array.__dlpack__(**stream, max_version=_VERSION)


def _why_not_exported(array: object, error: Exception) -> str:
    jax = sys.modules.get("jax")
    if jax and isinstance(array, jax.core.Tracer):
        return (
            "expected an array with memory, got a JAX tracer, as under jax.jit, jax.grad and "
            "jax.vmap: call miopy outside of those, or through jax.pure_callback"
        )
    return f"expected an array that DLPack can export: {error}"


class Loan:
    """An array's memory, ready for work on `stream`. It may be freed with this object."""

    def __init__(self, array: Any, stream: int = 0) -> None:
        self._again = array, stream
        try:
            place = _place(*array.__dlpack_device__())
            told = {} if place == HOST else {"stream": stream or _DEFAULT_STREAMS[place.backend]}
            self._capsule = _export(array, **told)
        except (OperandError, MemoryError):
            raise
        except Exception as error:
            raise OperandError(_why_not_exported(array, error)) from error
        tensor, flags = _open(self._capsule)
        self._flags = flags.value
        shape = tuple(tensor.shape[: tensor.ndim])
        strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
        lanes = f"x{tensor.lanes}" if tensor.lanes != 1 else ""
        dtype = checked_dtype(f"{_TYPE_CODES.get(tensor.code, 'opaque')}{tensor.bits}{lanes}")
        pointer, writable = tensor.data + tensor.byte_offset, not self._flags & _READ_ONLY
        self.view = View(pointer, Layout(shape, strides, dtype), place, writable)

    @cached_property
    def is_copy(self) -> bool:
        """Not every producer sets the flag, but a second copy cannot lie where this one does."""
        return self.view.layout.size > 0 and bool(
            self._flags & _IS_COPIED or Loan(*self._again).view.pointer != self.view.pointer
        )


class _NeedsCopy(BufferError, ValueError):
    """The standard names each of the two for this."""


class Exported:
    """A finished result in miopy's own memory, for another library's `from_dlpack`.

    A device's result needs its `memory` to be copied.
    """

    def __init__(
        self, array: Array, device: tuple[int, int] = _CPU, memory: Memory | None = None
    ) -> None:
        self._array = array
        self._device = device
        self._memory = memory

    @classmethod
    def empty(cls, layout: Layout, device: tuple[int, int], memory: Memory | None) -> "Exported":
        span = layout.span
        if device == _CPU or memory is None:
            return cls(layout.over(np.empty(span.size, np.uint8)))
        pointer, owner = memory.reserve(span.size)
        return cls(array_at(pointer - span.start, layout, owner), device, memory)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No stream has anything to wait for, since a copy too is finished first."""
        device = self._device if dl_device is None else (dl_device[0], dl_device[1])
        if device not in (self._device, _CPU):
            raise BufferError(f"expected the DLPack device {self._device} or the CPU, got {device}")
        if copy is False and device != self._device:
            raise _NeedsCopy("only a copy can reach the CPU, and copy is False")
        copies = bool(copy) or device != self._device
        array = self._copied(device) if copies else self._array
        # NumPy builds the capsule and its deleter without touching the memory. It knows neither
        # GPUs nor bfloat16, so those two fields are corrected afterwards.
        bfloat = array.dtype.name == "bfloat16"
        capsule = (array.view(np.uint16) if bfloat else array).__dlpack__(max_version=max_version)
        tensor, flags = _open(capsule)
        flags.value |= _IS_COPIED * copies
        tensor.device_type, tensor.device_id = device
        if bfloat:
            tensor.code = _BFLOAT
        return capsule

    def _copied(self, device: tuple[int, int]) -> Array:
        array = self._array
        if self._device == _CPU:
            return array.copy("K")
        if self._memory is None:
            raise BufferError("this array cannot be copied")
        layout = from_byte_strides(array.shape, array.strides, array.dtype)
        span, copied = layout.span, self.empty(layout, device, self._memory)._array
        if span.size:
            starts = copied.ctypes.data + span.start, array.ctypes.data + span.start
            self._memory.copy(*starts, span.size)
        return copied


class DLPack(Library):
    """Each export may be a new copy, so a launch takes its pointer from a `Loan` that it holds."""

    def view(self, array: Any) -> View:
        return Loan(array).view._replace(pointer=0)

    def signature(self, array: Any) -> Hashable:
        return self.view(array)

    def pointer(self, array: Loan) -> int:
        return array.view.pointer

    def allocator(self, layout: Layout, like: Any, memory: Memory) -> Callable[[], Any]:
        backend, index = _place(*like.__dlpack_device__())
        return lambda: Exported.empty(layout, (DeviceType[backend.upper()], index), memory)

    def publish(self, like: Any) -> Callable[[Any], Any]:
        if hasattr(like, "__array_namespace__"):
            namespace = like.__array_namespace__()
        else:
            namespace = sys.modules.get(type(like).__module__.partition(".")[0])
        return getattr(namespace, "from_dlpack", lambda exported: exported)
