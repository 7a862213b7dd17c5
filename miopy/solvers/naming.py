"""The names under which profilers show the built-in solvers' kernels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from miopy.plan import Kernel
from miopy.problems import Backward, Problem

_MAX_OP_LENGTH = 64
"""The name is part of a file's, in the kernel cache."""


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
