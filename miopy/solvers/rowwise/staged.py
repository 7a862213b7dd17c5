"""Rows of any length and strides, through shared memory."""

import itertools
from collections.abc import Iterable

from miopy.plan import VECTOR_BYTES, Config, Device
from miopy.problems import Problem
from miopy.solvers.boxes.brief import WORTH_STAGING, Brief, Held, Means, Rows, has_runs
from miopy.solvers.boxes.cutting import cut_of
from miopy.solvers.boxes.jobs import Jobs
from miopy.solvers.indexing import Dim, count, fits_32_bits
from miopy.solvers.rowwise.engine import RowLaunch, RowSolver, Schedule, merging
from miopy.solvers.rowwise.work import MAX_CHUNKS, MAX_TERMS, Walk, Work, work_of

_MOST_ITEMS = (32, 32, 24, 16, 16, 12, 8)
"""By how many floats a thread keeps for each."""
_LEAST_ROOM = 28 << 10
"""The bytes of a box that any device has room for."""


def _held_slots(work: Work, rows: Rows) -> list[int]:
    """The tensors that pass through shared memory."""
    unused = (*work.formula.outputs, *work.formula.unsummed) if rows == "gathered" else ()
    names = work.tensors[: len(work.tensors) - work.column_sums]
    return [slot for slot, name in enumerate(names) if name not in unused]


def _lacks(work: Work, slot: int) -> int:
    return work.length - work.layouts[slot].shape[-1] if work.formula.pairs else 0


def _brief(work: Work, device: Device, config: Config, rows: Rows) -> Brief:
    dims, means = [*work.along, *work.kept], Means.of(config, device)
    held = tuple(
        Held(
            work.layouts[slot],
            tuple(dim.strides[slot] for dim in dims),
            is_read=not work.inputs <= slot < work.inputs + work.outputs,
            lacks=_lacks(work, slot),
        )
        for slot in _held_slots(work, rows)
    )
    sizes, along = tuple(dim.size for dim in dims), tuple(range(len(work.along)))
    if rows == "gathered":
        means = means._replace(most_items=32 if len(held) == 1 else 16)
        return Brief(sizes, held, means, rows, along)
    keeps_columns = work.column_sums or count(d for d in work.kept if not work.varies(d)) >= 8
    varying = tuple(at for at, dim in enumerate(dims) if keeps_columns and work.varies(dim))
    return Brief(sizes, held, means, rows, along, varying, folds=work.column_sums > 0)


def _jobs(work: Work, device: Device, config: Config, rows: Rows) -> Jobs:
    held = _held_slots(work, rows)
    slots = [held.index(slot) if slot in held else None for slot in range(len(work.tensors))]
    of_rows = (0,) * (len(work.kept[0].strides) - len(slots))
    is_narrow = fits_32_bits([*(Dim(n, (*s, *of_rows)) for n, s in work.along), *work.kept])
    most_terms = MAX_CHUNKS if rows == "gathered" else MAX_TERMS
    brief = _brief(work, device, config, rows)
    return Jobs(brief, device, slots, is_narrow, most_terms, work.formula.totals > 0)


def _step(work: Work, jobs: Jobs, phase: str) -> RowLaunch:
    *numbers, columns = jobs.column_numbers
    dims, slots = [*work.along, *work.kept], len(work.tensors)
    sums = {
        slot: [dim.strides[slot] for dim in dims] if jobs.is_one_part else numbers
        for slot in range(slots - work.column_sums, slots)
    }
    defines = jobs.defines | {
        "SUMS_TO_PARTS": jobs.brief.folds and not jobs.is_one_part,
        "REVERSED": phase == "apply",
    }
    arguments = jobs.arguments(sums, columns * work.column_sums)
    walk = Walk("staged", defines, work.kept, jobs.grid, phase=phase, arguments=arguments)
    takes_tickets = work.formula.totals > 0 and phase != "partial" and jobs.grid > 1
    return RowLaunch(walk, (jobs.grid, 1), takes_tickets, jobs.shared_bytes)


def _config(phase: str, block: int, blocks: int, items: int, buffers: int) -> Config:
    return {"phase": phase, "block": block, "blocks": blocks, "items": items, "buffers": buffers}


def _shortest_run(work: Work, device: Device, config: Config) -> int:
    """0 if the config's boxes cannot hold whole rows."""
    cut = cut_of(_brief(work, device, config, "whole"))
    return cut.shortest_run if cut else 0


