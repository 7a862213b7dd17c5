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
    clamped,
    count,
    guess_first,
    indexer,
    log2_up_to,
    summing_grid,
    teams,
)
from miopy.solvers.mailboxes import emptying
from miopy.solvers.naming import named_kernel
from miopy.solvers.rowwise.work import MAX_CHUNKS, MAX_TERMS, Walk, Work, work_of
from miopy.solvers.solver import Solver

MAX_SPLITS = 65535
_MERGE_BLOCK, _MERGED_AT_ONCE = 256, 8
MAX_TOTALLED = 32
"""A thread adds at most so many tiles to its totals, which bounds the rounding error."""

# For one operator and dtype, the first guesses of the register walks together use under 80 kernels,
# so that a new shape seldom compiles anything. The spaces that `find` searches are finer.


class RowLaunch(NamedTuple):
    walk: Walk
    grid: tuple[int, int]
    takes_tickets: bool = False
    shared_bytes: int = 0
    split_chunks: int = 1
    """How many chunks of its rows a block takes."""


class Schedule(NamedTuple):
    steps: Sequence[RowLaunch]
    """The last of them finishes the rows."""
    splits: int = 1
    """How many blocks share a row as they gather."""
    parts: int | None = None
    """How many sums of each column it leaves in the workspace, unless it writes the whole ones."""


