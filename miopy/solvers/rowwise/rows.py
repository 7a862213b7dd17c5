"""Rows along the innermost dim."""

import math
from collections.abc import Iterable

from miopy.plan import Config, Device, Scalar
from miopy.solvers.indexing import Dim, ceil_div, divisor, joined
from miopy.solvers.rowwise import row_configs
from miopy.solvers.rowwise.engine import MAX_SPLITS, RegisterSolver
from miopy.solvers.rowwise.row_configs import MAX_SUMMED_VECTORS, vector_of
from miopy.solvers.rowwise.work import MAX_TERMS, Walk, Work

_ENOUGH_JOBS = 512
"""A constant, since it decides whether there is a second kernel."""


def _blocks_a_unit(work: Work, block: int, items: int, phase: str) -> int:
    """Left to itself, the compiler may take a few registers more than let so many share a unit."""
    if phase == "joined":
        return 3
    only_maps = not work.formula.sums and work.inputs == 1
    return 2 if block == 512 else 5 if only_maps and (block, items) == (256, 4) else 0


def _writes_whole_sums(work: Work, jobs: int) -> bool:
    """Whether one block takes all the rows, for its chunk of the columns."""
    if not work.column_sums or jobs < _ENOUGH_JOBS:
        return False
    dim, *others = joined((Dim(n, s[-work.column_sums :]) for n, s in work.by_column), 1)
    is_dense = not others and all(stride == 1 for stride in dim.strides)
    return is_dense and work.count // work.sets <= MAX_TERMS


def _suits_groups(work: Work) -> bool:
    """The solvers of channels are better at long ones, unless those are very many channels."""
    is_held = work.length * work.inputs <= 4096 * work.vector
    return work.length >= 64 and (is_held or (work.run > 1 and work.length // work.run > 4096))


class Rows(RegisterSolver):
    def obstacle(self, work: Work) -> str | None:
        if not (work.has_contiguous_rows and work.run):
            return "the rows are not contiguous in every operand"
        if work.along[0].size < work.vector or not work.count:
            return "there is no row of a vector's length"
        if work.formula.pairs:
            return "it pairs no elements"
        if work.column_sums:
            fits = work.length // vector_of(work) <= MAX_SUMMED_VECTORS and work.sets <= MAX_SPLITS
            return None if fits and work.run == 1 else "it sums no columns of such rows"
        return "the rows are too long" if work.is_too_long else None

    def preference(self, work: Work) -> float:
        if work.run > 1 or (work.has_rivals and not work.formula.columns):
            return 6.5 if _suits_groups(work) else 3
        if work.column_sums and work.is_ragged:  # boxes do better than few, narrow loads
            least = 256 if vector_of(work) > 1 else 2**13 if work.itemsize == 4 else math.inf
            return 6 if work.length >= least else 3
        least = 24 if work.formula.gathers else 256 if work.formula.columns else 64
        idles_lanes = work.length < 64 and (work.length // work.vector).bit_count() > 1
        are_apart = work.sets > 1 and work.length * work.itemsize < 256
        is_poor = work.column_sums and (idles_lanes or are_apart)
        return 4 if (work.is_ragged and work.length < least) or is_poor else 6

    def guess(self, work: Work, device: Device) -> Config:
        return row_configs.guess(work)

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        return row_configs.space(work)

    def gathering(self, work: Work, device: Device, config: Config) -> Walk:
        return self.walk(work, device, row_configs.gathering(work) if work.column_sums else config)

    def walk(self, work: Work, device: Device, config: Config) -> Walk:
        lanes, items, block = (int(config[key]) for key in ("lanes", "items", "block"))
        blocks, phase = int(config.get("blocks", 0)), str(config["phase"])
        skews = (s - dim.strides[work.anchor] for dim in work.kept for s in work.strides(dim))
        # Wide rows barely feel the test for edges, so one kernel serves both kinds. Columns would.
        is_tight = work.formula.rows or work.formula.columns or blocks or phase == "joined"
        may_share = lanes >= 64 and not is_tight
        # Unpacking at each use spares registers, but two sums are short of instructions already.
        is_crowded = items * work.inputs > 4 or blocks > 0
        if blocks and work.column_sums > 1:
            is_crowded = items * work.inputs > 6
        is_sparse = phase == "resident" and 0 < block * blocks <= 512
        blocks_a_unit = blocks or _blocks_a_unit(work, block, items, phase)
        vector = work.vector if phase == "partial" else vector_of(work)
        sets = work.sets if work.column_sums else 1
        chunks = ceil_div(work.length // vector, lanes * items)
        has_whole_sums = _writes_whole_sums(work, sets * chunks)
        sharing = divisor(sets), divisor(work.run, narrow=True)
        return Walk(
            "rows",
            {
                "BLOCK": block,
                "LANES": lanes,
                "ITEMS": items,
                "VECTOR": vector,
                "RAGGED": may_share or vector > work.whole_vector,
                "IN_STEP": not any(skew % vector for skew in skews),
                "VARIES": work.varies(work.kept[0]),
                "SUMS_TO_PARTS": not has_whole_sums,
                "LOOKS_AHEAD": work.column_sums > 1 and lanes >= 64 and is_sparse,
                "BLOCKS_A_UNIT": blocks_a_unit,
                "PACKED": work.itemsize == 2 and is_crowded,
            },
            work.kept,
            tiles=ceil_div(work.count // sets, block // lanes) * sets,
            chunks=chunks,
            phase=phase,
            summing_blocks=blocks,
            has_whole_sums=has_whole_sums,
            steps=2,
            rounds=2 if work.has_results else 1,
            arguments=[sharing, Scalar(device.compute_units * blocks_a_unit, "int32")],
        )
