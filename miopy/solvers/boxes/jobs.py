"""From a cutting to its launch: the host's side of boxes/job.hip and boxes/fold.hip."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence

from miopy import symbolic
from miopy.plan import Argument, Device
from miopy.solvers.boxes.banks import Seating, best_seating
from miopy.solvers.boxes.brief import WORTH_STAGING, Brief
from miopy.solvers.boxes.cutting import ITEMS, cut_of
from miopy.solvers.boxes.stage import Lines, bits, unstaged
from miopy.solvers.indexing import (
    MAX_GRID,
    below_bucket,
    ceil_div,
    clamped,
    divisor,
    index,
    int32s,
    small_divisor,
    teams,
)

_UNIT_REGISTERS, _OTHER_REGISTERS, _MOST_REGISTERS = 2**16, 48, 128
_ENOUGH_JOBS = 1024
"""A constant, since it decides whether there is a second kernel."""


@symbolic.opaque
def _parts(fixed: int, moving: int, wave: int, most_steps: int) -> int:
    """One wave of blocks if that can fill the device, and else several."""
    parts = wave // fixed if 6 * (wave % fixed) <= wave else ceil_div(3 * wave, fixed)
    return ceil_div(moving, min(ceil_div(moving, parts), most_steps))


class Jobs:
    """The boxes of one launch, dealt among its blocks.

    `slots` has, for each slot of the launch, the place of its tensor among the held ones, if any.
    A thread meets at most `most_terms` rows in a job, or chunks if it gathers. With `totals`, each
    block ends with a sum that takes a ticket.
    """

    def __init__(
        self,
        brief: Brief,
        device: Device,
        slots: Sequence[int | None],
        is_narrow: bool,
        most_terms: int,
        totals: bool,
    ) -> None:
        cut, means = cut_of(brief), brief.means
        assert cut
        self.brief, self._cut, self._slots, self._is_narrow = brief, cut, slots, is_narrow
        self._along = along = brief.along or (cut.item_dim,)
        self._kept = kept = [dim for dim in brief.dims if dim not in along]
        self._lines = [Lines.of(held, brief.sizes, cut.extents) for held in brief.held]

        # The teams take whole sets of columns, so that each one's rows all have the same.
        columns = cut.extent(dim for dim in kept if dim in brief.varying)
        self._teams = clamped(cut.extent(kept), 1, means.block // cut.members) // columns * columns
        self._rounds = int(ceil_div(cut.extents[cut.item_dim], cut.turns * cut.items))
        most_steps = ceil_div(most_terms, self._rounds * ceil_div(cut.extent(kept), self._teams))

        moving = brief.moving(along)
        self._boxes = [ceil_div(n, e) for n, e in zip(brief.sizes, cut.extents, strict=True)]
        self._fixed = math.prod(n for dim, n in enumerate(self._boxes) if dim not in moving)
        self._moves = math.prod(self._boxes[dim] for dim in moving)
        sums = brief.folds or brief.rows == "gathered"
        self.is_one_part = sums and (
            self._moves == 1 or (self._fixed >= _ENOUGH_JOBS and self._moves <= most_steps)
        )
        """Whether each job's sums are complete."""
        # A block that keeps nothing from box to box does best with one.
        lasts = sums or totals or brief.varying or means.buffers > 1
        wave = device.compute_units * self._blocks_a_unit
        self.parts = self._moves
        if lasts:
            self.parts = (
                1 if self.is_one_part else _parts(self._fixed, self._moves, wave, most_steps)
            )
        self.grid = clamped(self._fixed * self.parts, 1, MAX_GRID)

        sizes = (lines.bytes * brief.copies(lines.held, along) for lines in self._lines)
        *self._starts, staged = itertools.accumulate(sizes, initial=0)
        self._folded = self._teams * cut.of_one_round.extent(along)
        self.shared_bytes: int = symbolic.call(max, staged, 4 * self._folded * brief.folds)
        self._seating = self._seat()

    @property
    def _blocks_a_unit(self) -> int:
        """As far as the registers allow, by what a thread keeps for each of its items."""
        brief, items = self.brief, self._cut.items
        kept = sum(held.is_read for held in brief.held) + 2 * brief.folds
        registers = min(kept * items * brief.height(items) + _OTHER_REGISTERS, _MOST_REGISTERS)
        return clamped(_UNIT_REGISTERS // (brief.means.block * registers), 1, brief.means.blocks)

    def _seat(self) -> Seating:
        brief, widest = self.brief, min(self._cut.members, self.brief.means.wave_size)
        if math.prod(brief.sizes) < WORTH_STAGING:
            return Seating(widest)
        tensors = tuple((each.held.layout.itemsize, (*each.pitches,)) for each in self._lines)
        asked = self._cut, self._along, tensors, brief.means.block, widest, brief.rows == "whole"
        near, spread = symbolic.items(symbolic.call(best_seating, *asked), 2)
        return Seating(int(near), spread)

    @property
    def column_numbers(self) -> list[int]:
        """The strides of a dense array of the columns, and then its size."""
        sizes = (n if dim in self.brief.varying else 1 for dim, n in enumerate(self.brief.sizes))
        *steps, size = itertools.accumulate(sizes, operator.mul, initial=1)
        return [*(step * (dim in self.brief.varying) for dim, step in enumerate(steps)), size]

    @property
    def defines(self) -> dict[str, int | str]:
        brief, cut, along = self.brief, self._cut, self._along
        is_full = cut.turns * cut.extent(along) == cut.members * cut.extents[cut.item_dim]
        least = cut.items if self._rounds > 1 else below_bucket(cut.items, ITEMS)
        forms = [each.form(cut.item_dim, brief.moves(each.held, along)) for each in self._lines]
        shape = teams(brief.means.block, cut.members, self._seating.near)
        return {
            "BLOCK": brief.means.block,
            "BLOCKS_A_UNIT": self._blocks_a_unit,
            "BUFFERS": brief.means.buffers,
            "ITEMS": cut.items,
            "MIN_ITEMS": least * is_full,
            "HEIGHT": brief.height(cut.items),
            "ROUNDS": self._rounds,
            "TEAMS": ", ".join(str(each.value) for each in shape),
            "WHOLE": brief.rows == "whole",
            "INDEX": "i32" if self._is_narrow else "i64",
            "RANK": len(brief.sizes),
            "ITEM_DIM": cut.item_dim,
            "ALONG": bits(along),
            "SPANS": bits([dim for dim in brief.dims if cut.extents[dim] > 1]),
            "MOVING": bits(brief.moving(along)),
            "VARYING": bits(brief.varying),
            "FORMS": ", ".join("{}" if at is None else forms[at] for at in self._slots),
        }

    def arguments(self, sums: Mapping[int, Sequence[int]], part_stride: int) -> list[Argument]:
        """`sums` has the strides of each slot that a fold writes."""
        brief, cut, is_narrow = self.brief, self._cut, self._is_narrow

        def placement(slot: int, at: int | None) -> Argument:
            if at is None:
                return unstaged(sums.get(slot, [0] * len(brief.sizes)), is_narrow)
            copies = brief.copies(brief.held[at], self._along)
            return self._lines[at].placement(self._starts[at], copies, brief.means.block, is_narrow)

        cutting = (
            tuple(index(size, is_narrow) for size in brief.sizes),
            tuple(divisor(count, is_narrow) for count in self._boxes),
            tuple(map(small_divisor, cut.extents)),
        )
        boxes = (
            cutting,
            *(divisor(count, is_narrow) for count in (self._fixed, self.parts)),
            index(self._moves, is_narrow),
            *int32s([self._teams, self._seating.spread]),
            small_divisor(cut.turns),
            tuple(itertools.starmap(placement, enumerate(self._slots))),
        )
        return [boxes, self._folding(part_stride)]

    def _folding(self, part_stride: int) -> Argument:
        varying, extents = self.brief.varying, self._cut.of_one_round.extents
        order = [*varying, *(dim for dim in (*self._along, *self._kept) if dim not in varying)]
        steps = itertools.accumulate((extents[dim] for dim in order), operator.mul, initial=1)
        pitches, columns = dict(zip(order, steps, strict=False)), self._cut.extent(varying)
        numbers = [*(pitches[dim] for dim in self.brief.dims), columns, self._folded // columns]
        return *int32s(numbers), part_stride
