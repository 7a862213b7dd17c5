"""Reading and allocating the arrays of NumPy, PyTorch, CuPy and any DLPack library.

No array library but NumPy is imported here: whoever holds such an array has imported its own.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from miopy.arrays.cupy import CuPy
from miopy.arrays.dlpack import DLPack
from miopy.arrays.library import HOST, Library, Place, View
from miopy.arrays.numpy import NumPy
from miopy.arrays.torch import Torch
from miopy.errors import OperandError

__all__ = [
    "HOST",
    "LIBRARIES",
    "Library",
    "Place",
    "View",
    "guard_of",
    "is_array",
    "naming",
    "view",
]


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
    try:  # `naming` would cost as much as the view
        return LIBRARIES[type(array)].view(array)
    except OperandError as error:
        raise OperandError(f"{name}: {error}") from None


def guard_of(arrays: Sequence[Any]) -> Callable[..., bool]:
    """A test that so many arrays differ from these in their pointers alone. It keeps none alive."""
    kinds = list(map(type, arrays))
    libraries = [LIBRARIES[kind] for kind in kinds]
    if len(set(map(type, libraries))) == 1 and (quick := libraries[0].guard(arrays)):
        return quick
    expected = [
        (kind, library.signature, library.signature(array))
        for kind, library, array in zip(kinds, libraries, arrays, strict=True)
    ]

    def serves(*arrays: Any) -> bool:
        try:
            for array, (kind, signature, same) in zip(arrays, expected, strict=False):
                if type(array) is not kind or signature(array) != same:
                    return False
        except (OperandError, RuntimeError):  # `view` will say what is wrong, and with which
            return False
        return True

    return serves
