"""The geometry of a problem's rows, and how one kernel takes them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from miopy.layout import Layout, dense_strides
from miopy.plan import VECTOR_BYTES, Argument
from miopy.problems import Problem
from miopy.problems.channelwise import ChannelwiseOperator
from miopy.problems.problem import once_for_each_problem
from miopy.problems.rowwise import MAX_INDEXED_LENGTH, RowFormula, RowwiseOperator
from miopy.solvers.indexing import Dim, count, dims_of, gcd, joined, merged
from miopy.solvers.naming import operand_list

MAX_CHUNKS = 64
"""A thread merges at most so many chunks in a row, which bounds the rounding error."""
MAX_TERMS = 256
"""And adds at most so many terms of a sum over rows."""


class Work:
    """A problem's rows: `count` of them along the dims `kept`, each `length` along `along`.

    A dim's strides are by slot, as in rowwise/op.hip.
    """

    def __init__(self, problem: Problem, formula: RowFormula) -> None:
        self.problem, self.formula = problem, formula
        operands = problem.operands
        outputs = [name for name in formula.outputs if name in operands]
        column_sums = [name for name in formula.column_sums if name in operands]
        self.tensors = [*formula.inputs, *outputs, *formula.columns, *column_sums]
        listed = partial(operand_list, problem, self.tensors)
        self.lists = {
            "INPUTS": listed(formula.inputs),
            "OUTPUTS": listed(formula.outputs),
            "COLUMNS": listed(formula.columns),
            "COLUMN_SUMS": listed(formula.column_sums, len(formula.outputs)),
        }
        self.inputs, self.outputs = len(formula.inputs), len(outputs)
        self.column_sums = len(column_sums)
        self.blends = problem.operator.updates_result
        self.anchor = self.inputs if outputs else 0
        """The slot whose order is walked."""

        def view(name: str) -> Layout:
            return formula.views.get(name) or operands[name].layout

        self.layouts = layouts = list(map(view, self.tensors))
        self.itemsizes = [layout.itemsize for layout in layouts[: self.inputs + self.outputs]]
        self.itemsize = max(self.itemsizes)
        self.vector = VECTOR_BYTES // self.itemsize
        shape, whole = layouts[self.anchor].shape, len(self.itemsizes)
        strides = [layout.strides for layout in layouts[:whole]]
        strides += [_spread(layout, shape, formula.dims) for layout in layouts[whole:]]
        dims = dims_of(shape, strides)

        others = [dim for dim in range(len(shape)) if dim not in formula.dims]
        sizes = tuple(shape[dim] for dim in others)
        order = formula.row_order
        if order is None:
            order = [others.index(dim) for dim in layouts[self.anchor].order if dim in others]
        by_row = [view(name).broadcast_to(sizes).strides for name in formula.rows]
        of_rows = dims_of(sizes, [dense_strides(sizes, order), *by_row])
        kept = [
            Dim(row.size, dims[dim].strides + row.strides)
            for dim, row in zip(others, of_rows, strict=True)
        ]
        self.kept = merged(kept, len(layouts) + 1 + len(by_row), self.anchor)
        if formula.pairs:  # heads that share their angles are neighbours in time
            self.kept.sort(key=lambda dim: all(self.strides(dim)))
        self.kept.sort(key=lambda dim: not self.varies(dim))
        self.along = merged((dims[dim] for dim in formula.dims), len(layouts), self.anchor)
        flat = merged(dims_of(shape, strides[:whole]), whole, self.anchor)
        self.is_dense = len(flat) == len(self.along) == 1 and self.is_contiguous(flat[0])
        self.width = self.along[0].strides[self.anchor]
        """A row's stride, which in dense tensors is the number of rows that interleave."""
        self.count, self.length = count(self.kept), count(self.along)

    def strides(self, dim: Dim) -> tuple[int, ...]:
        """A dim's strides in the inputs and outputs."""
        return dim.strides[: len(self.itemsizes)]

    def varies(self, dim: Dim) -> bool:
        """Whether the columns differ along it."""
        return any(dim.strides[len(self.itemsizes) : len(self.tensors)])

    @property
    def has_results(self) -> bool:
        return self.outputs + self.column_sums > 0

    @property
    def has_plain_columns(self) -> bool:
        """Whether all rows have the same, each with a column for each place."""
        return not (self.formula.views and self.formula.columns)

    @property
    def is_too_long(self) -> bool:
        """For a formula to tell its place. Operators that have no other way refuse such rows."""
        return self.has_rivals and self.length > MAX_INDEXED_LENGTH

    @property
    def has_rivals(self) -> bool:
        """Whether its rows are the groups of an operator on channels, whose solvers serve too."""
        return isinstance(self.problem.operator, ChannelwiseOperator)

    @property
    def by_column(self) -> list[Dim]:
        """The dims in which the columns differ, with the strides of the tensors."""
        slots = len(self.tensors)
        dims = [Dim(n, s[:slots]) for n, s in filter(self.varies, (*self.along, *self.kept))]
        return dims or [Dim(self.length and 1, (0,) * slots)]

    def is_contiguous(self, dim: Dim) -> bool:
        return all(stride == 1 for stride in self.strides(dim))

    @property
    def has_contiguous_rows(self) -> bool:
        """In the inputs and outputs."""
        along = joined((Dim(dim.size, self.strides(dim)) for dim in self.along), 1)
        return len(along) == 1 and self.is_contiguous(along[0])

    def _column_strides(self) -> tuple[int, ...]:
        return self.along[0].strides[len(self.itemsizes) :][: len(self.formula.columns)]

    @property
    def has_contiguous_columns(self) -> bool:
        strides = self._column_strides()
        return not strides or (len(self.along) == 1 and all(stride == 1 for stride in strides))

    @property
    def run(self) -> int:
        """How many neighbouring places have the same columns. 0 unless a row is such runs."""
        if self.has_contiguous_columns:
            return 1
        return 0 if self.varies(self.along[0]) or len(self.along) > 2 else self.along[0].size

    @property
    def sets(self) -> int:
        """How many sets of columns the rows take turns among."""
        return count(filter(self.varies, self.kept))

    @property
    def whole_vector(self) -> int:
        """The widest vector inside which no contiguous row begins or ends, and no run of one."""
        read = len(self.itemsizes) + len(self.formula.columns) * self.has_contiguous_columns
        starts = (stride for dim in self.kept for stride in dim.strides[:read])
        return gcd(self.vector, self.along[0].size, *starts)

    @property
    def is_ragged(self) -> bool:
        return self.whole_vector < self.vector

    def phase(self, chunks: int, tiles: int, threads: int) -> str:
        """How to take rows of several chunks. No figure of the device may decide that."""
        fills_device = chunks <= MAX_CHUNKS and tiles * threads >= 2**17
        return "streamed" if not self.formula.sums or fills_device or chunks <= 4 else "split"


