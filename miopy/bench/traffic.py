"""The fewest bytes that a problem must move through device memory."""

import math
from typing import cast

from miopy.problems import Backward, Problem, TensorDescriptor
from miopy.problems.activations.softmax_operator import SoftmaxOperator
from miopy.problems.losses.cross_entropy import CrossEntropyLoss
from miopy.problems.losses.nll import NLLLoss

SECTOR = 32
ON_CHIP = 128 * 1024
"""A row whose inputs take more is too long to stay on the chip."""
LARGE = 64 * 10**6


def _bytes(tensor: TensorDescriptor) -> int:
    """A broadcast element counts once."""
    sizes = (n if s else min(n, 1) for n, s in zip(tensor.shape, tensor.strides, strict=True))
    return math.prod(sizes) * tensor.itemsize


def _gathered(loss: NLLLoss) -> int:
    """The bytes of the sectors that uniformly random targets are expected to touch."""
    logits, classes = loss.input, loss.classes
    if not logits.size:
        return 0
    counted = 1 - (0 <= loss.ignore_index < classes) / classes
    step = abs(logits.strides[loss.axis]) * logits.itemsize
    if step < SECTOR:
        return round(loss.target.size * min(SECTOR, classes * step) * counted)
    touched = 1 - (1 - 1 / classes) ** (SECTOR // logits.itemsize)
    return round(_bytes(logits) * touched * counted)


def _footprint(tensor: TensorDescriptor, dims: tuple[int, ...]) -> int:
    """What holding one row takes: an element brings its sector, unless the next shares it."""
    step = min((abs(tensor.strides[d]) for d in dims if tensor.shape[d] > 1), default=1)
    return math.prod(tensor.shape[d] for d in dims) * min(step * tensor.itemsize, SECTOR)


def _sums_again(problem: Problem) -> bool:
    return cast(CrossEntropyLoss, problem.operator).row_formula(problem).sums > 0


def _read_again(problem: Problem) -> int:
    """Results that depend on a whole row take a second read of one that is too long."""
    operator, inputs = problem.operator, problem.inputs
    backward = isinstance(problem, Backward)
    if isinstance(operator, SoftmaxOperator):
        dims, names = operator.dims, ["output", "grad_output"] if backward else ["input"]
    elif isinstance(operator, CrossEntropyLoss) and backward and _sums_again(problem):
        dims, names = (operator.axis,), ["input"]
    else:
        return 0
    too_long = sum(_footprint(inputs[name], dims) for name in names) > ON_CHIP
    return too_long * sum(_bytes(inputs[name]) for name in names)


def fewest_bytes(problem: Problem) -> int:
    """Each input read once and each output written once, but for gathers and very long rows."""
    reads = {name: _bytes(tensor) for name, tensor in problem.inputs.items()}
    if isinstance(problem, NLLLoss):
        reads["input"] = _gathered(problem)
    return sum(reads.values()) + _read_again(problem) + sum(map(_bytes, problem.outputs.values()))
