"""Rows along an outer dim, and rows of any strides."""

import itertools
from collections.abc import Iterable, Sequence

from miopy.plan import Config, Device
from miopy.solvers.indexing import (
    below_bucket,
    bucket,
    ceil_div,
    ceil_power_of_two,
    gcd,
    int32s,
    log2_up_to,
)
from miopy.solvers.rowwise.engine import RegisterSolver
from miopy.solvers.rowwise.work import Walk, Work

ITEMS = (2, 4, 6, 8, 12, 16, 24, 32)
BLOCKS = (128, 256, 512, 1024)


def _registers(work: Work, vector: int, items: int) -> int:
    """How many registers a thread's elements take."""
    return items * ceil_div(vector * work.itemsize, 4) * max(work.inputs, 1)


def _config(vector: int, items: int, lanes: int, block: int, phase: str) -> Config:
    return {"vector": vector, "items": items, "lanes": lanes, "block": block, "phase": phase}


def _resident(work: Work, vector: int, members: int, block: int) -> Config | None:
    items = bucket(ceil_div(work.length, members), ITEMS)
    if items is None or members > block:
        return None
    if _registers(work, vector, items) > (32 if block == 1024 else 64):
        return None
    return _config(vector, items, block // members, block, "resident")


def _chunked(work: Work, vector: int, items: int, lanes: int, block: int) -> Config:
    lanes = min(lanes, ceil_power_of_two(work.count // vector))
    chunks = ceil_div(work.length, items * block // lanes)
    phase = work.phase(chunks, ceil_div(work.count, vector * lanes), block)
    return _config(vector, items, lanes, block, phase)


def _is_aligned(work: Work) -> bool:
    """Whether a tile's lines begin and end with whole 32-byte sectors."""
    return work.width * work.itemsize % 32 == 0


def _tile(work: Work, vector: int, block: int, choices: Sequence[int]) -> Config | None:
    """The widest tile that holds the rows with one of `choices` as a thread's items."""
    for members, items in itertools.product((2**n for n in range(block.bit_length())), choices):
        if members * items >= work.length and (members > 1 or len(choices) > 1):
            return _config(vector, items, block // members, block, "resident")
    return None


def _best_resident(work: Work, vector: int) -> Config | None:
    """The smallest block whose tile has long enough lines, if any holds the rows.

    A line of 128 bytes is enough if it is aligned. If not, two blocks write the sectors at its
    ends, and that cost fades slowly. A block of 1024 is alone on its compute unit, where nothing
    overlaps its phases, so it is the last resort.
    """
    # With one input, eight rows' statistics leave too few registers for the elements in flight.
    vector, block = (4, 128) if vector == 8 and work.inputs == 1 else (vector, 256)
    access, width = vector * work.itemsize, ceil_power_of_two(work.kept[0].size * work.itemsize)
    tallest = 32 // _registers(work, vector, 1)
    # Single 16-bit elements cost so many instructions that sharing rows is worth avoiding.
    most = tallest if access == 2 else min(tallest, 48 // vector, 16)
    short = [items for items in ITEMS if most // 4 <= items <= most and (items != 6 or most <= 8)]
    tiers = [
        (block, short, 128 if _is_aligned(work) else block // 2 * access),
        (2 * block, [tallest], 128),
        (512, [tallest], 128),
    ]
    if work.formula.sums:  # or else there is no second read to spare
        if access == 8 and work.itemsize * work.inputs == 2:  # packed, half as many again just fit
            tiers.append((512, [3 * tallest // 2], 64))
        tiers.append((1024, [tallest], 32))
    for threads, choices, line in tiers:
        config = _tile(work, vector, threads, choices)
        if config and int(config["lanes"]) * access >= min(line, width):
            return config
    return None


def _with_row_operands(work: Work, vector: int) -> Config | None:
    """Those cost something for each row that a thread has a part of: take few, long parts."""
    vector = min(vector, max(8 // work.itemsize // ceil_power_of_two(work.inputs), 1))
    block = 256 if vector == 1 and work.inputs <= 1 else 128
    if work.length <= 32:
        return _resident(work, vector, 1, block)
    if not work.outputs:
        items = 12
        if work.itemsize * work.inputs == 2:  # whichever count leaves the last chunk fuller
            vector, items = min(vector, 2), 20 if -work.length % 20 < -work.length % 16 else 16
        members = 1 << log2_up_to(8, max(2**17 * vector // (work.count or 1), 1))
        config = _chunked(work, vector, items, block // members, block)
        # With so many loads in flight, half the usual threads fill the device.
        chunks = ceil_div(work.length, items * members)
        is_enough = work.phase(chunks, work.count // vector, 2 * members) == "streamed"
        return {**config, "phase": "streamed"} if is_enough else config
    if work.length <= 256:
        block = 256 if work.inputs > 1 and not work.formula.sums else block
        return _resident(work, min(vector, 2), ceil_power_of_two(ceil_div(work.length, 32)), block)
    return None


def _looks_ahead(work: Work, config: Config) -> bool:
    """Whether a unit has few bytes in flight: its loads are narrow and few, or its block alone."""
    if work.inputs * work.itemsize != 2 or work.formula.rows or config["phase"] != "resident":
        return False
    is_slight = (config["vector"], config["items"]) == (2, 12)
    return config["block"] == 1024 or (is_slight and config["lanes"] != config["block"])


class Columns(RegisterSolver):
    def obstacle(self, work: Work) -> str | None:
        if not work.is_contiguous(work.kept[0]) or not work.length:
            return "neighbouring rows are not side by side in every operand"
        return super().obstacle(work)

    def preference(self, work: Work) -> float:
        is_wide = work.kept[0].size * work.itemsize >= (32 if _is_aligned(work) else 128)
        if work.has_rivals:  # which are better at rows that they too must read twice
            return 7.5 if is_wide and work.length <= 256 else 2.5
        if not is_wide:
            return 3
        # A thread with one tiny row has too few bytes in flight, and boxes do better.
        is_bare = not (work.formula.rows or work.formula.columns)
        is_tiny = work.length * work.itemsize * work.inputs <= 16
        return 4.5 if is_bare and is_tiny and self.widest(work) == 1 else 6

    def widest(self, work: Work) -> int:
        """The most rows that one aligned access reaches."""
        steps = [s for dim in (*work.kept[1:], *work.along) for s in work.strides(dim)]
        return gcd(work.vector, work.kept[0].size, *steps)

    def guess(self, work: Work, device: Device) -> Config:
        vector = self.widest(work)
        if work.formula.rows and (config := _with_row_operands(work, vector)):
            return config
        if vector < work.vector:
            vector = min(vector, 2)
        if config := _best_resident(work, vector):
            return config
        access = vector * work.itemsize
        line, block = (128, 256) if _is_aligned(work) else (128 * access, 512)
        lanes = min(line // access, ceil_power_of_two(work.kept[0].size // vector))
        return _chunked(work, vector, 4 if access > 4 else 8, lanes, block)

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        widest = self.widest(work)
        row_bytes = min(work.kept[0].size * work.itemsize, 32)
        for vector, block in itertools.product(
            {widest, max(widest // 2, 1), min(widest, 2), min(widest, 4 // work.itemsize)}, BLOCKS
        ):
            for members in (2**n for n in range(ceil_power_of_two(work.length).bit_length())):
                config = _resident(work, vector, members, block)
                enough = members == 1 or work.length > 2 * members
                if config and enough and block // members * vector * work.itemsize >= row_bytes:
                    yield config
        if work.length <= 32:
            return
        seen = []
        for items, segment, block in itertools.product(
            (4, 8, 16, 32), (64, 128, 256, 512), BLOCKS[1:]
        ):
            lanes = min(segment // (widest * work.itemsize), block)
            config = _chunked(work, widest, items, lanes, block)
            if _registers(work, widest, items) <= 32 and config not in seen:
                seen.append(config)
                yield config

    def walk(self, work: Work, device: Device, config: Config) -> Walk:
        vector, items, lanes, block = (
            int(config[k]) for k in ("vector", "items", "lanes", "block")
        )
        inner, *outer = work.kept
        chunks = max(ceil_div(work.length, items * block // lanes), 1)
        # Items that every thread has need no test. Only a few such counts are compiled in.
        counts = [below_bucket(items, ITEMS) + 1] * (lanes == block) + [items // 2, 0]
        held = work.length // (block // lanes) if config["phase"] == "resident" else 0
        return Walk(
            "columns",
            {
                "BLOCK": block,
                "ITEMS": items,
                "VECTOR": vector,
                "ALONE": lanes == block,
                "LOOKS_AHEAD": _looks_ahead(work, config),
                "MIN_ITEMS": next(least for least in counts if least <= held)
                if items > 8 or lanes == block
                else 0,
                "PACKED": work.itemsize == 2 and vector > 1 and items * vector * work.inputs > 48,
            },
            [inner.by(vector), *outer],
            tiles=ceil_div(work.count, vector * lanes),
            chunks=chunks,
            phase=str(config["phase"]),
            steps=2 if work.itemsize == 4 and work.formula.sums else 4,
            arguments=[
                inner.strides,
                *int32s([lanes.bit_length() - 1, device.compute_units * (1024 // block)]),
            ],
        )


class Strided(Columns):
    """Any length and strides, an element a lane."""

    def obstacle(self, work: Work) -> str | None:
        return RegisterSolver.obstacle(self, work)

    def preference(self, work: Work) -> float:
        return 2

    def guess(self, work: Work, device: Device) -> Config:
        row_stride, neighbour = (
            abs(dims[0].strides[work.anchor]) for dims in (work.along, work.kept)
        )
        members = min(ceil_power_of_two(ceil_div(work.length, 8)), 256)
        if row_stride >= neighbour:  # neighbouring rows, not members, should be neighbouring lanes
            members = 1 if work.length <= 32 else min(members, 8)
        lanes = 256 // members
        if work.length <= 8 * members or not work.count:
            return _config(1, 8, lanes, 256, "resident")
        return _chunked(work, 1, 8, lanes, 256)

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        configs = [_chunked(work, 1, 8, lanes, 256) for lanes in (1, 8, 32, 256) if work.count]
        return [config for i, config in enumerate(configs) if config not in configs[:i]]
