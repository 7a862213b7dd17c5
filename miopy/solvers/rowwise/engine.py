"""The geometry of a problem's rows, and its launches: the host's side of rowwise/engine.hip."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from miopy.layout import dense_strides
from miopy.plan import (
    KERNELS,
    VECTOR_BYTES,
    Argument,
    Config,
    Device,
    Kernel,
    Launch,
    Plan,
    Scratch,
)
from miopy.problems import ClassLoss, NLLLoss, Problem
from miopy.solvers.indexing import (
    MAX_GRID,
    THREADS_PER_UNIT,
    Dim,
    ceil_div,
    count,
    dims_of,
    element_type,
    guess_first,
    indexer,
    merged,
)
from miopy.solvers.nll_gather import gather
from miopy.solvers.rowwise.ops import row_op
from miopy.solvers.solver import Solver
from miopy.solvers.targets import (
    Targets,
    loss_grid,
    needs_total_weight,
    partial_bytes,
    targets_of,
)

SLOTS = 6
MAX_CHUNKS = 64
"""A thread merges at most so many chunks in a row, which bounds the rounding error."""
MAX_SPLITS = 65535
MERGE_BLOCK = 128


# The first guesses of all walks together use under 80 kernels for one operator and dtype, so that
# a new shape seldom compiles anything. The spaces that `find` searches are finer.


class Work:
    """A problem's rows: `count` of them along the dims `kept`, each `length` along `along`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.op = op = row_op(problem)
        operands = problem.operands
        self.layouts = {slot: operands[name].layout for slot, name in enumerate(op.tensors) if name}
        self.writes = 2 in self.layouts
        self.inputs = len(self.layouts) - self.writes
        self.anchor = 2 if self.writes else 0
        self.itemsize = max(layout.itemsize for layout in self.layouts.values())
        self.vector = VECTOR_BYTES // self.itemsize

        shape = self.layouts[self.anchor].shape
        still = (0,) * len(shape)
        dims = dims_of(
            shape, [self.layouts[s].strides if s in self.layouts else still for s in range(3)]
        )
        others = [dim for dim in range(len(shape)) if dim not in op.dims]
        sizes = [shape[dim] for dim in others]
        order = [others.index(dim) for dim in self.layouts[self.anchor].order if dim in others]
        of_rows = dims_of(sizes, op.row_strides or [dense_strides(sizes, order), still, still])
        kept = [
            Dim(row.size, dims[dim].strides + row.strides)
            for dim, row in zip(others, of_rows, strict=True)
        ]
        self.kept = merged(kept, SLOTS, self.anchor)
        self.along = merged((dims[dim] for dim in op.dims), 3, self.anchor)
        whole = merged(dims, 3, self.anchor)
        self.is_dense = len(whole) == len(self.along) == 1 and set(self.strides(whole[0])) == {1}
        self.width = self.along[0].strides[self.anchor]
        """A row's stride, which in dense tensors is the number of rows that interleave."""
        self.count, self.length = count(self.kept), count(self.along)

    def strides(self, dim: Dim) -> list[int]:
        """A dim's strides in the tensors that there are."""
        return [dim.strides[slot] for slot in self.layouts]

    def phase(self, chunks: int, tiles: int, threads: int) -> str:
        """How to take rows of several chunks. No figure of the device may decide that."""
        if not self.op.sums or (chunks <= MAX_CHUNKS and tiles * threads >= 2**17) or chunks <= 4:
            return "streamed"
        return "split"


class Walk(NamedTuple):
    """How one kernel takes the rows."""

    name: str
    defines: Mapping[str, int | str]
    kept: Sequence[Dim]
    tiles: int
    chunks: int = 1
    phase: str = "resident"
    arguments: Sequence[Argument] = ()

    @property
    def block(self) -> int:
        return int(self.defines["BLOCK"])


