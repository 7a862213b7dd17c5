"""NLL's forward, a gather. Its backward writes whole rows, and is among the rowwise solvers."""

import itertools
from collections.abc import Iterable
from typing import cast

from miopy.plan import KERNELS, Config, Device, Kernel, Launch, Plan
from miopy.problems import Backward, ClassLoss, NLLLoss, Problem
from miopy.solvers.indexing import (
    MAX_GRID,
    Dim,
    ceil_div,
    count,
    dims_of,
    element_type,
    fits_32_bits,
    guess_first,
    index,
    indexer,
    merged,
)
from miopy.solvers.solver import Solver, register_solver
from miopy.solvers.targets import loss_grid, partial_bytes, targets_of


def _guess(loss: ClassLoss) -> Config:
    size = loss.target.size
    if size >= 2**19:
        return {"block": 512, "items": 1}
    many = loss.reduction != "none" and size > 256  # fewer blocks take fewer tickets
    return {"block": 256, "items": 4 if many else 1}


def gather(problem: Problem, device: Device, config: Config | None = None) -> Plan:
    """The forward; or, for a backward, the launch that leaves the total weight in the workspace."""
    loss, gathers = cast(ClassLoss, problem.operator), not isinstance(problem, Backward)
    config = config or _guess(loss)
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
    grid = loss_grid(tiles, device, 4096 // block) if reduced else min(tiles, MAX_GRID)
    targets = targets_of(problem, sums_blocks=reduced and grid > 1)
    kernel = Kernel(
        KERNELS / "nll_gather.hip",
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
    buffers = [None if name == "grad_output" else name for name in targets.buffers]
    sizes = [index(count(dims), narrow), index(class_stride, narrow), indexer(dims, narrow)]
    launch = Launch(
        kernel, grid, block, ["input" if gathers else None, *buffers], [*targets.arguments, *sizes]
    )
    uses_workspace = reduced and (grid > 1 or not gathers)
    return Plan([launch] if grid else [], partial_bytes(grid) if uses_workspace else 0)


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
        return guess_first(_guess(problem), ({"block": b, "items": i} for b, i in space))

    def plan(self, problem: NLLLoss, device: Device, config: Config) -> Plan:
        return gather(problem, device, config)