def _split_chunks(walk: Walk, device: Device) -> int:
    """How many chunks of its rows one block gathers, where they are split."""
    blocks = device.compute_units * THREADS_PER_UNIT // walk.block * walk.rounds
    share = ceil_div(walk.chunks, max(blocks // walk.tiles, 1))
    return max(min(share, MAX_CHUNKS), ceil_div(walk.chunks, MAX_SPLITS))


def _each_tile(walk: Walk, height: int = 1) -> RowLaunch:
    return RowLaunch(walk, (min(walk.tiles, MAX_GRID) or 1, height))


def _finishing(work: Work, walk: Walk, device: Device) -> RowLaunch:
    """With a block for all chunks of its rows."""
    if not work.formula.totals:
        return _each_tile(walk)
    if work.outputs or not work.formula.sums:
        raise ValueError("expected totals from a formula with sums and no outputs")
    grid = summing_grid(walk.tiles, device.compute_units * (walk.block // 8), MAX_TOTALLED)
    return RowLaunch(walk, (grid, 1), takes_tickets=grid > 1)


def _summing(work: Work, walk: Walk, device: Device) -> RowLaunch:
    """Each block keeps to one chunk of one set of columns."""
    tiles, blocks = walk.tiles // work.sets, device.compute_units * walk.summing_blocks
    wanted = clamped(blocks // (work.sets * walk.chunks), 1, tiles)
    parts = 1 if walk.has_whole_sums else summing_grid(tiles, wanted, MAX_TERMS)
    return RowLaunch(walk, (work.sets * parts, walk.chunks))


def _mapping(walk: Walk, device: Device) -> RowLaunch:
    """A pass that gathers nothing, and so may cut the rows anywhere."""
    blocks = device.compute_units * THREADS_PER_UNIT // walk.block
    steps = clamped(walk.tiles * walk.chunks // blocks, 1, walk.steps)
    steps = clamped(ceil_div(walk.chunks, MAX_SPLITS), steps, walk.chunks)
    return _each_tile(walk, ceil_div(walk.chunks, steps))._replace(split_chunks=steps)


def merging(work: Work, splits: int, device: Device) -> RowLaunch:
    """The launch that merges each row's splits."""
    members = 1 << log2_up_to(ceil_div(splits, _MERGED_AT_ONCE), _MERGE_BLOCK)
    shape = teams(_MERGE_BLOCK, members, clamped(members, 1, device.wave_size))
    tiles, defines = ceil_div(work.count, _MERGE_BLOCK // members), {"BLOCK": _MERGE_BLOCK}
    walk = Walk("merge", defines, work.kept, tiles, phase="merge", arguments=[shape])
    return _finishing(work, walk, device)


def _adding_parts(work: Work, parts: int) -> RowLaunch:
    # Few rows, and long ones, make few parts. No figure of the device may decide the kernel.
    columns = count(work.by_column)
    are_few = columns > 2**14 or (work.count <= 64 and columns >= 2**10)
    block, width = (256, 256) if are_few else (512, 16)
    defines, tiles = {"BLOCK": block, "WIDTH": width}, ceil_div(columns, width)
    walk = Walk("column_sums", defines, work.kept, tiles, arguments=[parts])
    return _each_tile(walk, work.column_sums)


def _launch(work: Work, step: RowLaunch, layout: Sequence[Argument], has_parts: bool) -> Launch:
    """`layout` is the members of Geometry from `split_chunks` to `regions`."""
    walk, formula = step.walk, work.formula
    # Two dims at least, so that one kernel serves rows along the first dim and along a middle one.
    pads = len(walk.kept) == 1 and (work.width != 1 or walk.name == "merge")
    kept = [*walk.kept, Dim(1, (0,) * len(walk.kept[0].strides))] if pads else walk.kept
    along = work.by_column if walk.name == "column_sums" else work.along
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
            "PAIRS": formula.pairs,
            "KEPT_RANK": len(kept),
            "ALONG_RANK": len(along),
            "UNIT_COLUMNS": work.has_contiguous_columns,
            "PHASE": walk.phase,
        },
        includes=[formula.source],
    )
    sizes = (count(kept), work.length, count(work.by_column), walk.tiles, walk.chunks)
    geometry = (*sizes, *layout, indexer(kept), indexer(along))
    is_split = walk.phase not in ("resident", "streamed")
    scratch: list[Buffer] = [
        Scratch.WORKSPACE if is_split or step.takes_tickets or has_parts else None,
        Scratch.COUNTER if step.takes_tickets else None,
    ]
    buffers = [*work.tensors, *scratch, *formula.buffers]
    arguments = [*formula.arguments, geometry, *walk.arguments]
    return Launch(kernel, step.grid, walk.block, buffers, arguments, step.shared_bytes)


def _plan(work: Work, schedule: Schedule, before: Plan) -> Plan:
    formula, (steps, splits, parts) = work.formula, schedule
    totals = sum(formula.totals * step.grid[0] for step in steps if step.takes_tickets)
    is_split = any(step.walk.phase in ("partial", "joined") for step in steps)
    statistics = (3 + formula.sums) * work.count * splits * is_split
    part_sums = 0
    if work.column_sums and parts is not None:
        steps = [*steps, _adding_parts(work, parts)]
        part_sums = parts * work.column_sums * count(work.by_column)

    # In floats, each region on a 16-byte boundary. A row's only split needs no merging.
    merges = any(step.walk.phase == "merge" for step in steps) and work.has_results
    sizes = (before.workspace_bytes // 4, totals, statistics, statistics // splits * merges)
    first, second, third, last = itertools.accumulate(size + -size % 4 for size in sizes)
    regions = first, second, third if merges else second, last
    launches = [
        _launch(work, step, (step.split_chunks, splits, regions), part_sums > 0) for step in steps
    ]
    if steps and steps[0].walk.phase == "joined":
        launches.insert(0, emptying(regions[1], statistics))
    return Plan([*before.launches, *launches], 4 * (regions[-1] + part_sums))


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
    def schedule(self, work: Work, device: Device, config: Config) -> Schedule: ...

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
        return _plan(work, self.schedule(work, device, config), self.prologue(problem, device))


class RegisterSolver(RowSolver):
    """A walk that loads straight into registers, with one kernel for all phases."""

    @abstractmethod
    def walk(self, work: Work, device: Device, config: Config) -> Walk: ...

    def obstacle(self, work: Work) -> str | None:
        if work.column_sums or work.formula.pairs:
            return "it sums no columns, and pairs no elements"
        if not work.has_plain_columns:
            return "its rows must all have the same columns"
        return "the rows are too long" if work.is_too_long else None

    def gathering(self, work: Work, device: Device, config: Config) -> Walk:
        """For the first pass over split rows."""
        return self.walk(work, device, config)

    def schedule(self, work: Work, device: Device, config: Config) -> Schedule:
        walk, steps, splits = self.walk(work, device, config), [], 1
        if walk.phase == "joined":
            return Schedule([RowLaunch(walk, (walk.chunks, walk.tiles))], walk.chunks)
        if walk.phase == "split":
            first = self.gathering(work, device, config)._replace(phase="partial")
            each = _split_chunks(first, device)
            splits, walk = ceil_div(first.chunks, each), walk._replace(phase="apply")
            steps += [_each_tile(first, splits)._replace(split_chunks=each)]
            steps += [merging(work, splits, device)]
            if not work.has_results:
                return Schedule(steps, splits)
        if work.column_sums:
            last = _summing(work, walk, device)
            parts = None if walk.has_whole_sums else last.grid[0] // work.sets
            return Schedule([*steps, last], splits, parts)
        if walk.phase == "apply" or not (work.formula.sums or work.formula.totals):
            return Schedule([*steps, _mapping(walk, device)], splits)
        return Schedule([_finishing(work, walk, device)._replace(split_chunks=walk.chunks)])


def _served(problem: Problem) -> Work:
    work = work_of(problem)
    assert work
    return work
