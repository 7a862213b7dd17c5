"""The geometry of a problem's cells, and how one kernel takes them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from miopy.plan import VECTOR_BYTES, Argument
from miopy.problems import Problem
from miopy.problems.channelwise import ChannelFormula, ChannelwiseOperator
from miopy.problems.problem import once_for_each_problem
from miopy.solvers.boxes.brief import WORTH_STAGING
from miopy.solvers.indexing import (
    Dim,
    count,
    dims_of,
    fits_32_bits,
    gcd,
    joined,
    log2_up_to,
    merged,
)

MAX_STEPS = 128
"""A thread adds up at most so many steps in a row, which bounds the rounding error."""


class Cells:
    """A problem's cells: `count` of them along the dims `kept`, each `length` along `along`.

    Those dims have a stride for each of `layouts`. `kept` has three more, for the numbers of a
    cell's channel, its group and itself.
    """

    def __init__(self, problem: Problem, formula: ChannelFormula) -> None:
        self.problem, self.formula = problem, formula
        operands = problem.operands
        whole = [name for name in (*formula.inputs, *formula.outputs) if name in operands]
        parameters = [name for name in formula.parameters if name in operands]
        self.tensors = [*whole, *parameters]
        self.writes = len(whole) > len(formula.inputs)

        layouts = [operands[name].layout for name in whole]
        self.itemsize = max(layout.itemsize for layout in layouts)
        self.vector = VECTOR_BYTES // self.itemsize
        self.read_bytes = sum(layout.itemsize for layout in layouts[: len(formula.inputs)])
        """For each element."""
        first = layouts[0]
        is_alike = all(first.matches(each._replace(dtype=first.dtype)) for each in layouts[1:])
        self.layouts = [first] if is_alike else layouts
        dims = dims_of(first.shape, [layout.strides for layout in self.layouts])

        order = [dim for dim in reversed(first.order) if dim in formula.channel_dims]
        places = [(dims[dim].size, formula.channel_dims.index(dim)) for dim in order]
        by_channel = (
            Dim(size, tuple(operands[name].strides[place] for name in parameters) or (0,))
            for size, place in places
        )
        self.by_channel = joined(by_channel, max(len(parameters), 1))
        """With the parameters' strides."""
        self.channels = math.prod(dims[dim].size for dim in order)
        self.samples = first.shape[0] if formula.by_sample else 1
        self.kept = self._numbered([dims[dim] for dim in order], dims[: formula.by_sample])
        summed = (d for at, d in enumerate(dims) if at not in order and at >= formula.by_sample)
        self.along = merged(summed, len(self.layouts))
        self.count, self.length = self.samples * self.channels, count(self.along)
        self.groups = self.count // formula.members
        self.is_narrow = fits_32_bits(self.in_memory(dims))

    def _numbered(self, channels: Sequence[Dim], samples: Sequence[Dim]) -> list[Dim]:
        kept, step, members = [], 1, self.formula.members
        for dim in channels:
            if members > 1:
                kept.append(Dim(members, (*dim.strides, 1, 0, 1)))
                dim, step = dim.by(members), members
            kept.append(Dim(dim.size, (*dim.strides, step, step // members, step)))
            step *= dim.size
        kept += [Dim(dim.size, (*dim.strides, 0, step // members, step)) for dim in samples]
        return joined(kept, len(self.layouts) + 3)

    def in_memory(self, dims: Iterable[Dim]) -> list[Dim]:
        """The same dims with their strides in the layouts alone."""
        slots = len(self.layouts)
        return joined((Dim(dim.size, dim.strides[:slots]) for dim in dims), slots)

    def aligned_vector(self, run: Dim, others: Iterable[Dim]) -> int:
        """The widest vector along `run` that is whole and aligned wherever the other dims lead."""
        if not is_contiguous(run):
            return 1
        return int(gcd(self.vector, run.size, *(s for dim in others for s in dim.strides)))

    def items(self, vector: int, step_bytes: int) -> int:
        """How many vectors of each input make a step of about so many bytes for a thread."""
        return 1 << log2_up_to(8, max(step_bytes // (vector * self.read_bytes), 2))

    @property
    def group_bytes(self) -> int:
        """Of one group's inputs."""
        return self.formula.members * self.length * self.read_bytes

    @property
    def suit_shared_memory(self) -> bool:
        """Whether they are many, and either tiny or with no dim that is contiguous everywhere."""
        if self.count * self.length < WORTH_STAGING:
            return False
        firsts = self.along[0], *self.in_memory(self.kept[:1])
        is_short = self.formula.centres and self.formula.members * self.length <= 512
        is_tiny = self.length < 32 or (
            is_short and self.formula.by_sample and is_contiguous(firsts[0])
        )
        return is_tiny or not any(map(is_contiguous, firsts))

    @property
    def lie_side_by_side(self) -> bool:
        """Whether in the first input a cell's neighbour is nearer than its own next element."""
        across, along = (abs(dims[0].strides[0]) for dims in (self.kept, self.along))
        return self.count > 1 and (across < along or self.length == 1)


def is_contiguous(dim: Dim) -> bool:
    return all(stride == 1 for stride in dim.strides)


@once_for_each_problem
def cells_of(problem: Problem) -> Cells | None:
    formula = cast(ChannelwiseOperator, problem.operator).channel_formula(problem)
    return Cells(problem, formula) if formula else None


class Sweep(NamedTuple):
    """How one kernel takes the cells: the host's side of channels/job.hip."""

    vector: int
    items: int
    kept: Sequence[Dim]
    along: Sequence[Dim]
    """In items, with a last stride for their places in a run."""
    tiles: int
    parts: int
    steps: int
    arguments: Argument
    tile_groups: int = 0
    folds: int = 1
    """How many of `kept`'s cells make up a true one."""
    is_ragged: bool = False
    blocks: int = 0
    """How many a unit is to hold, unless that is left to the compiler."""
