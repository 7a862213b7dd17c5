"""NumPy arrays and scalars."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from miopy.arrays.library import HOST, Library, Memory, View, from_byte_strides
from miopy.errors import OperandError
from miopy.layout import Layout


class NumPy(Library):
    def view(self, array: Any) -> View:
        if hasattr(array, "mask"):
            raise OperandError("expected a plain array, got a masked one: call filled()")
        layout = from_byte_strides(array.shape, array.strides, array.dtype)
        return View(self.pointer(array), layout, HOST, array.flags.writeable)

    def signature(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.flags.writeable

    def pointer(self, array: Any) -> int:
        # A scalar's array interface describes a temporary copy; its buffer is its own memory.
        if isinstance(array, np.generic):
            array = np.frombuffer(array, np.uint8)
        return int(array.ctypes.data)

    def allocator(self, layout: Layout, like: Any, memory: Memory) -> Callable[[], Any]:
        size = layout.span.size
        return lambda: layout.over(np.empty(size, np.uint8))
