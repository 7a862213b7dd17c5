"""The fewest bytes that a problem must move through device memory."""

import math

from miopy.problems import Backward, Problem, TensorDescriptor
from miopy.problems.losses.kl_div import KLDivLoss
from miopy.problems.losses.nll import NLLLoss
from miopy.problems.norms.across_batch import AcrossBatch
from miopy.problems.norms.running_norm import RunningNorm

SECTOR = 32
LARGE = 64 * 10**6
HELD = 256 << 10
"""The bytes of a compute unit's registers."""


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


def _read_again(problem: Problem) -> int:
    """A batch norm's statistics span the batch, so a channel too large to hold takes two passes."""
    operator = problem.operator
    if not (isinstance(operator, AcrossBatch) and operator.training):
        return 0
    whole = [t for t in problem.inputs.values() if t.shape == operator.input.shape]
    is_held = operator.count * sum(t.itemsize for t in whole) <= HELD
    return 0 if is_held else sum(map(_bytes, whole))


def _ignores_input(problem: Backward) -> bool:
    """Whether the operator is linear in its input, and no wanted gradient is by its factor."""
    operator = problem.forward
    if isinstance(operator, RunningNorm):
        finds_kink = operator.activation != "Unchanged" and "output" not in problem.inputs
        return not (operator.measures or finds_kink or "weight" in problem.wanted)
    return isinstance(operator, KLDivLoss) and "target" not in problem.wanted


def fewest_bytes(problem: Problem) -> int:
    """Each needed input read once and each output written once, but for gathers and batch norms."""
    reads = {name: _bytes(tensor) for name, tensor in problem.inputs.items()}
    if isinstance(problem, NLLLoss):
        reads["input"] = _gathered(problem)
    if isinstance(problem, Backward) and _ignores_input(problem):
        del reads["input"]
    return sum(reads.values()) + _read_again(problem) + sum(map(_bytes, problem.outputs.values()))
