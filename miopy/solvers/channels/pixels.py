"""Cells that lie side by side, as with the channels last."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from miopy import symbolic
from miopy.plan import Config, Device, Scalar
from miopy.solvers.channels.cells import MAX_STEPS, Cells, Sweep, is_contiguous
from miopy.solvers.channels.stages import ChannelSolver, Stage
from miopy.solvers.indexing import Dim, ceil_div, clamped, count, divisor, gcd, lcm, log2_up_to
from miopy.solvers.solver import register_solver

_SMALL_PLANE = 64


class _Folded(NamedTuple):
    """The cells, with some of each one's elements counted as cells of their own."""

    kept: list[Dim]
    along: list[Dim]
    folds: int = 1


def _folded(cells: Cells) -> _Folded:
    """So that a row of cells is whole vectors: several pixels' channels, or whole small planes."""
    (run, *outer), (row, *rest) = cells.along, cells.in_memory(cells.kept)
    if is_contiguous(run) and outer and run.size <= _SMALL_PLANE:
        folds, place = run.size, 0
    elif is_contiguous(row) and all(stride == row.size for stride in run.strides):
        folds = int(gcd(cells.vector // gcd(cells.vector, row.size), run.size))
        place = len(cells.kept) - (cells.samples > 1)
    else:
        folds, place = 1, 0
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


def _items(cells: Cells) -> int:
    vector, _ = _row(cells, _folded(cells))
    return 8 if vector * cells.read_bytes <= 8 else 4 if vector * cells.read_bytes <= 32 else 2


@register_solver
class Pixels(ChannelSolver):
    name = "channels.pixels"

    def suits(self, cells: Cells) -> bool:
        return cells.lie_side_by_side

    def guess(self, cells: Cells) -> Config:
        lanes = _owning_lanes(cells, 256, 64)
        owns = lanes and cells.length * lanes <= 256 * 16
        phase = "own" if owns else "split"
        return {
            "block": 256,
            "items": _items(cells),
            "phase": phase,
            "steps": 4,
            "width": 64 if owns else 256,
        }

    def space(self, cells: Cells) -> Iterable[Config]:
        usual = _items(cells)
        for items, width in itertools.product((usual, usual // 2), (64, 128, 256, 512)):
            config: Config = {"block": 256, "items": items, "width": width}
            if _owning_lanes(cells, 256, width):
                yield {**config, "phase": "own", "steps": 4}
            for steps in (2, 4, 8):
                yield {**config, "phase": "split", "steps": steps}

    def sweep(self, cells: Cells, stage: Stage, config: Config, device: Device) -> Sweep:
        block, items, steps, width = (int(config[k]) for k in ("block", "items", "steps", "width"))
        folded = _Folded(cells.kept, cells.along) if stage == "own" else _folded(cells)
        vector, row = _row(cells, folded)
        most = block // vector
        lanes = (stage == "own" and _owning_lanes(cells, block, width)) or _lanes(
            row, min(width // (vector * cells.itemsize), most), most
        )
        members, across = block // lanes, ceil_div(count(folded.kept), lanes * vector)
        chunks = ceil_div(count(folded.along), members * items)
        if stage == "own":
            steps = chunks
        elif stage != "write":
            blocks = device.compute_units * int(config.get("fill", 1024)) // block
            steps = clamped(ceil_div(chunks, clamped(blocks // across, 1, blocks)), 1, MAX_STEPS)
        parts = ceil_div(chunks, steps)
        sharers = Scalar(log2_up_to(members, block // (lanes * vector)), "int32")
        return Sweep(
            vector,
            folded.kept,
            [Dim(dim.size, (*dim.strides, 0)) for dim in folded.along],
            tiles=across * parts,
            parts=parts,
            steps=ceil_div(chunks, parts),
            arguments=(divisor(across), divisor(lanes, True), Scalar(members, "int32"), sharers),
            tile_groups=lanes * vector // cells.formula.members,
            folds=folded.folds,
        )
