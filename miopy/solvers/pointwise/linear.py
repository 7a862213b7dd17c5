"""Pointwise operators in memory order: by vectors where the layout allows, else by elements."""

import itertools
from collections.abc import Iterable

from miopy.plan import Config, Device, Plan
from miopy.problems import Problem
from miopy.solvers.indexing import (
    THREADS_PER_UNIT,
    bucket,
    ceil_div,
    count,
    fits_32_bits,
    guess_first,
    index,
    indexer,
)
from miopy.solvers.pointwise.elements import Elements, PointwiseSolver, split_work
from miopy.solvers.pointwise.sum_back import followed_by_sums
from miopy.solvers.solver import register_solver


def _access(work: Elements, slot: int, vector: int) -> str:
    if work.is_scalar(slot):
        return "scalar"
    inner, *outer = (dim.strides[slot] for dim in work.dims)
    if vector == 1:
        return "unit"
    outer.append(work.operands[slot].start)
    return "splat" if not inner else "shifted" if any(s % vector for s in outer) else "unit"


def _plan(work: Elements, device: Device, config: Config, vector: int) -> Plan:
    block, items = int(config["block"]), int(config["items"])
    dims = [work.dims[0].by(vector), *work.dims[1:]]
    narrow = fits_32_bits(work.dims)
    moving = [s for slot, s in enumerate(work.dims[0].strides) if not work.is_scalar(slot)]
    is_flat = len(moving) > 0 and all(stride == 1 for stride in moving)
    defines: Config = {
        "BLOCK": block,
        "ITEMS": items,
        "VECTOR": vector,
        "RANK": len(dims),
        "FLAT": len(dims) == 1 and (is_flat or count(dims) <= 1),
        "INDEX": "i32" if narrow else "i64",
    }
    rounds = int(config.get("rounds", 1))
    grid = work.grid(
        ceil_div(count(dims), block * items), device, THREADS_PER_UNIT // block * rounds
    )
    accesses = [_access(work, slot, vector) for slot in range(len(work.operands))]
    arguments = [index(count(work.dims), narrow), indexer(dims, narrow)]
    return work.plan(work.launch("linear", accesses, defines, grid, arguments))


def _space(work: Elements, items: Iterable[int]) -> Iterable[Config]:
    for block, each in itertools.product((64, 128, 256, 512, 1024), items):
        if block * each * len(work.moving) * work.vector <= 2**16:
            for rounds in (1, 4) if work.reduces and count(work.dims) > 2**20 else (1,):
                yield _config(block, each, rounds)


def _config(block: int, items: int, rounds: int = 1) -> Config:
    return {"block": block, "items": items} | ({"rounds": rounds} if rounds > 1 else {})


def _rounds(work: Elements, steps: int) -> int:
    """How often a sum's grid fills the device. More blocks even out, but each takes a ticket."""
    return 4 if work.reduces and steps > 2**22 else 1


@register_solver
class PointwiseVector(PointwiseSolver):
    """16 bytes a lane, for operands that share a contiguous dim or are broadcast along it."""

    name = "pointwise.vector"

    def obstacle(self, problem: Problem) -> str | None:
        work, _ = split_work(problem)
        if work is None:
            return "every gradient is summed back"
        inner, vector = work.dims[0], work.vector
        if inner.size < vector or any(stride not in (0, 1) for stride in inner.strides):
            return "the operands share no contiguous dim of a vector's length"
        if len(work.dims) > 1 and inner.size % vector:
            return f"the contiguous dim is not a multiple of {vector} elements"
        return None

    def priority(self, problem: Problem, device: Device) -> float:
        work, _ = split_work(problem)
        # In a small tensor, vectors only lengthen the critical path.
        return 5 if work and count(work.dims) > (256 if work.reduces else 2**15) else 1

    def configs(self, problem: Problem, device: Device) -> Iterable[Config]:
        work, _ = split_work(problem)
        assert work
        vectors = ceil_div(count(work.dims), work.vector)
        if work.reduces and vectors <= 2048:  # one block is quicker than a ticket
            block = bucket(vectors, (128, 512, 1024))
            guess = _config(block, 1) if block else _config(512, 4)
        else:
            guess = _config(128 if vectors <= 2**15 else 512, 1, _rounds(work, vectors))
        return guess_first(guess, lambda: _space(work, (1, 2, 4)))

    def plan(self, problem: Problem, device: Device, config: Config) -> Plan:
        work, summed = split_work(problem)
        assert work
        return followed_by_sums(_plan(work, device, config, work.vector), summed)


@register_solver
class PointwiseStrided(PointwiseSolver):
    """An element a lane, for any strides."""

    name = "pointwise.strided"

    def priority(self, problem: Problem, device: Device) -> float:
        return 2

    def configs(self, problem: Problem, device: Device) -> Iterable[Config]:
        work, _ = split_work(problem)
        if work is None:
            return [{}]
        size = count(work.dims)
        if size >= 2**19:
            guess = _config(512, 4, _rounds(work, size // 4))
        else:
            guess = _config(256, 4) if work.reduces and size > 256 else _config(256, 1)
        return guess_first(guess, lambda: _space(work, (1, 4, 8)))

    def plan(self, problem: Problem, device: Device, config: Config) -> Plan:
        work, summed = split_work(problem)
        return followed_by_sums(_plan(work, device, config, 1) if work else Plan([]), summed)
