"""Sample cases for any operator: odd layouts, and each dim in turn long or named by `dim`."""

import itertools
from collections.abc import Iterator

from miopy import dtypes
from miopy.dtypes import FloatDType
from miopy.problems.sample_case import (
    BACKWARD,
    BFP16,
    FP16,
    FP32,
    SampleCase,
    flipped,
    padded,
    repeated,
    stepped,
    transposed,
    upside_down,
)

LAYOUTS = [
    SampleCase("rank8", (2, 3, 2, 1, 2, 3, 2, 2), FP32, first=transposed, results=stepped),
    SampleCase("empty", (0, 3), FP32),
    SampleCase("negative", (5, 7, 9), FP16, BACKWARD, every=flipped, results=upside_down),
    SampleCase("padded", (9, 40), BFP16, BACKWARD, every=padded(3), results=padded(5)),
    SampleCase("stride0", (6, 5, 16), FP32, first=repeated(0)),
]

_SHORT = [(8,), (3, 8), (2, 3, 8), (2, 3, 2, 8)]
# Past a wave, a block, a block of vectors and several of those. A solver may take only whole
# vectors or powers of two, or only up to some size, so there are some of each.
_SIZES = (67, 248, 512, 1021, 2056, 4096)
_SMOKE_SIZES: dict[int, FloatDType] = {512: "float16", 1021: "float32", 2056: "bfloat16"}
_LONGEST = 70_001
"""Past a grid's y and z too."""
_TILED = [(136, 136), (131, 67), (2, 72, 264), (2, 2, 67, 72)]
_DISTINCT = [(40,), (12, 40), (6, 12, 40), (3, 6, 12, 16)]


def _long(short: tuple[int, ...], dim: int, size: int) -> tuple[str, tuple[int, ...]]:
    shape = (*short[:dim], size, *short[dim + 1 :])
    return "x".join(map(str, shape)), shape


def _places(shapes: list[tuple[int, ...]]) -> list[tuple[tuple[int, ...], int]]:
    return [(shape, dim) for shape in shapes for dim in range(len(shape))]


def wide(has_axis: bool) -> Iterator[SampleCase]:
    """For kernels that no list of cases was written for."""
    for short, dim in _places(_SHORT):
        rank = len(short)
        for size in (*_SIZES, _LONGEST) if rank <= 2 else _SIZES:
            label, shape = _long(short, dim, size)
            dtype, smoke = _SMOKE_SIZES.get(size, "float32"), size in _SMOKE_SIZES
            yield SampleCase(label, shape, dtype, smoke=smoke, any_choices=True, axis=dim - rank)
            if has_axis and rank > 1 and size in (248, 1021):
                beside = rank - 1 if dim < rank - 1 else 1 % (rank - 1)
                yield SampleCase(f"{label}_beside", shape, dtype, smoke=smoke, axis=beside)
    for shape in _TILED:
        yield SampleCase("x".join(map(str, shape)), shape, "float32", any_choices=True)
    for shape, dim in _places(_DISTINCT) if has_axis else ():
        for axis in (dim, dim - len(shape)):
            yield SampleCase(
                f"dim{axis}_of{len(shape)}", shape, "float32", smoke=axis < 0, axis=axis
            )


def narrow(has_axis: bool) -> Iterator[SampleCase]:
    """One case for each dim, where a family's own list has the rest."""
    turns = zip(_places(_SHORT), itertools.cycle(_SIZES[1:5]), itertools.cycle(dtypes.FLOATS))
    for index, ((short, dim), size, dtype) in enumerate(turns):
        label, shape = _long(short, dim, size)
        axis = dim - len(short)
        smoke = has_axis and (len(short), axis) == (3, -2)
        yield SampleCase(label, shape, dtype, bool(index % 2), smoke=smoke, axis=axis)