def _split_chunks(work: Work, walk: Walk, device: Device) -> int:
    """How many chunks of its rows one block takes."""
    if not work.op.sums:
        return ceil_div(walk.chunks, MAX_SPLITS)
    if walk.phase != "split":
        return walk.chunks
    blocks = device.compute_units * THREADS_PER_UNIT // walk.block
    share = ceil_div(walk.chunks, max(blocks // walk.tiles, 1))
    return max(min(share, MAX_CHUNKS), ceil_div(walk.chunks, MAX_SPLITS))


def _merge_walk(work: Work, device: Device) -> Walk:
    tiles = ceil_div(work.count, MERGE_BLOCK // device.wave_size)
    return Walk("merge", {"BLOCK": MERGE_BLOCK}, work.kept, tiles, phase="merge")


def _launch(
    work: Work, walk: Walk, targets: Targets, grid: tuple[int, int], splitting: Sequence[int]
) -> Launch:
    # Two dims at least, so that one kernel serves rows along the first dim and along a middle one.
    pads = len(walk.kept) == 1 and (work.width != 1 or walk.name == "merge")
    kept = [*walk.kept, Dim(1, (0,) * SLOTS)] if pads else walk.kept
    types = {
        name: element_type(work.layouts.get(slot, work.layouts[work.anchor]).dtype)
        for slot, name in enumerate(("A", "B", "OUT"))
    }
    ranks = {"KEPT_RANK": len(kept), "ALONG_RANK": len(work.along)}
    kernel = Kernel(
        KERNELS / "rowwise" / f"{walk.name}.hip",
        f"rowwise_{walk.name}",
        {
            **work.op.defines,
            **targets.defines,
            **walk.defines,
            **types,
            **ranks,
            "PHASE": walk.phase,
        },
        includes=[KERNELS / "rowwise" / work.op.file],
    )
    sizes = (count(kept), work.length, walk.tiles, walk.chunks, *splitting)
    geometry = (*sizes, indexer(kept), indexer(work.along))
    workspace = None if walk.phase in ("resident", "streamed") else Scratch.WORKSPACE
    return Launch(
        kernel,
        grid,
        walk.block,
        [*work.op.tensors, workspace, *work.op.pointers, *targets.buffers],
        [*targets.arguments, *work.op.scalars, geometry, *walk.arguments],
    )


def _plan(work: Work, walk: Walk, device: Device) -> Plan:
    problem = work.problem
    if not any(tensor.size for tensor in problem.outputs.values()):
        return Plan([])
    split_chunks = _split_chunks(work, walk, device)
    splits = ceil_div(walk.chunks, split_chunks)
    walks, statistics = [walk], 0
    if walk.phase == "split":
        walks = [walk._replace(phase="partial"), _merge_walk(work, device)]
        walks += [walk._replace(phase="apply")] if work.writes else []
        statistics = 4 * (1 + work.op.sums) * work.count * splits

    grids = [(min(w.tiles, MAX_GRID) or 1, 1 if w.phase == "merge" else splits) for w in walks]
    targets, before, reserved = Targets({}, [], []), Plan([]), 0
    if isinstance(problem.operator, ClassLoss):
        sums_losses = not work.writes and problem.operator.reduction != "none"
        if sums_losses:
            grids[-1] = loss_grid(walks[-1].tiles, device, walks[-1].block // 8), 1
        sums_blocks = sums_losses and grids[-1][0] > 1
        targets = targets_of(problem, sums_blocks)
        before = gather(problem, device) if needs_total_weight(problem) else before
        reserved = partial_bytes(grids[-1][0]) if sums_blocks else before.workspace_bytes

    launches = [
        _launch(work, each, targets, grid, (split_chunks, splits, reserved // 4))
        for each, grid in zip(walks, grids, strict=True)
    ]
    return Plan([*before.launches, *launches], reserved + statistics)


class RowSolver(Solver):
    """One way to walk rows, for any operator on them."""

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

    def declines(self, problem: Problem, device: Device) -> str | None:
        if isinstance(problem, NLLLoss):
            return "it computes the backward only"
        return self.obstacle(Work(problem))

    def priority(self, problem: Problem, device: Device) -> float:
        return self.preference(Work(problem))

    def configs(self, problem: Problem, device: Device) -> Iterable[Config]:
        work = Work(problem)
        return guess_first(self.guess(work, device), self.space(work, device))

    def plan(self, problem: Problem, device: Device, config: Config) -> Plan:
        work = Work(problem)
        return _plan(work, self.walk(work, config), device)
