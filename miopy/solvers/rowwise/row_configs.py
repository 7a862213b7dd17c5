"""How many lanes share a contiguous row, and what each holds: the first guess, and the space."""

import itertools
from collections.abc import Iterable

from miopy.plan import Config
from miopy.solvers.indexing import bucket, ceil_div, ceil_power_of_two
from miopy.solvers.rowwise.engine import MAX_SPLITS
from miopy.solvers.rowwise.work import MAX_CHUNKS, Work

ITEMS = (1, 2, 3, 4, 6, 8)
MAX_LANES = 1024
_SUMMING_BLOCKS = {128: (4, 5, 6), 256: (2, 3, 4), 512: (1, 2), 1024: (1,)}
"""How many blocks of each size `find` tries to put on a unit."""
_JOINED_LANES, _JOINED_BLOCKS = 256, 32
"""Even a small GPU holds so many at once. If not, they are right but slow."""
_SUMMED_LANES, _SUMMED_ITEMS = 128, 2
_UNIT_REGISTERS, _OTHER_REGISTERS = 2**16, 24
MAX_SUMMED_VECTORS = MAX_SPLITS * _SUMMED_LANES * _SUMMED_ITEMS


def vector_of(work: Work) -> int:
    """Sums need a thread to meet the same columns in each row."""
    return int(work.whole_vector) if work.column_sums else work.vector


def _vectors(work: Work) -> int:
    return work.length // vector_of(work)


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
    items, vector = bucket(ceil_div(_vectors(work), lanes), ITEMS), vector_of(work)
    if items is None or lanes > block or not work.column_sums:
        return None
    held = items * (ceil_div(vector * work.itemsize, 4) * work.inputs + vector * work.column_sums)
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


def _chunked(lanes: int, items: int, phase: str) -> dict[str, int | str]:
    return {"lanes": lanes, "items": items, "block": lanes, "phase": phase}


def _joined(work: Work, most_blocks: int) -> Config | None:
    """Blocks that together hold a row in their registers, if so many are enough."""
    items = 8 // work.inputs if work.inputs else 0
    if not (work.outputs and work.formula.sums and items) or work.column_sums:
        return None
    is_held = _JOINED_LANES * items < _vectors(work) <= _JOINED_LANES * items * most_blocks
    is_served = is_held and work.count <= MAX_SPLITS
    return _chunked(_JOINED_LANES, items, "joined") if is_served else None


def _narrow_guess(work: Work) -> Config | None:
    """For sums on rows that are not whole vectors. Narrow loads need many threads."""
    lanes = ceil_power_of_two(ceil_div(_vectors(work), 2 if vector_of(work) == 4 else 8))
    lanes = min(lanes, MAX_LANES)
    block = max(lanes, 128)
    tries = (_summing(work, lanes, block, n // block) for n in (1024, 512) if n >= block)
    return next(filter(None, tries), None)


def _resident_guess(work: Work) -> Config | None:
    vectors, formula = _vectors(work), work.formula
    if vectors <= 4 and not work.is_ragged:
        return _resident(work, ceil_power_of_two(vectors))
    items = 4 if work.inputs <= 2 else 2
    lanes = ceil_power_of_two(ceil_div(vectors, items))
    is_light = work.itemsize * work.inputs <= 2
    if is_light and work.inputs and 4 * vectors < 3 * items * lanes:  # too few bytes in flight
        lanes //= 2
    # Four lanes' vectors fill two sectors. Edges need more lanes, unless one input is all there is.
    lanes = max(lanes, 8 if work.is_ragged and len(work.itemsizes) > 1 else 4)
    buckets = ITEMS if formula.rows or formula.columns or items < 4 else (4, 8)
    # Each block of a total takes a ticket, so as a rule fewer and larger ones do better.
    is_quick = work.is_ragged or (is_light and not formula.gathers)
    block = 256 if formula.totals and not is_quick else 128
    # The more blocks share a compute unit, the better their phases overlap. A row that takes one
    # pass only gains nothing by staying in registers.
    widths = (256, 512, MAX_LANES) if work.outputs and formula.sums else (256,)
    tries = (_resident(work, min(lanes, widest), block, buckets) for widest in widths)
    return next(filter(None, tries), None)


def _chunked_guess(work: Work) -> Config:
    vectors = _vectors(work)
    # Columns, and the edges of 16-bit rows, take the registers that joining needs.
    is_plain = not ((work.is_ragged and work.itemsize == 2) or work.formula.columns)
    if is_plain and vectors * work.inputs > 12288 and (joined := _joined(work, _JOINED_BLOCKS)):
        return joined
    # With few, wide blocks the rows in flight are few, and their second read hits the cache.
    lanes, items = MAX_LANES if work.outputs and work.formula.sums else 256, 4
    if not work.outputs:  # with rows to spare, short chunks waste less of the last one
        lanes = 128 if vectors <= 4096 and work.count >= 1024 else 256
        items = 4 if work.inputs == 1 else 2
    # So wide a block has no registers for the pieces of two inputs' and their columns' vectors.
    spills = lanes == MAX_LANES and work.is_ragged and work.inputs > 1 and work.formula.columns
    if not spills and work.phase(ceil_div(vectors, items * lanes), work.count, lanes) == "streamed":
        return _chunked(lanes, items, "streamed")
    return _chunked(256, 4, "split")


def guess(work: Work) -> Config:
    if not work.column_sums:
        return _resident_guess(work) or _chunked_guess(work)
    items = min(_SUMMED_ITEMS * work.vector // vector_of(work), 8)
    chunked = _chunked(_SUMMED_LANES, items, "split" if work.formula.sums else "streamed")
    return (_narrow_guess if work.is_ragged else _summing_guess)(work) or chunked | {"blocks": 5}


def gathering(work: Work) -> Config:
    """The first pass where the second sums columns. It need not keep to them."""
    return _chunked(256, 4 if work.column_sums == 1 and work.inputs <= 2 else 2, "partial")


def space(work: Work) -> Iterable[Config]:
    vectors = _vectors(work)
    for lanes in (2**n for n in range(ceil_power_of_two(vectors).bit_length())):
        for block, counts in _SUMMING_BLOCKS.items():
            yield from filter(None, (_summing(work, lanes, block, each) for each in counts))
        for block in (128, 256) if lanes < 256 else (lanes,):
            if not work.column_sums and (resident := _resident(work, lanes, block)):
                yield resident
    yield from filter(None, [_joined(work, _JOINED_LANES)])
    for lanes, items in itertools.product((128, 256, 512, 1024), (2, 4, 8)):
        chunks = ceil_div(vectors, lanes * items)
        if chunks > 1 and items * work.inputs <= 8 and not work.column_sums:
            if chunks <= MAX_CHUNKS or not work.formula.sums:
                yield _chunked(lanes, items, "streamed")
            if work.formula.sums and work.count <= 4096:
                yield _chunked(lanes, items, "split")