def _spread(columns: Layout, shape: tuple[int, ...], dims: tuple[int, ...]) -> tuple[int, ...]:
    """The strides, in all the dims of the rows, of an operand that has only those along a row."""
    if len(columns.shape) == len(shape):
        return columns.broadcast_to(shape).strides
    own = dict(zip(dims, columns.strides, strict=True))
    return tuple(own.get(dim, 0) for dim in range(len(shape)))


@once_for_each_problem
def work_of(problem: Problem) -> Work | None:
    formula = cast(RowwiseOperator, problem.operator).row_formula(problem)
    return Work(problem, formula) if formula else None


class Walk(NamedTuple):
    """How one kernel takes the rows."""

    name: str
    defines: Mapping[str, int | str]
    kept: Sequence[Dim]
    tiles: int
    chunks: int = 1
    phase: str = "resident"
    arguments: Sequence[Argument] = ()
    summing_blocks: int = 0
    """If the kernel sums the columns' terms in passing: how many of its blocks a unit holds."""
    has_whole_sums: bool = False
    """Whether one block then takes all the rows, and so writes the sums themselves."""
    steps: int = 1
    """The most chunks for a block that gathers nothing. They share what each row costs it."""
    rounds: int = 1
    """How often the first pass over split rows fills the device."""

    @property
    def block(self) -> int:
        return int(self.defines["BLOCK"])
