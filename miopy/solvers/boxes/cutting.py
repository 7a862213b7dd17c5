"""The shape of a box: as large as fits, with long contiguous runs in every tensor."""

import functools
import math
import operator
from collections.abc import Collection, Iterable, Sequence

from miopy import symbolic
from miopy.solvers.boxes.brief import Brief, Cutting
from miopy.solvers.boxes.stage import Lines
from miopy.solvers.indexing import bucket, ceil_div, ceil_power_of_two

ITEMS = (2, 3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32)
_NEEDED_RUNS, _WANTED_RUNS = (64, 128), (256, 512)
"""In bytes. The first are worth a box so large that there are too few to fill the device."""
_ENOUGH_BOXES, _LEAST_BOX, _LARGEST_BOX = 512, 2**10, 2**15
_MOST_ROUNDS = 8
_ROW_COST = 2
"""What a member spends on a row, in items."""
_LEAST_TRIMMED, _LEAST_CUT_ROW = 64, 32

_Limit = tuple[Collection[int], int]
"""The most that the extents in some dims may multiply to."""


def _evened(size: int, most: int) -> int:
    """An extent of up to `most` that cuts `size` into like parts, and keeps them aligned."""
    granule = min(math.gcd(size, 16 if most >= 64 else 8), 1 << most.bit_length() - 1)
    return ceil_div(size, ceil_div(size, most - most % granule) * granule) * granule


