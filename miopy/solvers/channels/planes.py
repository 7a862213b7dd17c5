"""Cells that run along memory, as with the channels first."""

import itertools
from collections.abc import Iterable

from miopy.plan import Config, Device, Scalar
from miopy.solvers.channels.cells import MAX_STEPS, Cells, Sweep, is_contiguous
from miopy.solvers.channels.stages import ChannelSolver, Stage
from miopy.solvers.indexing import Dim, ceil_div, clamped, count, log2_up_to
from miopy.solvers.solver import register_solver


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


def _items(cells: Cells) -> int:
    vector, _ = _vector(cells)
    return 8 if vector * cells.read_bytes <= 8 else 4 if vector * cells.read_bytes <= 32 else 2


def _may_own(cells: Cells, block: int) -> bool:
    return cells.formula.finishes and cells.formula.members * cells.length <= block * 512


@register_solver
class Planes(ChannelSolver):
    name = "channels.planes"

    def suits(self, cells: Cells) -> bool:
        return not cells.lie_side_by_side

    def guess(self, cells: Cells) -> Config:
        size = cells.formula.members * cells.length * cells.read_bytes
        if _may_own(cells, 256) and size <= (2**17 if cells.groups >= 128 else 2**15):
            return {"block": 256, "items": _items(cells), "phase": "own", "steps": 2}
        return {"block": 256, "items": _items(cells), "phase": "split", "steps": 2}

    def space(self, cells: Cells) -> Iterable[Config]:
        usual = _items(cells)
        for block, items, steps in itertools.product((256, 512), (usual, usual // 2), (1, 2, 4)):
            for phase in ("own", "split") if _may_own(cells, block) else ("split",):
                yield {"block": block, "items": items, "phase": phase, "steps": steps}

    def sweep(self, cells: Cells, stage: Stage, config: Config, device: Device) -> Sweep:
        block, items, steps = (int(config[key]) for key in ("block", "items", "steps"))
        (vector, is_ragged), (run, *outer) = _vector(cells), cells.along
        inner = Dim(run.size + is_ragged * (vector - 1), (*run.strides, 1)).by(vector)
        along = [inner, *(Dim(dim.size, (*dim.strides, 0)) for dim in outer)]
        members, groups = cells.formula.members, 0
        widest = (
            clamped(block // (4 * members), 8, 32)
            if stage == "own"
            else int(config.get("lanes", 32))
        )
        lanes_log2 = log2_up_to(ceil_div(count(along), items), widest)
        chunks, teams = ceil_div(count(along), items << lanes_log2), block >> lanes_log2
        if stage == "own":
            steps = clamped(ceil_div(chunks, clamped(teams // members, 1, teams)), steps, MAX_STEPS)
        elif stage != "write":
            filling = device.compute_units * int(config.get("fill", 4096))
            steps = clamped((cells.count * chunks << lanes_log2) // filling, 1, MAX_STEPS)
        parts = ceil_div(chunks, steps)
        if stage == "own":
            groups = clamped(teams // (members * parts), 1, teams)
        tasks = groups * members * parts if stage == "own" else teams
        return Sweep(
            vector,
            cells.kept,
            along,
            tiles=ceil_div(cells.count * parts, tasks),
            parts=parts,
            steps=ceil_div(chunks, parts),
            arguments=(tasks, Scalar(lanes_log2, "int32")),
            tile_groups=groups,
            defines={"RAGGED": is_ragged},
        )
