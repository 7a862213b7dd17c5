"""A pointwise problem as its kernels see it: the host's side of pointwise/element.hip."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from miopy import dtypes
from miopy.dtypes import element_type
from miopy.layout import Layout
from miopy.plan import (
    KERNELS,
    VECTOR_BYTES,
    Argument,
    Buffer,
    Device,
    Launch,
    Plan,
    Scratch,
)
from miopy.problems import Backward, Problem
from miopy.problems.declaration import output_names
from miopy.problems.pointwise import PointwiseOperator
from miopy.problems.problem import SAVED, once_for_each_problem
from miopy.solvers.indexing import (
    MAX_GRID,
    Dim,
    dims_of,
    merged,
    summing_grid,
)
from miopy.solvers.naming import named_kernel
from miopy.solvers.solver import Solver

MAX_STEPS = 128
"""A thread adds at most so many steps' sums in a row, which bounds the rounding error."""
_MAX_WHOLE = 2**24
"""Integer parameters travel as floats."""


def _member(value: float, at: int, compiled_in: float | None) -> str:
    """What fills a member of the formula's struct. A switch is a constant there."""
    if isinstance(value, bool):
        return f"Whole{{{value:d}}}"
    source = f"float({compiled_in})" if value == compiled_in else f"scalars[{at}]"
    return source if isinstance(value, float) else f"Whole{{{source}}}"


class PointwiseSolver(Solver):
    """A way to walk the elements of any operator that has a formula."""

    operators = (PointwiseOperator,)

    def obstacle(self, problem: Problem) -> str | None:
        return None

    def declines(self, problem: Problem, device: Device) -> str | None:
        operator = cast(PointwiseOperator, problem.operator)
        for name, value in operator.struct.members.items():
            is_whole = isinstance(value, int) and abs(value) <= _MAX_WHOLE
            if not (is_whole or isinstance(value, float)):
                return f"{name} is {value!r}, and a formula takes floats, and integers up to 2^24"
        return operator.formula_mismatch() or self.obstacle(problem)


class Operand(NamedTuple):
    buffer: Buffer
    layout: Layout
    result: int = 0
    """For an output: which of an element's results it holds."""
    start: int = 0
    """How many elements into its buffer it starts."""