class _Box:
    """One that is grown from `extents`, within limits."""

    def __init__(self, brief: Brief, extents: Sequence[int], elements: int, *limits: _Limit):
        self.brief, self.sizes, self.extents = brief, brief.sizes, list(extents)
        self._limits = [(brief.dims, elements), *limits]
        total, is_gathered = math.prod(brief.sizes), brief.rows == "gathered"
        large = (held for held in brief.held if 4 * held.size(brief.sizes) >= total)
        self._chains = {(*held.chain(brief.sizes),): held.layout.itemsize for held in large}

        self._lengthen(_NEEDED_RUNS)
        self._limits.append((brief.dims, max(total // _ENOUGH_BOXES, _LEAST_BOX)))
        self._lengthen(_WANTED_RUNS[:1] if is_gathered else _WANTED_RUNS)
        # Last come the dims in which each step costs registers.
        late = {*brief.dims} - {*brief.along} if is_gathered else brief.varying
        order = dict.fromkeys([*(dim for chain in self._chains for dim in chain), *brief.dims])
        for dim in sorted(order, key=late.__contains__):
            self._widen(dim, elements)

    def product(self, dims: Iterable[int]) -> int:
        return math.prod([self.extents[dim] for dim in dims])

    def _widen(self, dim: int, wanted: int) -> None:
        size, extent = self.sizes[dim], self.extents[dim]
        if extent < min(size, wanted):
            room = min(n * extent // self.product(ds) for ds, n in self._limits if dim in ds)
            fits = size <= min(room, 3 * wanted // 2)
            self.extents[dim] = size if fits else max(_evened(size, min(wanted, room) or 1), extent)

    def _lengthen(self, runs: Iterable[int]) -> None:
        for run in runs:
            for chain, itemsize in self._chains.items():
                wanted = run // itemsize
                for dim in chain:
                    self._widen(dim, ceil_power_of_two(wanted))
                    wanted = ceil_div(wanted, self.sizes[dim])
                    if wanted == 1 or self.extents[dim] < self.sizes[dim]:
                        break

    def shortest_run(self) -> int:
        runs = [_WANTED_RUNS[-1]]
        for chain, itemsize in self._chains.items():
            cut = [at for at, dim in enumerate(chain) if self.extents[dim] < self.sizes[dim]]
            runs += [itemsize * self.product(chain[: at + 1]) for at in cut[:1]]
        return min(runs)

    def team(self, along: Sequence[int], least: int) -> Cutting:
        """The one, of at least so many members, that wastes the fewest items on a row."""

        def taking(dim: int) -> Cutting:
            extent, lines = self.extents[dim], self.product(along) // self.extents[dim]
            needed = lines * ceil_div(extent, self.brief.means.most_items)
            members = max(ceil_power_of_two(needed), least)
            turns = members // lines
            return Cutting(dim, members, bucket(ceil_div(extent, turns), ITEMS) or ITEMS[-1], turns)

        return min(map(taking, along), key=lambda cut: cut.members * (cut.items + _ROW_COST))

    def add_rounds(self, team: Cutting, elements: int) -> None:
        """Several chunks in a box share what that costs."""
        dim, chunk = team.item_dim, team.turns * team.items
        room = elements * self.extents[dim] // (self.product(self.brief.dims) * chunk)
        rounds = min(room, self.sizes[dim] // (4 * chunk), _MOST_ROUNDS)
        if rounds > 1:
            self.extents[dim] = chunk << rounds.bit_length() - 1

    def trim(self, dims: Sequence[int], batch: int) -> None:
        """Shorten a long dim that is cut anyway, so that the last batch of rows is nearly full."""
        rows, cut = self.product(dims), [d for d in dims if self.extents[d] < self.sizes[d]]
        if cut and 0 < rows % batch < min(0.8 * batch, rows / 4):
            dim = max(cut, key=self.extents.__getitem__)
            most = (rows - rows % batch) * self.extents[dim] // rows
            if most >= _LEAST_TRIMMED:
                self.extents[dim] = _evened(self.sizes[dim], most)


def _cut(brief: Brief, elements: int) -> Cutting | None:
    """First a box is grown freely. That decides the teams, and then it is fitted to them."""
    block, most, along = brief.means.block, brief.means.most_items, brief.along
    is_whole, is_gathered = brief.rows == "whole", brief.rows == "gathered"
    start = [size if is_whole and dim in along else 1 for dim, size in enumerate(brief.sizes)]
    if along and brief.rows == "cut":  # a row costs something in each box that it meets
        start[along[0]] = _evened(brief.sizes[along[0]], min(max(most, _LEAST_CUT_ROW), elements))
    in_one_batch = {*along, *(brief.dims if is_gathered else brief.varying)}
    box = _Box(brief, start, elements, (in_one_batch, block * most))
    if not along:
        spanned = [dim for dim in brief.varying if box.extents[dim] > 1] or brief.dims
        along = (max(spanned, key=box.extents.__getitem__),)
    fixed = [dim for dim in in_one_batch if dim not in along]

    room = block if is_whole else block // min(ceil_power_of_two(box.product(fixed)), block)
    places = room * most
    while True:
        if not is_whole and (box.product(along) > places or box.product(fixed) > block // room):
            shorter = [min(extent, places) for extent in start]
            box = _Box(brief, shorter, elements, (along, places), (fixed, block // room))
        team = box.team(along, room if is_gathered else 1)
        if team.members <= room:
            break
        if is_whole:
            return None
        places = box.product(along) * 3 // 4

    slots = block // team.members
    if box.product(fixed) > slots:
        box = _Box(brief, start, elements, (fixed, slots))
    if is_gathered or not (brief.along or team.item_dim in brief.varying):
        box.add_rounds(team, elements)
    free = [dim for dim in brief.dims if dim not in (*along, *fixed)]
    box.trim(free, slots // box.product(fixed) * brief.height(team.items))
    return team._replace(shortest_run=box.shortest_run(), extents=(*box.extents,))


def _footprint(brief: Brief, cut: Cutting) -> int:
    along = brief.along or (cut.item_dim,)
    staged = (
        Lines.of(held, brief.sizes, cut.extents).bytes * brief.copies(held, along)
        for held in brief.held
    )
    teams, one = brief.means.block // cut.members, cut.of_one_round
    sums = min(one.extent(brief.dims), teams * one.extent(along))
    return max(sum(staged), 4 * sums * brief.folds)


@functools.lru_cache(16)
def _fitting(brief: Brief) -> Cutting | None:
    means, total = brief.means, math.prod(brief.sizes)
    length = math.prod([brief.sizes[dim] for dim in brief.along if brief.rows == "whole"])
    if length > means.block * means.most_items:
        return None
    moved = sum(
        held.size(brief.sizes) * held.layout.itemsize * (means.buffers if held.is_read else 1)
        for held in brief.held
    )
    elements = min(int(0.97 * means.shared_bytes * total / moved), _LARGEST_BOX)
    while cut := _cut(brief, elements):
        if (needed := _footprint(brief, cut)) <= means.shared_bytes:
            return cut
        if cut.extent(brief.dims) == length:
            break
        elements = max(cut.extent(brief.dims) * means.shared_bytes // needed, 1)
    return None


def cut_of(brief: Brief) -> Cutting | None:
    """None only if whole rows are wanted, and do not fit. The search is one step of a recording."""
    cut = symbolic.call(_fitting, brief)
    if symbolic.pinned(symbolic.call(operator.is_, cut, None)):
        return None
    *compiled_in, turns, run, extents = symbolic.items(cut, len(Cutting._fields))
    dim, members, items = symbolic.pinned(compiled_in)
    return Cutting(dim, members, items, turns, run, (*symbolic.items(extents, len(brief.sizes)),))
