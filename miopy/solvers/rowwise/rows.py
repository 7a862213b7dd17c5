"""Rows along the innermost dim."""

import itertools
from collections.abc import Iterable

from miopy.plan import Config, Device
from miopy.solvers.indexing import bucket, ceil_div, ceil_power_of_two
from miopy.solvers.rowwise.engine import RowSolver
from miopy.solvers.rowwise.work import MAX_CHUNKS, Walk, Work

ITEMS = (1, 2, 3, 4, 6, 8)
MAX_LANES = 1024
_SUMMING_BLOCKS = {128: (4, 5, 6), 256: (2, 3, 4), 512: (1, 2), 1024: (1,)}
"""How many blocks of each size `find` tries to put on a unit."""
_UNIT_REGISTERS, _OTHER_REGISTERS = 2**16, 24


def _vectors(work: Work) -> int:
    return work.length // work.vector


def _resident(
    work: Work, lanes: int, block: int = 128, buckets: Iterable[int] = ITEMS
) -> Config | None:
    """The config that holds a whole row in so many lanes, if 32 registers each are enough."""
    items = bucket(ceil_div(_vectors(work), lanes), buckets)
    if items is None or items * work.inputs > 8 or lanes > MAX_LANES:
        return None
    return {"lanes": lanes, "items": items, "block": max(lanes, block), "phase": "resident"}


def _summing(work: Work, lanes: int, block: int, blocks: int) -> Config | None:
    """A resident config that sums the columns too, with so many blocks on a unit, if that fits."""
    items = bucket(ceil_div(_vectors(work), lanes), ITEMS)
    if items is None or lanes > block or work.is_ragged or not work.column_sums:
        return None
    held = items * (4 * work.inputs + work.vector * work.column_sums)
    if held + _OTHER_REGISTERS > _UNIT_REGISTERS // (block * blocks):
        return None
    return {"lanes": lanes, "items": items, "block": block, "phase": "resident", "blocks": blocks}


