"""The rotary embeddings' solver: the host's side of positions/rotary.hip."""

import itertools
from collections.abc import Iterable
from typing import cast

from miopy.dtypes import element_type
from miopy.plan import (
    KERNELS,
    VECTOR_BYTES,
    Buffer,
    Config,
    Device,
    Launch,
    Plan,
    Scratch,
)
from miopy.problems import Problem
from miopy.problems.positions.rms_norm_rope import RMSNormRoPE
from miopy.problems.positions.rope import RoPE
from miopy.problems.positions.rotary import Rotary
from miopy.problems.problem import once_for_each_problem
from miopy.solvers.indexing import (
    MAX_GRID,
    Dim,
    ceil_div,
    ceil_power_of_two,
    count,
    dims_of,
    divisor,
    guess_first,
    indexer,
    log2_up_to,
    merged,
    summing_grid,
)
from miopy.solvers.naming import named_kernel
from miopy.solvers.rowwise.work import MAX_TERMS
from miopy.solvers.solver import Solver, register_solver

_SLOTS = ("SOURCE", "RESULT", "INPUT", "COS", "SIN")
_SOURCE, _RESULT, _COS = map(_SLOTS.index, ("SOURCE", "RESULT", "COS"))
_SUMS_BLOCK = 128
_ABREAST = 16
"""So many 16-bit heads side by side fill a sector. More would scatter the reads of their angles."""


