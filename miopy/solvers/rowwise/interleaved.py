"""Long rows along an outer dim, with an inner size too small or too odd for vectors across it."""

import itertools
from collections.abc import Iterable

from miopy.plan import Config, Device, Scalar
from miopy.solvers.indexing import ceil_div, divisor
from miopy.solvers.rowwise.engine import RegisterSolver
from miopy.solvers.rowwise.work import Walk, Work

MAX_WIDTH = 128
MIN_SLAB = 4096


def _threads(work: Work, block: int) -> int:
    return block - block % work.width


def _chunks(work: Work, items: int, block: int) -> int:
    """A slab may start up to a vector after an aligned address."""
    slab = work.length * work.width
    lead_in = work.vector - 1 if slab % work.vector else 0
    return ceil_div(slab + lead_in, items * _threads(work, block) * work.vector)


def _config(work: Work, items: int, block: int) -> Config:
    phase = work.phase(_chunks(work, items, block), work.count // work.width, block)
    return {"items": items, "block": block, "phase": phase}


class Interleaved(RegisterSolver):
    def obstacle(self, work: Work) -> str | None:
        if not work.is_dense:
            return "the operands are not dense in one layout"
        if not 1 < work.width <= MAX_WIDTH or work.length * work.width < MIN_SLAB:
            return f"it needs 2 to {MAX_WIDTH} rows that interleave over {MIN_SLAB} elements"
        return super().obstacle(work)

    def preference(self, work: Work) -> float:
        if work.has_rivals:
            return 2.5
        if not work.formula.sums:  # each block would take up all its rows for one chunk's sake
            return 3
        # Columns suit shorter rows, and widths that leave none of their lanes idle.
        is_long = work.length * work.width >= 8 * MIN_SLAB and work.length > 1024
        return 7 if is_long and (work.width % work.vector or work.width.bit_count() > 1) else 4

    def guess(self, work: Work, device: Device) -> Config:
        return _config(work, 4 if work.itemsize * work.inputs <= 2 else 2, 256)

    def space(self, work: Work, device: Device) -> Iterable[Config]:
        return (_config(work, *each) for each in itertools.product((2, 4), (128, 256)))

    def walk(self, work: Work, device: Device, config: Config) -> Walk:
        items, block = int(config["items"]), int(config["block"])
        threads = _threads(work, block)
        members = threads * work.vector // work.width
        return Walk(
            "interleaved",
            {"BLOCK": block, "ITEMS": items, "VECTOR": work.vector},
            work.kept,
            tiles=work.count // work.width,
            chunks=_chunks(work, items, block),
            phase=str(config["phase"]),
            steps=2,
            arguments=[
                (
                    divisor(work.width, narrow=True),
                    Scalar(threads, "int32"),
                    Scalar(members, "int32"),
                )
            ],
        )
