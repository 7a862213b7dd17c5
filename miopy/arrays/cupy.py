"""CuPy arrays."""

from collections.abc import Callable, Hashable
from typing import Any

from miopy import dtypes
from miopy.arrays.library import Library, Memory, Place, StreamAllocator, View, from_byte_strides
from miopy.layout import Layout


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def view(self, array: Any) -> View:
        place = Place("hip" if self._cupy.cuda.runtime.is_hip else "cuda", array.device.id)
        layout = from_byte_strides(array.shape, array.strides, array.dtype)
        return View(array.data.ptr, layout, place)

    def signature(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.data.device_id

    def pointer(self, array: Any) -> int:
        return int(array.data.ptr)

    def stream(self, place: Place) -> Callable[[], int]:
        current = self._cupy.cuda.get_current_stream
        return lambda: current(place.device).ptr

    def stream_allocator(self, is_current: bool) -> StreamAllocator | None:
        held: dict[int, Any] = {}

        def allocate(size: int, stream: int) -> int:
            memory = self._cupy.cuda.alloc(size)
            held[memory.ptr] = memory
            return int(memory.ptr)

        return StreamAllocator(allocate, held.pop) if is_current else None

    def allocator(self, layout: Layout, like: Any, memory: Memory) -> Callable[[], Any]:
        cupy, device, span = self._cupy, like.device.id, layout.span
        strides = tuple(stride * layout.itemsize for stride in layout.strides)

        def allocate() -> Any:
            with cupy.cuda.Device(device):
                pointer = cupy.cuda.alloc(span.size) - span.start
                return cupy.ndarray(layout.shape, dtypes.to_numpy(layout.dtype), pointer, strides)

        return allocate
