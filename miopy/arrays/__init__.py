"""Reading and allocating the arrays of NumPy, PyTorch, CuPy and any DLPack library.

No array library but NumPy is imported here: whoever holds such an array has imported its own.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from miopy.arrays.cupy import CuPy
from miopy.arrays.dlpack import DLPack
from miopy.arrays.library import HOST, Library, Place, View
from miopy.arrays.numpy import NumPy
from miopy.arrays.torch import Torch
from miopy.errors import OperandError

__all__ = ["HOST", "LIBRARIES", "Library", "Place", "View", "is_array", "naming", "view"]


class _Libraries(dict[type, Library]):
    def __missing__(self, kind: type) -> Library:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        library: Library
        if issubclass(kind, np.ndarray | np.generic):
            library = NumPy()
        elif torch and issubclass(kind, torch.Tensor):
            library = Torch(torch)
        elif cupy and issubclass(kind, cupy.ndarray):
            library = CuPy(cupy)
        elif hasattr(kind, "__dlpack__"):
            library = DLPack()
        else:
            raise OperandError(
                f"expected a NumPy, PyTorch, CuPy or DLPack array, got {kind.__name__}"
            )
        self[kind] = library
        return library


LIBRARIES = _Libraries()
"""The library of each array type."""


def is_array(value: object) -> bool:
    return isinstance(value, np.generic) or hasattr(value, "__dlpack__")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """An OperandError says that it is about `name`."""
    try:
        yield
    except OperandError as error:
        raise OperandError(f"{name}: {error}") from None


def view(array: Any, name: str) -> View:
    with naming(name):
        return LIBRARIES[type(array)].view(array)
