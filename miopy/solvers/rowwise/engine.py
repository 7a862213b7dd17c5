"""From a walk over the rows to its launches: the host's side of rowwise/engine.hip."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from miopy.plan import KERNELS, Argument, Buffer, Config, Device, Launch, Plan, Scratch
from miopy.problems import Problem
from miopy.solvers.indexing import (
    MAX_GRID,
    THREADS_PER_UNIT,
    Dim,
    ceil_div,
    count,
    guess_first,
    indexer,
    summing_grid,
)
from miopy.solvers.naming import named_kernel
from miopy.solvers.rowwise import column_sums
from miopy.solvers.rowwise.work import MAX_CHUNKS, Walk, Work, work_of
from miopy.solvers.solver import Solver

MAX_SPLITS = 65535
MERGE_BLOCK = 128
MAX_TOTALLED = 32
"""A thread adds at most so many tiles to its totals, which bounds the rounding error."""

# The first guesses of all walks together use under 80 kernels for one operator and dtype, so that
# a new shape seldom compiles anything. The spaces that `find` searches are finer.


class _Pass(NamedTuple):
    walk: Walk
    grid: tuple[int, int]
    takes_tickets: bool = False


def _split_chunks(work: Work, walk: Walk, device: Device) -> int:
    """How many chunks of its rows one block takes."""
    if not work.formula.sums:
        return ceil_div(walk.chunks, MAX_SPLITS)
    if walk.phase != "split":
        return walk.chunks
    blocks = device.compute_units * THREADS_PER_UNIT // walk.block
    share = ceil_div(walk.chunks, max(blocks // walk.tiles, 1))
    return max(min(share, MAX_CHUNKS), ceil_div(walk.chunks, MAX_SPLITS))


def _each_tile(walk: Walk, height: int = 1) -> _Pass:
    return _Pass(walk, (min(walk.tiles, MAX_GRID) or 1, height))


def _row_passes(work: Work, walk: Walk, splits: int, device: Device) -> list[_Pass]:
    """The last of them finishes the rows."""
    passes = [_each_tile(walk, splits)]
    if walk.phase == "split":
        tiles = ceil_div(work.count, MERGE_BLOCK // device.wave_size)
        merge = Walk("merge", {"BLOCK": MERGE_BLOCK}, work.kept, tiles, phase="merge")
        passes = [_each_tile(walk._replace(phase="partial"), splits), _each_tile(merge)]
        passes += [_each_tile(walk._replace(phase="apply"), splits)] if work.outputs else []
    last = passes[-1].walk
    if work.formula.totals:
        if work.outputs or not work.formula.sums:
            raise ValueError("expected totals from a formula with sums and no outputs")
        grid = summing_grid(last.tiles, device.compute_units * (last.block // 8), MAX_TOTALLED)
        passes[-1] = _Pass(last, (grid, 1), takes_tickets=grid > 1)
    elif last.summing_blocks:
        blocks = device.compute_units * last.summing_blocks
        passes[-1] = _Pass(last, (summing_grid(last.tiles, blocks, column_sums.MAX_TERMS), 1))
    return passes


def _launch(work: Work, step: _Pass, layout: Sequence[Argument]) -> Launch:
    """`layout` is the members of Geometry from `split_chunks` to `regions`."""
    walk, formula = step.walk, work.formula
    # Two dims at least, so that one kernel serves rows along the first dim and along a middle one.
    pads = len(walk.kept) == 1 and (work.width != 1 or walk.name == "merge")
    kept = [*walk.kept, Dim(1, (0,) * len(walk.kept[0].strides))] if pads else walk.kept
    kernel = named_kernel(
        work.problem,
        KERNELS / "rowwise" / f"{walk.name}.hip",
        f"rowwise_{walk.name}",
        {
            **formula.defines,
            **walk.defines,
            **work.lists,
            "ROWS": len(formula.rows),
            "SUMS": formula.sums,
            "TOTALS": formula.totals,
            "ROW_FLOATS": formula.row_floats,
            "KEPT_RANK": len(kept),
            "ALONG_RANK": len(work.along),
            "UNIT_COLUMNS": work.has_contiguous_columns,
            "PHASE": walk.phase,
        },
        includes=[formula.source],
    )
    sizes = (count(kept), work.length, walk.tiles, walk.chunks)
    geometry = (*sizes, *layout, indexer(kept), indexer(work.along))
    is_split = walk.phase not in ("resident", "streamed")
    scratch: list[Buffer] = [
        Scratch.WORKSPACE if is_split or step.takes_tickets or work.column_sums else None,
        Scratch.COUNTER if step.takes_tickets else None,
    ]
    buffers = [*work.tensors, *scratch, *formula.buffers]
    return Launch(
        kernel, step.grid, walk.block, buffers, [*formula.arguments, geometry, *walk.arguments]
    )


def _plan(work: Work, walk: Walk, device: Device, before: Plan) -> Plan:
    formula = work.formula
    split_chunks = _split_chunks(work, walk, device)
    splits = ceil_div(walk.chunks, split_chunks)
    passes = _row_passes(work, walk, splits, device)
    blocks, parts = passes[-1].grid[0], 0
    totals = formula.totals * blocks if passes[-1].takes_tickets else 0
    statistics = (3 + formula.sums) * work.count * splits if walk.phase == "split" else 0
    rows = 0
    if work.column_sums:
        parts = blocks
        if not walk.summing_blocks:
            terms, parts = column_sums.terms_walk(work, device)
            passes.append(_each_tile(terms, parts))
            rows = formula.row_floats * work.count
        passes.append(_each_tile(column_sums.sums_walk(work, parts), work.column_sums))

    # In floats, each region on a 16-byte boundary.
    sizes = (before.workspace_bytes // 4, totals, statistics, rows)
    regions = tuple(itertools.accumulate(size + -size % 4 for size in sizes))
    launches = [_launch(work, each, (split_chunks, splits, regions)) for each in passes]
    floats = regions[-1] + parts * work.column_sums * work.length
    return Plan([*before.launches, *launches], 4 * floats)


class RowSolver(Solver):
    """One way to walk rows, for any operator that has a formula for them."""

    @abstractmethod
    def obstacle(self, work: Work) -> str | None: ...

    @abstractmethod
    def preference(self, work: Work) -> float: ...

    @abstractmethod
    def guess(self, work: Work, device: Device) -> Config: ...

    @abstractmethod
    def space(self, work: Work, device: Device) -> Iterable[Config]: ...

    @abstractmethod
    def walk(self, work: Work, config: Config) -> Walk: ...

    def prologue(self, problem: Problem, device: Device) -> Plan:
        """Launches to run first. What they leave in their workspace stays at its start."""
        return Plan([])

    def declines(self, problem: Problem, device: Device) -> str | None:
        work = work_of(problem)
        return self.obstacle(work) if work else "this direction is no work on whole rows"

    def priority(self, problem: Problem, device: Device) -> float:
        return self.preference(_served(problem))

    def configs(self, problem: Problem, device: Device) -> Iterable[Config]:
        work = _served(problem)
        return guess_first(self.guess(work, device), lambda: self.space(work, device))

    def plan(self, problem: Problem, device: Device, config: Config) -> Plan:
        if not any(tensor.size for tensor in problem.outputs.values()):
            return Plan([])
        work = _served(problem)
        return _plan(work, self.walk(work, config), device, self.prologue(problem, device))


def _served(problem: Problem) -> Work:
    work = work_of(problem)
    assert work
    return work
