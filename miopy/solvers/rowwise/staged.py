"""Short rows and rows of a small stride, through shared memory."""

import itertools
from collections.abc import Iterable

from miopy.plan import Config, Device, Scalar
from miopy.solvers.indexing import (
    below_bucket,
    bucket,
    ceil_div,
    ceil_power_of_two,
    divisor,
    gcd,
    lcm,
)
from miopy.solvers.rowwise.engine import RowSolver
from miopy.solvers.rowwise.work import Walk, Work

ITEMS = (2, 4, 8, 16, 24, 32)
MAX_MEMBERS = 32
"""The lanes that share a row are within one wave."""
STAGE_BYTES = 32 * 1024


def _least_rows(work: Work) -> int:
    """The fewest rows that fill whole vectors with nothing of other rows between them."""
    return work.width * work.vector // gcd(work.width * work.length, work.vector)


def _config(work: Work, members: int, copies: int, block: int) -> Config | None:
    capacity = block * copies * work.vector
    items = bucket(ceil_div(work.length, members), ITEMS if members == 1 else (8, 16, 32))
    too_large = capacity * work.itemsize * max(work.inputs, work.outputs) > STAGE_BYTES
    if items is None or too_large or capacity < _least_rows(work) * work.length:
        return None
    return {"members": members, "items": items, "copies": copies, "block": block}


def _guess(work: Work) -> Config | None:
    members = 1 if work.length <= 24 else ceil_power_of_two(ceil_div(work.length, 16))
    sizes = [(4, 256), (8, 256)] if members > 1 else [(4, 256)]
    if work.width == 1:  # operands for each row are more to set up for each tile
        sizes.insert(0, (8 if work.formula.rows and work.inputs <= 1 else 4, 128))
    configs = (_config(work, min(members, MAX_MEMBERS), *size) for size in sizes)
    return next(filter(None, configs), None)


class Staged(RowSolver):
    def obstacle(self, work: Work) -> str | None:
        if not work.is_dense:
            return "the operands are not dense in one layout"
        if len(set(work.itemsizes)) > 1:
            return "the operands' elements differ in size"
        if work.blends:
            return "it does not blend"
        if work.length < 2 or _guess(work) is None:
            return "the rows are too short, too long or too far apart for shared memory"
        return None

    def preference(self, work: Work) -> float:
        return 5

    def guess(self, work: Work, device: Device) -> Config:
        config = _guess(work)
        assert config
        return config

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        members = [m for m in (1, 2, 4, 8, 16, MAX_MEMBERS) if m == 1 or 4 * m <= work.length]
        every = itertools.product(members, (2, 4, 8), (128, 256))
        return filter(None, (_config(work, *each) for each in every))

    def walk(self, work: Work, config: Config) -> Walk:
        members, items, copies, block = (
            int(config[k]) for k in ("members", "items", "copies", "block")
        )
        rows, least = block * copies * work.vector // work.length, _least_rows(work)
        # A batch that is mostly idle still waits for its rows' targets, so take whole ones.
        step = lcm(least, block // members)
        rows -= rows % (step if step <= rows else least)
        batching = (
            Scalar(rows, "int32"),
            Scalar(members.bit_length() - 1, "int32"),
            divisor(work.width, True),
        )
        return Walk(
            "staged",
            {
                "BLOCK": block,
                "ITEMS": items,
                "COPIES": copies,
                "VECTOR": work.vector,
                "ALONE": members == 1,
                "MIN_ITEMS": below_bucket(items, ITEMS) + 1 if members == 1 else 0,
                "CONTIGUOUS": work.width == 1,
            },
            work.kept,
            tiles=ceil_div(work.count, rows),
            arguments=[batching],
        )
