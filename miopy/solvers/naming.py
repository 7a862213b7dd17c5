"""The built-in solvers' kernels: the names that profilers show, and their lists of operands."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from miopy.dtypes import element_type
from miopy.plan import Kernel
from miopy.problems import Backward, Problem

_MAX_OP_LENGTH = 64
"""The name is part of a file's, in the kernel cache."""


def operand_list(
    problem: Problem, slots: Sequence[str], names: Sequence[str], first: int = 0
) -> str:
    """Those of `names` that have a slot, for kernels/operand_slots.hip."""
    operands = problem.operands
    return ", ".join(
        f"Operand<{slots.index(name)}, {element_type(operands[name].dtype)}, {index}>"
        for index, name in enumerate(names, first)
        if name in slots
    )


def named_kernel(
    problem: Problem,
    source: Path,
    entry: str,
    defines: Mapping[str, int | str],
    includes: Sequence[Path] = (),
) -> Kernel:
    """The kernel `entry`, which operators share, as in "miopy_softmax_backward_rowwise_rows"."""
    op = re.sub(r"[\W_]+", "_", problem.operator.op[-_MAX_OP_LENGTH:], flags=re.ASCII).strip("_")
    name = f"miopy_{op}_{'backward_' * isinstance(problem, Backward)}{entry}"
    return Kernel(source, name, {**defines, entry: name}, includes)