class Heads:
    """A problem's heads: those along the dim `shared` have the same angles."""

    def __init__(self, problem: Problem) -> None:
        self.operator = operator = cast(Rotary, problem.operator)
        self.norm = operator if isinstance(operator, RMSNormRoPE) else None
        self.backward = problem is not operator
        operands = problem.operands
        names = ("grad_output", "grad_input", "input") if self.backward else ("input", "output", "")
        self.buffers = [n if n in operands else None for n in (*names, "cos", "sin", "weight")]
        self.sums = operands.get("grad_weight")
        # An operand that the problem lacks takes the first one's layout, and is never touched.
        self.layouts = layouts = [operands[name or names[0]].layout for name in self.buffers]
        self.steps = [layout.strides[-1] for layout in layouts]

        shape = operator.input.shape[:-1]
        strides = [each.broadcast_to((*shape, 1)).strides for each in layouts[: len(_SLOTS)]]
        anchor = _SOURCE if abs(self.steps[_SOURCE]) > abs(self.steps[_RESULT]) else _RESULT
        dims = merged(dims_of(shape, strides), len(_SLOTS), anchor)
        self.lie_across = abs(dims[0].strides[anchor]) < abs(self.steps[anchor])
        """Whether the next head is nearer than a head's next element."""
        sharing = [at for at, dim in enumerate(dims) if not any(dim.strides[_COS:])]
        self.place = max(sharing, key=lambda at: dims[at].size, default=0)
        self.shared = dims.pop(self.place) if sharing else Dim(1, (0,) * len(_SLOTS))
        self.others = dims

        self.vector = VECTOR_BYTES // max(layout.itemsize for layout in layouts[:_COS])
        if not operator.turned or any(step != 1 for step in self.steps):
            self.vector = 1
        starts = [stride for dim in (self.shared, *dims) for stride in dim.strides]
        while any(n % self.vector for n in (operator.length, operator.turned // 2, *starts)):
            self.vector //= 2
        self.threads = ceil_div(operator.length, 2 * self.vector)
        if self.norm:
            self.threads = ceil_power_of_two(self.threads)

    def groups(self, items: int) -> list[Dim]:
        """The dims of the kernel's indexer, innermost first."""
        dims = [Dim(dim.size, (*dim.strides, 0)) for dim in self.others]
        dims.insert(self.place, Dim(self.shared.size, (*self.shared.strides, 1)).by(items))
        return dims


_heads = once_for_each_problem(Heads)


def _rotation(problem: Problem, device: Device, config: Config) -> Launch:
    heads = _heads(problem)
    operator, block, items = heads.operator, int(config["block"]), int(config["items"])
    blocks, dims = int(config.get("blocks", 0)), heads.groups(items)
    abreast = 1 << log2_up_to(count(dims), _ABREAST) if heads.lie_across and not heads.norm else 1
    tiles = ceil_div(ceil_div(count(dims), abreast) * heads.threads, block // abreast)
    grid = min(tiles, MAX_GRID)
    if heads.sums:
        grid = summing_grid(tiles, device.compute_units * blocks, MAX_TERMS // items)
    types = zip((*_SLOTS, "WEIGHT"), heads.layouts, strict=True)
    defines: Config = {
        **{macro: element_type(layout.dtype) for macro, layout in types},
        "BACKWARD": heads.backward,
        "INTERLEAVED": operator.interleaved,
        "ALL_TURN": 2 * heads.vector * heads.threads == operator.turned,
        "NORMED": heads.norm is not None,
        "WRITES": heads.buffers[_RESULT] is not None,
        "SUMS": heads.sums is not None,
        "BLOCK": block,
        "BLOCKS_A_UNIT": blocks,
        "ITEMS": items,
        "LANES": heads.threads if heads.norm else 1,
        "ABREAST": abreast,
        "VECTOR": heads.vector,
        "RANK": len(dims),
    }
    kernel = named_kernel(problem, KERNELS / "positions" / "rotary.hip", "rotary", defines)
    sizes = operator.length, operator.turned, heads.shared.size, count(dims), tiles
    strides = *heads.shared.strides[:_COS], *heads.steps
    geometry = *sizes, divisor(heads.threads), *strides, indexer(dims)
    buffers: list[Buffer] = [*heads.buffers, Scratch.WORKSPACE if heads.sums else None]
    return Launch(kernel, grid, block, buffers, [geometry, operator.norm_arguments])


def _config(heads: Heads, block: int, items: int, threads: int = 512) -> Config:
    """A kernel that sums keeps `threads` on each unit, for all its tiles."""
    block = max(block, heads.threads) if heads.norm else block
    return {"block": block, "items": items} | ({"blocks": threads // block} if heads.sums else {})


@register_solver
class RotaryPairs(Solver):
    name = "rotary.pairs"
    operators = (RoPE, RMSNormRoPE)

    def priority(self, problem: Problem, device: Device) -> float:
        heads = _heads(problem)
        is_long = heads.operator.length >= 64 and all(step == 1 for step in heads.steps)
        return 6 if heads.vector * heads.layouts[0].itemsize >= (4 if is_long else 8) else 3

    def configs(self, problem: Problem, device: Device) -> Iterable[Config]:
        heads = _heads(problem)
        space = itertools.product((128, 256), (1, 2, 4), (512, 768) if heads.sums else (0,))
        # A normed backward holds two tensors and its sums, and has no registers for a second head.
        items = 2 if not heads.norm else 1 if heads.backward else 4
        while items > max(heads.shared.size, 1):
            items //= 2
        guess = _config(heads, 128, items)
        return guess_first(guess, lambda: (_config(heads, *each) for each in space))

    def plan(self, problem: Problem, device: Device, config: Config) -> Plan:
        heads = _heads(problem)
        launches = [_rotation(problem, device, config)] if heads.operator.input.size else []
        if not (heads.sums and heads.sums.size):
            return Plan(launches)
        parts = cast(int, launches[0].grid) if launches else 0
        kernel = named_kernel(
            problem,
            KERNELS / "positions" / "weight_sums.hip",
            "weight_sums",
            {"BLOCK": _SUMS_BLOCK, "GRADIENT": element_type(heads.sums.dtype)},
        )
        buffers: list[Buffer] = [Scratch.WORKSPACE if launches else None, "grad_weight"]
        sums = Launch(kernel, heads.sums.size, _SUMS_BLOCK, buffers, [parts, *heads.sums.strides])
        return Plan([*launches, sums], 4 * parts * heads.sums.size)
