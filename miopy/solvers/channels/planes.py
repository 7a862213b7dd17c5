"""Cells that run along memory, as with the channels first."""

from collections.abc import Iterable

from miopy.plan import Config, Device, Scalar
from miopy.solvers.channels.cells import MAX_STEPS, Cells, Sweep, is_contiguous
from miopy.solvers.channels.stages import ChannelSolver, Stage
from miopy.solvers.indexing import (
    THREADS_PER_UNIT,
    Dim,
    ceil_div,
    clamped,
    count,
    index,
    log2_up_to,
)
from miopy.solvers.solver import register_solver

_OWNING_BLOCKS = ((2**12, 128), (3 * 2**15, 256), (3 * 2**16, 512), (2**20, 1024))
"""The most bytes of a group's inputs for each size of block."""


def _vector(cells: Cells) -> tuple[int, bool]:
    """Its elements, and whether a run may begin or end inside one."""
    (run, *outer), widest = cells.along, cells.vector
    others = [*outer, *cells.in_memory(cells.kept)]
    aligned = cells.aligned_vector(run, others)
    if 2 * aligned >= widest or not is_contiguous(run) or run.size < widest:
        return aligned, False
    # Then a vector reaches into the neighbouring runs, and only the last may overhang a tensor.
    strides = [(s, dim.strides[0]) for dim in others if dim.size > 1 for s in dim.strides]
    is_in_step = all(stride > 0 and (stride - first) % widest == 0 for stride, first in strides)
    if is_in_step and not any(layout.overlaps_itself() for layout in cells.layouts):
        return widest, True
    return aligned, False


def _yields_to_boxes(cells: Cells) -> bool:
    """Their vectors beat single 16-bit loads, unless a sample's groups are too long to hold."""
    run = cells.along[0]
    if cells.itemsize > 2 or not is_contiguous(run) or run.size < 32 or _vector(cells)[0] > 1:
        return False
    return not cells.formula.by_sample or cells.group_bytes <= 2**13


def _owning(cells: Cells, block: int, step_bytes: int = 128) -> Config | None:
    if not cells.formula.finishes or cells.formula.members * cells.length > block * 512:
        return None
    items = min(cells.items(_vector(cells)[0], step_bytes), 4)
    return {"phase": "own", "block": block, "items": items}


def _split(cells: Cells, lanes: int, step_bytes: int = 64) -> Config:
    items = cells.items(_vector(cells)[0], step_bytes)
    return {"phase": "split", "block": 256, "items": items, "lanes": lanes}


@register_solver
class Planes(ChannelSolver):
    name = "channels.planes"

    def preference(self, cells: Cells) -> float:
        return 1 if cells.lie_side_by_side else 3.25 if _yields_to_boxes(cells) else 6

    def guess(self, cells: Cells) -> Config:
        # A block that owns a group reads it again from the cache, but the groups must be many.
        size, groups = cells.group_bytes, cells.groups
        if size <= 2**15 or (groups >= 128 and size <= 2**18) or (groups >= 384 and size <= 2**20):
            block = next(threads for most, threads in _OWNING_BLOCKS if size <= most)
            is_tiny = cells.length * cells.itemsize <= 128
            if owning := _owning(cells, block, 32 if is_tiny else 128):
                return owning
        # Moments are dearer to merge within a team, and a team of few leaves more parts to merge.
        return _split(cells, 32 if cells.formula.centres and cells.count >= 32 else 256)

    def space(self, cells: Cells) -> Iterable[Config]:
        for step_bytes in (32, 64, 128):
            yield from filter(None, (_owning(cells, 128 << n, step_bytes) for n in range(4)))
            yield from (_split(cells, lanes, step_bytes) for lanes in (32, 256))

    def sweep(self, cells: Cells, stage: Stage, config: Config, device: Device) -> Sweep:
        block, items = int(config["block"]), int(config["items"])
        (vector, is_ragged), (run, *outer) = _vector(cells), cells.along
        kept = cells.kept
        if stage == "write" and run.size * cells.itemsize >= 4096:  # then in the order of memory
            kept, outer = [*kept, *(Dim(d.size, (*d.strides, 0, 0, 0)) for d in outer)], []
        inner = Dim(run.size + is_ragged * (vector - 1), (*run.strides, 1)).by(vector)
        along = [inner, *(Dim(dim.size, (*dim.strides, 0)) for dim in outer)]
        members, groups, steps = cells.formula.members, 0, 1
        widest = clamped(block // (4 * members), 8, 32) if stage == "own" else int(config["lanes"])
        lanes_log2 = log2_up_to(ceil_div(count(along), items), widest)
        chunks, teams = ceil_div(count(along), items << lanes_log2), block >> lanes_log2
        tasks = teams
        if stage == "own":
            steps = clamped(ceil_div(chunks, clamped(teams // members, 1, teams)), 2, MAX_STEPS)
            group_tasks = members * ceil_div(chunks, steps)
            groups = clamped(teams // group_tasks, 1, teams)
            tasks = groups * group_tasks
        elif stage != "write":
            rounds = 8 if stage == "both" else 1 if widest <= 32 else 2
            threads = device.compute_units * THREADS_PER_UNIT * rounds
            steps = clamped((cells.count * chunks << lanes_log2) // threads, 1, MAX_STEPS)
        parts = ceil_div(chunks, steps)
        return Sweep(
            vector,
            items,
            kept,
            along,
            tiles=ceil_div(count(kept) * parts, tasks),
            parts=parts,
            steps=ceil_div(chunks, parts),
            arguments=(index(tasks, cells.is_narrow), Scalar(lanes_log2, "int32")),
            tile_groups=groups,
            is_ragged=is_ragged,
        )
