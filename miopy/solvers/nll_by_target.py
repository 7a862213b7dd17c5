"""NLL by its targets: a gather and a scatter. A backward of few classes is work on rows instead."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from miopy.dtypes import element_type
from miopy.layout import Span
from miopy.plan import (
    KERNELS,
    VECTOR_BYTES,
    Argument,
    Buffer,
    Config,
    Device,
    Launch,
    Plan,
    Scratch,
)
from miopy.problems import Backward, Problem, TensorDescriptor
from miopy.problems.losses.class_loss import ClassLoss
from miopy.problems.losses.nll import NLLLoss
from miopy.solvers.indexing import (
    MAX_GRID,
    Dim,
    ceil_div,
    clamped,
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
_SCATTER_BLOCK, _SPARSE_BYTES = 256, 1024


def _guess(loss: ClassLoss) -> Config:
    size = loss.target.size
    if size >= 2**19:
        return {"block": 512, "items": 1}
    many = loss.reduction != "none" and size > 256  # fewer blocks take fewer tickets
    return {"block": 256, "items": 4 if many else 1}


class _Positions(NamedTuple):
    size: int
    defines: Config
    arguments: Sequence[Argument]


def _positions(problem: Problem, scores: TensorDescriptor | None) -> _Positions:
    """With their offsets in `scores`, the targets and the losses."""
    loss = cast(ClassLoss, problem.operator)
    reduced, still = loss.reduction != "none", (0,) * len(loss.target.shape)
    strides = list(scores.strides if scores else (0,) * len(loss.input.shape))
    class_stride, targets = strides.pop(loss.axis), loss.targets(problem)
    losses = still if reduced else problem.operands[targets.rows[-1]].strides
    dims = dims_of(loss.target.shape, [strides, loss.target.strides, losses])
    dims = merged(dims, 3, anchor=1 if reduced else 2)
    narrow = fits_32_bits([*dims, Dim(loss.classes + 2, (class_stride, 0, 0))])
    defines = {
        **targets.defines,
        "INPUT": element_type((scores or loss.input).dtype),
        "RANK": len(dims),
        "INDEX": "i32" if narrow else "i64",
    }
    sizes = [index(count(dims), narrow), index(class_stride, narrow), indexer(dims, narrow)]
    return _Positions(count(dims), defines, [*targets.arguments, *sizes])


def _gather(problem: Problem, device: Device, config: Config) -> Plan:
    loss, gathers = cast(ClassLoss, problem.operator), not isinstance(problem, Backward)
    block, items = int(config["block"]), int(config["items"])
    positions = _positions(problem, loss.input if gathers else None)
    reduced = loss.reduction != "none"
    tiles = ceil_div(positions.size, block * items)
    blocks = device.compute_units * (4096 // block)
    grid = summing_grid(tiles, blocks, MAX_STEPS) if reduced else min(tiles, MAX_GRID)
    targets, takes_tickets = loss.targets(problem), reduced and grid > 1
    kernel = named_kernel(
        problem,
        KERNELS / "losses" / "nll_gather.hip",
        "nll_gather",
        {**positions.defines, "GATHERS": gathers, "BLOCK": block, "ITEMS": items},
    )
    buffers = [
        "input" if gathers else None,
        *((Scratch.WORKSPACE, Scratch.COUNTER) if takes_tickets else (None, None)),
        *(None if name == "grad_output" else name for name in targets.buffers),
    ]
    launch = Launch(kernel, grid, block, buffers, positions.arguments)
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


@register_solver
class NLLScatter(Solver):
    name = "nll.scatter"
    operators = (NLLLoss,)

    def declines(self, problem: Problem, device: Device) -> str | None:
        if not isinstance(problem, Backward):
            return "it computes the backward only"
        layout = problem.outputs["grad_input"].layout
        is_dense = layout.span == Span(0, layout.size * layout.itemsize)
        return None if is_dense and layout.size else "the gradient is empty, or is not dense"

    def priority(self, problem: Backward, device: Device) -> float:
        """Each target costs a visit to memory, and in a small tensor so does the second launch."""
        gradient = problem.outputs["grad_input"]
        is_sparse = cast(NLLLoss, problem.forward).classes * gradient.itemsize >= _SPARSE_BYTES
        return 8 if is_sparse and gradient.size * gradient.itemsize >= 2**23 else 0.5

    def plan(self, problem: Backward, device: Device, config: Config) -> Plan:
        gradient, before = problem.outputs["grad_input"], total_weight(problem, device)
        positions = _positions(problem, gradient)
        buffers = cast(NLLLoss, problem.forward).targets(problem).buffers

        def launch(
            entry: str, threads: int, more: Sequence[Buffer], arguments: Sequence[Argument]
        ) -> Launch:
            source, defines = KERNELS / "losses" / "nll_scatter.hip", {"BLOCK": _SCATTER_BLOCK}
            kernel = named_kernel(problem, source, entry, {**positions.defines, **defines})
            grid = clamped(ceil_div(threads, _SCATTER_BLOCK), 1, MAX_GRID)
            return Launch(kernel, grid, _SCATTER_BLOCK, ["grad_input", *more], arguments)

        vectors = gradient.size * gradient.itemsize // VECTOR_BYTES
        clear = launch("nll_clear", ceil_div(vectors, 2), [], [gradient.size])
        scatter = launch("nll_scatter", positions.size, buffers, positions.arguments)
        return Plan([*before.launches, clear, scatter], before.workspace_bytes)
