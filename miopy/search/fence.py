"""A tensor on a device, between guard bytes."""

import numpy as np

from miopy.dtypes import Array
from miopy.errors import VerificationError
from miopy.layout import Layout
from miopy.plan import VECTOR_BYTES
from miopy.runtime.staging import Staging

GUARD_BYTES = 256
NAN_BYTE = 0xFF
"""Repeated, this is NaN in every float dtype, and no class index."""
GUARD_BYTE = 0xA5
"""Around outputs, where a stray NaN must show too."""


def bytes_layout(size: int) -> Layout:
    return Layout((size,), (1,), "uint8")


def filled(layout: Layout, byte: int) -> Array:
    return layout.over(np.full(len(layout.span), byte, np.uint8))


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


class Fenced:
    """`values` in `layout`, with element zero `offset` elements past a 16-byte boundary.

    The guards, and the gaps between elements, hold `byte`.
    """

    def __init__(
        self, staging: Staging, layout: Layout, values: Array, byte: int, offset: int, guard: int
    ) -> None:
        self.layout = layout
        self._staging = staging
        span = layout.span
        self._start = guard + (span.start + offset * layout.itemsize - guard) % VECTOR_BYTES
        self._image = np.full(self._start + len(span) + guard, byte, np.uint8)
        self._elements(self._image)[...] = bits(values)
        self._address = staging.upload(self._image.ctypes.data, bytes_layout(self._image.size))
        self.pointer = self._address + self._start - span.start

    def _elements(self, image: Array) -> Array:
        return bits(self.layout.over(image[self._start :]))

    def collect(self, name: str, writable: bool) -> Array:
        """The tensor as it is now. Raises if a byte has changed that no kernel may write."""
        image = self._staging.download(self._address, bytes_layout(self._image.size))
        if writable:
            self._elements(self._image)[...] = self._elements(image)
        if (changed := np.flatnonzero(image != self._image)).size:
            what = "bytes outside its elements" if writable else "bytes of this input"
            raise VerificationError(
                f"{name}: {changed.size} {what} were written, "
                f"the first at byte {self._address + changed[0] - self.pointer}"
            )
        return self.layout.over(image[self._start :])