@dataclass(frozen=True)
class Elements:
    """One launch's work on each element of `shape`."""

    problem: Problem
    task: str
    shape: tuple[int, ...]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]

    @property
    def operator(self) -> PointwiseOperator:
        return cast(PointwiseOperator, self.problem.operator)

    @property
    def operands(self) -> list[Operand]:
        return [*self.inputs, *self.outputs]

    @property
    def reduces(self) -> bool:
        return self.task == "forward" and self.operator.sums_elements

    @property
    def anchor(self) -> int:
        """The operand whose order is walked: the first output, else the largest input."""
        spans = [operand.layout.size for operand in self.inputs]
        return len(spans) if self.outputs else spans.index(max(spans))

    @property
    def unmerged(self) -> list[Dim]:
        return dims_of(
            self.shape, [o.layout.broadcast_to(self.shape).strides for o in self.operands]
        )

    @cached_property
    def dims(self) -> list[Dim]:
        return merged(self.unmerged, len(self.operands), self.anchor)

    @property
    def moving(self) -> list[Operand]:
        """The operands that are more than one element."""
        return [o for slot, o in enumerate(self.operands) if not self.is_scalar(slot)]

    @property
    def vector(self) -> int:
        """The elements in 16 bytes of the widest float operand."""
        sizes = [o.layout.itemsize for o in self.moving if o.layout.dtype in dtypes.FLOATS]
        return VECTOR_BYTES // max(sizes, default=4)

    def is_scalar(self, slot: int) -> bool:
        repeated = not any(dim.strides[slot] for dim in self.dims)
        return repeated and slot < len(self.inputs) and self.dims[0].size > 1

    def grid(self, tiles: int, device: Device, blocks_per_unit: int) -> int:
        """A block for each tile; but for a sum, no more blocks than keep the device busy."""
        if not self.reduces:
            return min(tiles, MAX_GRID)
        return summing_grid(tiles, device.compute_units * blocks_per_unit, MAX_STEPS)

    def launch(
        self,
        name: str,
        accesses: Sequence[str],
        defines: Mapping[str, int | str],
        grid: int | tuple[int, int],
        arguments: Sequence[Argument],
        shared_bytes: int = 0,
    ) -> Launch:
        operator = self.operator
        types = [
            f"Operand<{slot}, {element_type(o.layout.dtype)}, Access::{access}, {o.result}>"
            for slot, (o, access) in enumerate(zip(self.operands, accesses, strict=True))
        ]
        parameters = operator.struct.members.values()
        members = [
            _member(value, at, operator.compiled_in.get(name))
            for at, (name, value) in enumerate(operator.struct.members.items(), 1)
        ]
        given, starts = list(operator.given), [o.start for o in self.operands]
        has_parts = given != list(operator.arguments)
        arguments_from_x = [
            f"x[{given.index(name)}]" if name in given else f"float({operator.absent_values[name]})"
            for name in operator.formula_operands
        ]
        kernel = named_kernel(
            self.problem,
            KERNELS / "pointwise" / f"{name}.hip",
            f"pointwise_{name}",
            {
                **defines,
                "TASK": self.task,
                "INPUTS": ", ".join(types[: len(self.inputs)]),
                "OUTPUTS": ", ".join(types[len(self.inputs) :]),
                "FORMULA": operator.struct.name,
                "OPERANDS": ", ".join(arguments_from_x),
                "VALUES": len(output_names(type(operator))),
                "GRADIENTS": len(operator.formula_gradients),
                "PARAMETERS": len(parameters),
                "MEMBERS": ", ".join(members),
                "SLOPE_SIGNS": ", ".join(map(str, operator.slope_signs)),
                "SAVES_MASK": operator.slope_operand is not None,
                "HAS_PARTS": has_parts,
                "DIVIDES": operator.divides_by_weights,
                "TOTAL": element_type(operator.result.dtype) if self.reduces else "void",
            },
            includes=operator.formula_files,
        )
        scratch = (
            [Scratch.WORKSPACE, Scratch.COUNTER] if self.reduces and grid != 1 else [None, None]
        )
        buffers = [*(o.buffer for o in self.operands), "output" if self.reduces else None, *scratch]
        buffers += [SAVED] * operator.divides_by_weights
        scalars = [operator.output_factor, *(value * 1.0 for value in parameters)]
        scalars += [0.0] * (len(scalars) % 2)  # the padding of a struct that holds pointers
        arguments = [*scalars, *starts * has_parts, *arguments]
        return Launch(kernel, grid, int(defines["BLOCK"]), buffers, arguments, shared_bytes)

    def plan(self, launch: Launch) -> Plan:
        if not self.reduces:
            return Plan([launch] if launch.grid else [])
        partials = (1 + self.operator.divides_by_weights) * cast(int, launch.grid)
        return Plan([launch], 4 * partials if launch.grid != 1 else 0)


@once_for_each_problem
def split_work(problem: Problem) -> tuple[Elements | None, list[Elements]]:
    """The work that maps elements to elements, and that of each gradient that is summed back."""
    operator = cast(PointwiseOperator, problem.operator)
    read, written = problem.inputs, problem.outputs
    if operator.divides_by_weights:  # it saves sums, and nothing for each element
        read, written = ({n: t for n, t in of.items() if n != SAVED} for of in (read, written))
    inputs = [
        Operand(name, part.layout, start=part.start)
        for name, tensor in read.items()
        for part in operator.parts(name, tensor.layout).values()
    ]
    if not isinstance(problem, Backward):
        results = [*output_names(type(operator)), SAVED]
        outputs = [
            Operand(name, tensor.layout, results.index(name))
            for name, tensor in written.items()
            if name != "output" or not operator.sums_elements
        ]
        return Elements(problem, "forward", operator.shape, inputs, outputs), []

    task = "from_slope" if SAVED in read else "backward"
    direct, summed = [], []
    for name in problem.wanted:
        for of, (layout, start) in operator.parts(name, written[f"grad_{name}"].layout).items():
            gradient = Operand(f"grad_{name}", layout, operator.formula_gradients.index(of), start)
            if layout.size == math.prod(operator.shape):
                direct.append(gradient)
            elif layout.size:
                summed.append(Elements(problem, task, operator.shape, inputs, [gradient]))
    if "output" in written:
        direct.append(Operand("output", written["output"].layout, len(operator.formula_gradients)))
    return Elements(problem, task, operator.shape, inputs, direct) if direct else None, summed