def _floats(work: Work) -> int:
    """How many a thread keeps for each item."""
    return work.inputs + len(work.formula.columns) + work.column_sums + 2 * work.formula.pairs


def _most_items(work: Work) -> int:
    return _MOST_ITEMS[min(_floats(work), len(_MOST_ITEMS) - 1)]


def _row_bytes(work: Work) -> int:
    """The most that one row takes in shared memory: a lone element may take two vectors."""
    tensors = zip(work.layouts, work.along[0].strides, strict=True)
    each = (layout.itemsize if stride == 1 else 2 * VECTOR_BYTES for layout, stride in tensors)
    return work.length * sum(each)


def _holds_a_row(work: Work, device: Device) -> bool:
    """Most heads are so short that there is no need to look for a box."""
    if _row_bytes(work) <= _LEAST_ROOM:
        return True
    return _shortest_run(work, device, _config("resident", 512, 1, _most_items(work), 1)) > 0


class Staged(RowSolver):
    def declines(self, problem: Problem, device: Device) -> str | None:
        if reason := super().declines(problem, device):
            return reason
        work = work_of(problem)
        if work and work.formula.pairs and not _holds_a_row(work, device):
            return "it pairs elements only in rows that fit shared memory"
        return None

    def obstacle(self, work: Work) -> str | None:
        if work.blends:
            return "it does not blend"
        return None if work.count * work.length or work.column_sums else "there are no elements"

    def preference(self, work: Work) -> float:
        if work.count * work.length < WORTH_STAGING:
            return 1
        (first, *sizes), strides = zip(*work.along, *work.kept, strict=True)
        for slot, itemsize in enumerate(work.itemsizes):
            own = tuple(each[slot] for each in strides)
            if not has_runs([first - _lacks(work, slot), *sizes], own, itemsize):
                return 1
        return 5 if work.length <= 2048 else 3.5

    def guess(self, work: Work, device: Device) -> Config:
        if not work.count * work.length:
            return {}
        formula = work.formula
        floats, items = _floats(work), _most_items(work)
        blocks = 6 if floats <= 2 else 4
        if formula.rows and floats <= 1 and work.length * sum(work.itemsizes) <= 64:
            blocks *= 2  # for smaller boxes, whose rows' own operands still fit the cache
        buffers = 2 if formula.columns or work.column_sums else 1
        if formula.sums or formula.pairs or work.length <= 2 * items:
            # A larger block holds more rows, for longer runs, but fewer blocks overlap less.
            tiers = (
                (128, blocks, 128),
                (256, blocks // 2, 128),
                (256, 2, 64),
                (512, 1, 64 if work.column_sums else 32),
            )
            for (block, fewer, run), each in itertools.product(tiers, range(buffers, 0, -1)):
                config = _config("resident", block, fewer, items, each)
                if _shortest_run(work, device, config) >= (run if work.has_results else 128):
                    return config
        if formula.pairs:
            return _config("resident", 512, 1, items, 1)
        return _config("split", 128, blocks, min(items, 16) if formula.sums else items, buffers)

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        if not work.count * work.length:
            return
        shapes = (128, 6), (128, 4), (256, 2), (512, 1)
        for shape, items, buffers in itertools.product(shapes, (8, 16), (1, 2)):
            resident = _config("resident", *shape, items, buffers)
            if _shortest_run(work, device, resident) >= VECTOR_BYTES:
                yield resident
            if work.length > items and not work.formula.pairs:
                yield _config("split", *shape, items, buffers)

    def schedule(self, work: Work, device: Device, config: Config) -> Schedule:
        if not config:
            return Schedule([], parts=0)
        steps, splits, is_whole = [], 1, config["phase"] == "resident"
        if work.formula.sums and not is_whole:
            first = _jobs(work, device, config, "gathered")
            is_all = first.is_one_part and not work.has_results
            steps, splits = [_step(work, first, "streamed" if is_all else "partial")], first.parts
            if not first.is_one_part:
                steps.append(merging(work, splits, device))
            if not work.has_results:
                return Schedule(steps, splits)
        last = _jobs(work, device, config, "whole" if is_whole else "cut")
        steps.append(
            _step(work, last, "resident" if is_whole else "apply" if steps else "streamed")
        )
        return Schedule(steps, splits, parts=None if last.is_one_part else last.parts)
