"""The short way to a call that differs from one that was served in its numbers alone.

One guard, with free sizes and strides, stands for all that was asked of that call's tensors.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from miopy.arrays.torch_private import TensorGuards
from miopy.execution import cache, planning
from miopy.execution.call import Call
from miopy.execution.traces import Traces
from miopy.layout import Layout
from miopy.problems import Problem
from miopy.torch.op import Names


class Family(NamedTuple):
    traces: Traces[Any]
    names: Names
    facts: Any
    """Whatever else its calls have in common, for whoever learnt it."""

    def call(
        self, pose: planning.Pose, request: Any, numbers: list[Any], tensors: Sequence[Tensor]
    ) -> Call | None:
        """`numbers` are those of `request`. The tensors' are added to them."""
        for tensor in tensors:
            numbers += tensor.shape
            numbers += tensor.stride()
        if not (replayed := self.traces.replay(numbers)):
            return None
        binding, sizes = replayed
        problem = partial(_posed, pose, request, self.names, sizes.layouts)
        return Call(binding, sizes, dict(zip(self.names, tensors, strict=True)), problem)


def _posed(pose: planning.Pose, request: Any, names: Names, layouts: list[Layout]) -> Problem:
    return pose(request, dict(zip(names, layouts, strict=False)))


def known(*key: Hashable) -> cache.Calls:
    return cache.calls(Family, planning.circumstances(), *key)


def learn(known: cache.Calls, call: Call, names: Names, like: Sequence[Tensor], facts: Any) -> None:
    family = cache.find(known, like)
    if call.traces and not (family and family.traces is call.traces):
        remember(known, like, Family(call.traces, names, facts))


def remember(known: cache.Calls, like: Sequence[Tensor], prepared: object) -> None:
    """For tensors that differ from these in their sizes and strides alone."""
    free = [[None] * tensor.dim() for tensor in like]
    guards = TensorGuards(*like, dynamic_dims_sizes=free, dynamic_dims_strides=free)
    cache.insert(known, guards.check, prepared)
