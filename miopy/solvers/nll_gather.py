"""NLL's forward, a gather. Its backward writes whole rows, and is among the rowwise solvers."""

import itertools
from collections.abc import Iterable
from typing import cast

from miopy.dtypes import element_type
from miopy.plan import KERNELS, Config, Device, Launch, Plan, Scratch
from miopy.problems import Backward, Problem
from miopy.problems.losses.class_loss import ClassLoss
from miopy.problems.losses.nll import NLLLoss
from miopy.solvers.indexing import (
    MAX_GRID,
    Dim,
    ceil_div,
    count,
    dims_of,
    fits_32_bits,
    guess_first,
    index,
    indexer,
    merged,
    summing_grid,
)
from miopy.solvers.naming import named_kernel
from miopy.solvers.solver import Solver, register_solver

MAX_STEPS = 32
"""A thread adds at most so many tiles' losses in a row, which bounds the rounding error."""
_TOTAL_BYTES = 16


def _guess(loss: ClassLoss) -> Config:
    size = loss.target.size
    if size >= 2**19:
        return {"block": 512, "items": 1}
    many = loss.reduction != "none" and size > 256  # fewer blocks take fewer tickets
    return {"block": 256, "items": 4 if many else 1}


def _gather(problem: Problem, device: Device, config: Config) -> Plan:
    loss, gathers = cast(ClassLoss, problem.operator), not isinstance(problem, Backward)
    block, items = int(config["block"]), int(config["items"])
    reduced, still = loss.reduction != "none", (0,) * len(loss.target.shape)
    strides = list(loss.input.strides)
    class_stride = strides.pop(loss.axis) * gathers
    operands = [
        strides if gathers else still,
        loss.target.strides,
        still if reduced else loss.result.strides,
    ]
    dims = merged(dims_of(loss.target.shape, operands), 3, anchor=1 if reduced else 2)
    narrow = fits_32_bits([*dims, Dim(loss.classes + 2, (class_stride, 0, 0))])
    tiles = ceil_div(count(dims), block * items)
    blocks = device.compute_units * (4096 // block)
    grid = summing_grid(tiles, blocks, MAX_STEPS) if reduced else min(tiles, MAX_GRID)
    targets, takes_tickets = loss.targets(problem), reduced and grid > 1
    kernel = named_kernel(
        problem,
        KERNELS / "losses" / "nll_gather.hip",
        "nll_gather",
        {
            **targets.defines,
            "INPUT": element_type(loss.input.dtype),
            "GATHERS": gathers,
            "BLOCK": block,
            "ITEMS": items,
            "RANK": len(dims),
            "INDEX": "i32" if narrow else "i64",
        },
    )
    buffers = [
        "input" if gathers else None,
        *((Scratch.WORKSPACE, Scratch.COUNTER) if takes_tickets else (None, None)),
        *(None if name == "grad_output" else name for name in targets.buffers),
    ]
    sizes = [index(count(dims), narrow), index(class_stride, narrow), indexer(dims, narrow)]
    launch = Launch(kernel, grid, block, buffers, [*targets.arguments, *sizes])
    workspace_bytes = _TOTAL_BYTES + 8 * grid if takes_tickets or not gathers else 0
    return Plan([launch] if grid else [], workspace_bytes)


def total_weight(problem: Problem, device: Device) -> Plan:
    """For a backward that needs it, the launch that leaves it at the start of the workspace."""
    loss = cast(ClassLoss, problem.operator)
    return _gather(problem, device, _guess(loss)) if loss.needs_total_weight(problem) else Plan([])


@register_solver
class NLLGather(Solver):
    name = "nll.gather"
    operators = (NLLLoss,)

    def declines(self, problem: Problem, device: Device) -> str | None:
        return "it computes the forward only" if isinstance(problem, Backward) else None

    def priority(self, problem: Problem, device: Device) -> float:
        return 5

    def configs(self, problem: NLLLoss, device: Device) -> Iterable[Config]:
        space = itertools.product((128, 256, 512), (1, 2, 4, 8))
        return guess_first(_guess(problem), lambda: ({"block": b, "items": i} for b, i in space))

    def plan(self, problem: NLLLoss, device: Device, config: Config) -> Plan:
        return _gather(problem, device, config)