def _summing_guess(work: Work) -> Config | None:
    """Few threads with many registers do best, but more are needed where each holds little."""
    vectors = _vectors(work)
    lanes = ceil_power_of_two(vectors)
    if vectors <= 4 or 3 * lanes < 4 * vectors <= 128:
        return _summing(work, lanes, 512, 2)
    lanes = min(max(lanes // 4, 4), 512)
    block, crowds = max(lanes, 128), [512]
    if work.column_sums > 1 and work.itemsize == 4:
        crowds = [768, 640, 512]
    elif work.column_sums > 1:
        block = 256 if lanes <= 32 else block
    elif lanes >= 32 and vectors <= 3 * lanes:
        crowds = [768 if 2 * vectors <= 5 * lanes and work.inputs <= 2 else 640, 512]
    wider = max(2 * lanes, block)
    tries = [(lanes, block, threads // block) for threads in crowds]
    tries.append((2 * lanes, wider, max(512 // wider, 1)))
    return next(filter(None, (_summing(work, *each) for each in tries)), None)


def _chunked(lanes: int, items: int, phase: str) -> Config:
    return {"lanes": lanes, "items": items, "block": lanes, "phase": phase}


def _blocks_a_unit(work: Work, block: int, items: int) -> int:
    """Left to itself, the compiler may take a few registers more than let so many share a unit."""
    only_maps = not work.formula.sums and work.inputs == 1
    return 2 if block == 512 else 5 if only_maps and (block, items) == (256, 4) else 0


class Rows(RowSolver):
    def obstacle(self, work: Work) -> str | None:
        if not work.has_contiguous_rows:
            return "the rows are not contiguous in every operand"
        if work.length < work.vector or not work.count:
            return "there is no row of a vector's length"
        return None

    def preference(self, work: Work) -> float:
        is_short = work.length < (24 if work.formula.gathers else 64 if work.formula.rows else 256)
        return 4 if work.is_ragged and is_short else 6

    def guess(self, work: Work, device: Device) -> Config:
        vectors = _vectors(work)
        if work.column_sums and (summing := _summing_guess(work)):
            return summing
        if vectors <= 4 and not work.is_ragged:
            return _resident(work, ceil_power_of_two(vectors)) or {}
        # Four lanes' vectors fill two sectors, and a ragged row's edges need more lanes.
        items = 4 if work.inputs <= 2 else 2
        for_edges = work.vector if work.formula.gathers else 8
        lanes = max(ceil_power_of_two(ceil_div(vectors, items)), for_edges if work.is_ragged else 4)
        # Two blocks of 512 on a compute unit overlap their phases, as one of 1024 cannot. A row
        # that takes one pass only gains nothing by staying in registers.
        buckets = ITEMS if work.formula.rows or work.formula.columns or items < 4 else (4, 8)
        two_passes = work.outputs and work.formula.sums
        # Each block of a total takes a ticket, so as a rule fewer and larger ones do better.
        is_light = work.itemsize * work.inputs <= 2 and not work.formula.gathers
        block = 256 if work.formula.totals and not (is_light or work.is_ragged) else 128
        for widest in (512, MAX_LANES) if two_passes else (256,):
            if resident := _resident(work, min(lanes, widest), block, buckets):
                return resident
        # With few, wide blocks the rows in flight are few, and their second read hits the cache.
        lanes, items = MAX_LANES if two_passes else 256, 4
        if not work.outputs:  # with rows to spare, short chunks waste less of the last one
            lanes = 128 if vectors <= 4096 and work.count >= 1024 else 256
            items = 4 if work.inputs == 1 else 2
        if work.phase(ceil_div(vectors, items * lanes), work.count, lanes) == "streamed":
            return _chunked(lanes, items, "streamed")
        return _chunked(256, 4, "split")

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        vectors = _vectors(work)
        for lanes in (2**n for n in range(ceil_power_of_two(vectors).bit_length())):
            for block, counts in _SUMMING_BLOCKS.items():
                yield from filter(None, (_summing(work, lanes, block, each) for each in counts))
            for block in (128, 256) if lanes < 256 else (lanes,):
                if resident := _resident(work, lanes, block):
                    yield resident
        for lanes, items in itertools.product((128, 256, 512, 1024), (2, 4, 8)):
            chunks = ceil_div(vectors, lanes * items)
            if chunks > 1 and items * work.inputs <= 8:
                if chunks <= MAX_CHUNKS or not work.formula.sums:
                    yield _chunked(lanes, items, "streamed")
                if work.formula.sums and work.count <= 4096:
                    yield _chunked(lanes, items, "split")

    def walk(self, work: Work, config: Config) -> Walk:
        lanes, items, block = (int(config[key]) for key in ("lanes", "items", "block"))
        blocks = int(config.get("blocks", 0))
        skews = (s - dim.strides[work.anchor] for dim in work.kept for s in work.strides(dim))
        # Wide rows barely feel the test for edges, so one kernel serves both kinds. Columns would.
        may_share = lanes >= 64 and not (work.formula.rows or work.formula.columns or blocks)
        # Unpacking at each use spares registers, but two sums are short of instructions already.
        is_crowded = items * work.inputs > 4 or blocks > 0
        if blocks and work.column_sums > 1:
            is_crowded = items * work.inputs > 6
        return Walk(
            "rows",
            {
                "BLOCK": block,
                "LANES": lanes,
                "ITEMS": items,
                "VECTOR": work.vector,
                "RAGGED": may_share or work.is_ragged,
                "IN_STEP": not any(skew % work.vector for skew in skews),
                "LOOKS_AHEAD": work.column_sums > 1 and lanes >= 64 and 0 < block * blocks <= 512,
                "SUMS_COLUMNS": blocks > 0,
                "BLOCKS_A_UNIT": blocks or _blocks_a_unit(work, block, items),
                "PACKED": work.itemsize == 2 and is_crowded,
            },
            work.kept,
            tiles=ceil_div(work.count, block // lanes),
            chunks=ceil_div(_vectors(work), lanes * items),
            phase=str(config["phase"]),
            summing_blocks=blocks,
        )
