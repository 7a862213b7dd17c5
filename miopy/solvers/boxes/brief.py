"""What is asked of a cutting into boxes, and what it answers."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from miopy.layout import Layout
from miopy.plan import VECTOR_BYTES, Config, Device
from miopy.solvers.indexing import clamped

WORTH_STAGING = 2**18
"""In fewer elements, the way through shared memory mostly adds to the time of a launch."""
_LEAST_SHARE = 16 << 10

Rows = Literal["whole", "gathered", "cut"]
"""Gathered rows are cut too, but stay with their teams from box to box."""


def chain_of(sizes: Sequence[int], strides: tuple[int, ...]) -> list[int]:
    """The dims that make up a tensor's longest contiguous runs, innermost first."""
    dims, reach = [], 1
    while reach in strides and sizes[dim := strides.index(reach)] > 1:
        dims.append(dim)
        reach *= sizes[dim]
    return dims


def has_runs(sizes: Sequence[int], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether a tensor's vectors are mostly its own elements, or it is small beside the others."""
    run = math.prod(sizes[dim] for dim in chain_of(sizes, strides))
    return run * itemsize >= 2 * VECTOR_BYTES or not all(strides)


class Held(NamedTuple):
    """A tensor that passes through shared memory."""

    layout: Layout
    strides: tuple[int, ...]
    """In the dims that are cut."""
    is_read: bool
    start: int = 0
    """How many elements into its buffer it starts."""
    lacks: int = 0
    """How many elements shorter than the others it is in the first dim."""

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.layout.itemsize

    def chain(self, sizes: Sequence[int]) -> list[int]:
        return chain_of([sizes[0] - self.lacks, *sizes[1:]], self.strides)

    def size(self, sizes: Sequence[int]) -> int:
        return math.prod([n for n, stride in zip(sizes, self.strides, strict=True) if stride])


class Means(NamedTuple):
    """What a block has to work with."""

    block: int
    blocks: int
    """How many are to share a unit."""
    most_items: int
    buffers: int
    shared_bytes: int
    wave_size: int

    @classmethod
    def of(cls, config: Config, device: Device) -> "Means":
        block, most = int(config["block"]), device.max_shared_bytes
        blocks = min(int(config["blocks"]), most // _LEAST_SHARE)
        # The reductions' buffers come on top. Beside other blocks, too little only costs one.
        shared_bytes = most // blocks - 1024 - block * (12 if blocks > 1 else 36)
        # Only NVIDIA's GPUs copy in the background. The emulator runs both ways.
        overlaps = device.backend != "hip" and device.wave_size == 32
        buffers = int(config.get("buffers", 1)) if overlaps else 1
        return cls(block, blocks, int(config["items"]), buffers, shared_bytes, device.wave_size)


class Brief(NamedTuple):
    """A set of dims is a tuple of their places in `sizes`."""

    sizes: tuple[int, ...]
    held: tuple[Held, ...]
    means: Means
    rows: Rows = "cut"
    along: tuple[int, ...] = ()
    """The dims of a row. With none, any dim may serve."""
    varying: tuple[int, ...] = ()
    """Those in which a thread must keep its place, since the columns that it keeps differ there."""
    folds: bool = False
    """Whether it sums something for each column."""

    @property
    def dims(self) -> range:
        return range(len(self.sizes))

    def moving(self, along: Sequence[int]) -> list[int]:
        """The dims in which a block's boxes differ."""
        if self.rows == "gathered":
            return list(along)
        still = (*self.varying, *(along if self.rows == "whole" else ()))
        return [dim for dim in self.dims if dim not in still]

    def moves(self, held: Held, along: Sequence[int]) -> bool:
        return any(held.strides[dim] for dim in self.moving(along))

    def copies(self, held: Held, along: Sequence[int]) -> int:
        """How many places in shared memory a tensor needs."""
        return self.means.buffers if held.is_read and self.moves(held, along) else 1

    def height(self, items: int) -> int:
        """How many rows a team takes at once. Short ones would each wait for the one before."""
        return 1 if self.rows == "gathered" or items > 6 else 2 if items > 3 else 4


class Cutting(NamedTuple):
    item_dim: int
    members: int
    items: int
    turns: int
    """How many members share a line along the item dim."""
    shortest_run: int = 0
    """In bytes, among the runs that a larger box would make longer."""
    extents: tuple[int, ...] = ()

    def extent(self, dims: Iterable[int]) -> int:
        return math.prod(self.extents[dim] for dim in dims)

    @property
    def of_one_round(self) -> "Cutting":
        """The part of a box that the threads' items cover at once."""
        extents = list(self.extents)
        extents[self.item_dim] = clamped(extents[self.item_dim], 1, self.turns * self.items)
        return self._replace(extents=(*extents,))
