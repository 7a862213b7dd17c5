"""Cells that lie side by side, as with the channels last."""

from collections.abc import Iterable
from typing import NamedTuple

from miopy import symbolic
from miopy.plan import Config, Device, Scalar
from miopy.solvers.channels.cells import MAX_STEPS, Cells, Sweep, is_contiguous
from miopy.solvers.channels.stages import ChannelSolver, Stage
from miopy.solvers.indexing import Dim, ceil_div, clamped, count, divisor, gcd, lcm, log2_up_to
from miopy.solvers.solver import register_solver

_BLOCK = 256
_SMALL_PLANE = 256
_LEAST_FOLDED = 2**13
"""Smaller tensors gain nothing that is worth a kernel for each remainder of their size."""


class _Folded(NamedTuple):
    """The cells, with some of each one's elements counted as cells of their own."""

    kept: list[Dim]
    along: list[Dim]
    folds: int = 1


def _has_small_planes(cells: Cells) -> bool:
    run, *outer = cells.along
    return is_contiguous(run) and len(outer) > 0 and run.size <= _SMALL_PLANE


def _folded(cells: Cells) -> _Folded:
    """So that a row of cells is whole vectors: several pixels' channels, or whole small planes."""
    (run, *outer), row = cells.along, cells.in_memory(cells.kept)[0]
    folds, place = 1, 0
    if _has_small_planes(cells):
        folds = run.size
    elif (
        cells.count * cells.length >= _LEAST_FOLDED
        and is_contiguous(row)
        and all(stride == row.size for stride in run.strides)
    ):
        folds = int(gcd(cells.vector // gcd(cells.vector, row.size), run.size))
        place = len(cells.kept) - (cells.samples > 1)
    if folds == 1:
        return _Folded(cells.kept, cells.along)
    kept = [Dim(dim.size, (*dim.strides[:-1], dim.strides[-1] * folds)) for dim in cells.kept]
    kept.insert(place, Dim(folds, (*run.strides, 0, 0, 1)))
    return _Folded(kept, cells.in_memory([run.by(folds), *outer]), folds)


def _row(cells: Cells, folded: _Folded) -> tuple[int, int]:
    """The elements of a vector, and how many such lie side by side."""
    row, *rest = cells.in_memory(folded.kept)
    vector = cells.aligned_vector(row, [*rest, *folded.along])
    return vector, row.size // vector


@symbolic.opaque
def _lanes(row: int, usual: int, most: int) -> int:
    """A whole row if it fits, else a power of two that divides it, else equal shares."""
    if row <= most:
        return row
    common = gcd(row, usual)
    return common if 2 * common >= usual else min(ceil_div(row, 2 * ceil_div(row, most)) * 2, most)


def _owning_lanes(cells: Cells, block: int, least_bytes: int) -> int | None:
    """The fewest that hold whole groups, and read so many neighbouring bytes."""
    vector, row = _row(cells, _Folded(cells.kept, cells.along))
    whole = lcm(cells.formula.members, vector) // vector
    wanted = clamped(least_bytes // (vector * cells.itemsize), 1, row)
    lanes = ceil_div(wanted, whole) * whole
    fits = lanes * vector <= block and cells.length <= block // lanes * MAX_STEPS
    return lanes if cells.formula.finishes and fits else None


def _own(width: int) -> Config:
    return {"phase": "own", "block": _BLOCK, "width": width, "step_bytes": 128}


def _split(width: int, step_bytes: int, steps: int) -> Config:
    """A block is about `width` bytes wide, and takes so many `steps` where it only writes."""
    return {**_own(width), "phase": "split", "step_bytes": step_bytes, "steps": steps}


@symbolic.opaque
def _gathering_steps(chunks: int, across: int, wave: int) -> int:
    """Each part leaves a record for each cell, so if it can, one wave of blocks gathers all."""
    if 6 * (wave % across) <= wave:
        return min(ceil_div(chunks, wave // across), MAX_STEPS)
    return clamped(ceil_div(chunks * across, 3 * wave), 8, MAX_STEPS)


@register_solver
class Pixels(ChannelSolver):
    name = "channels.pixels"

    def preference(self, cells: Cells) -> float:
        """Planes that are small and share their sectors are better taken across the samples."""
        plane = cells.along[0].size * cells.itemsize
        is_crowded = _has_small_planes(cells) and plane < 256 and plane % 64 != 0
        is_crowded = is_crowded and abs(cells.kept[0].strides[0]) == cells.along[0].size
        is_worth_folding = count(cells.along[1:]) >= 32 and cells.count * cells.length >= 2**20
        return 7 if cells.lie_side_by_side or (is_crowded and is_worth_folding) else 1

    def guess(self, cells: Cells) -> Config:
        if not cells.lie_side_by_side:
            return _split(512, 64, 2)
        if lanes := _owning_lanes(cells, _BLOCK, 128):
            vectors, tiles = cells.length * lanes, cells.count // (lanes * cells.vector)
            if vectors <= 8 * _BLOCK or (tiles >= 128 and vectors <= 32 * _BLOCK):
                return _own(128)
        return _split(256, 128, min(len(cells.formula.inputs), 2))

    def space(self, cells: Cells) -> Iterable[Config]:
        for width in (64, 128, 256, 512):
            if _owning_lanes(cells, _BLOCK, width):
                yield _own(width)
            yield from (_split(width, each, steps) for each in (64, 128) for steps in (1, 2, 4))

    def sweep(self, cells: Cells, stage: Stage, config: Config, device: Device) -> Sweep:
        block, width, step_bytes = (int(config[key]) for key in ("block", "width", "step_bytes"))
        folded = _Folded(cells.kept, cells.along) if stage == "own" else _folded(cells)
        vector, row = _row(cells, folded)
        most = block // vector
        lanes = (stage == "own" and _owning_lanes(cells, block, width)) or _lanes(
            row, min(width // (vector * cells.itemsize), most), most
        )
        members, across = block // lanes, ceil_div(count(folded.kept), lanes * vector)
        items = cells.items(vector, step_bytes)
        items = items if stage == "gather" else min(items, 4 * cells.vector // vector)
        chunks, blocks = ceil_div(count(folded.along), members * items), 0
        if stage in ("gather", "both"):
            blocks = 2 if step_bytes > 64 else 3
            steps = _gathering_steps(chunks, across, device.compute_units * blocks)
        else:
            steps = chunks if stage == "own" else int(config["steps"])
        parts = ceil_div(chunks, steps)
        sharers = Scalar(log2_up_to(members, block // (lanes * vector)), "int32")
        return Sweep(
            vector,
            items,
            folded.kept,
            [Dim(dim.size, (*dim.strides, 0)) for dim in folded.along],
            tiles=across * parts,
            parts=parts,
            steps=ceil_div(chunks, parts),
            arguments=(
                divisor(across, cells.is_narrow),
                divisor(lanes, True),
                Scalar(members, "int32"),
                sharers,
            ),
            tile_groups=lanes * vector // cells.formula.members,
            folds=folded.folds,
            blocks=blocks,
        )
