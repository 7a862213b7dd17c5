"""Leaving to PyTorch the calls that are too small to gain.

A launch from Python costs the host more than one of PyTorch's own. Where the host bounds a model,
that is lost time, which no quicker kernel wins back. So an Op's `least_elements` is about where its
kernels save the device as much time as a forward and backward add to the host's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from miopy import settings
from miopy.arrays.torch_private import has_function_modes
from miopy.torch import kinds, modes, reporting
from miopy.torch.op import Op

REASON = "a call too small to gain"


def _costs_host_time(input: Tensor) -> bool:
    """A graph's replay costs none, and the emulator is not there for speed."""
    return input.is_cuda and not torch.cuda.is_current_stream_capturing()


def is_small(input: Any, op: Op) -> bool:
    """Who asks for miopy's kernels, or for the same bits every time, gets them at any size."""
    return (
        not is_dynamo_compiling()
        and type(input) in kinds.PLAIN
        and not (has_function_modes() and modes.has_observers())  # they would see these questions
        and type(elements := input.numel()) is int  # torch.jit.trace makes it a tensor
        and elements < op.least_elements
        and _costs_host_time(input)
        and not torch.are_deterministic_algorithms_enabled()
        and not settings.is_strict()
    )


def _count(op: Any, *arguments: Any) -> None:
    if not op.is_counted_elsewhere(arguments):
        reporting.count_fallback(op.name, REASON)


def source(op: Op) -> list[str]:
    """The first lines of the Op's function. What PyTorch refuses, miopy may yet serve."""
    parameters = op.signature.parameters.values()
    passed = ", ".join(p.name + f"={p.name}" * (p.kind is p.KEYWORD_ONLY) for p in parameters)
    return [
        "if _is_small(input, _op):",
        f" try: _result = _op.original({passed})",
        " except RuntimeError: pass",
        " else:",
        f"  if _open_reports: _count(_op, {', '.join(op.operands)})",
        "  return _result",
    ]


GLOBALS = {"_is_small": is_small, "_open_reports": reporting.open_reports, "_count": _count}
"""What those lines use."""
