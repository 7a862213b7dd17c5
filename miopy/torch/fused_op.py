"""An operator that PyTorch lacks, with a composition of PyTorch's own to fall back on."""

import inspect
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from miopy.execution import cache
from miopy.problems import Operator
from miopy.torch import compositions, custom_ops, dispatch, functions, launch, shapes
from miopy.torch.fallback import OpWithFallback
from miopy.torch.op import BackwardRequest, Names, Op, Options, Request, Tensors, Values

FUSED: dict[str, "FusedOp"] = {}
"""By `op`."""


class FusedOp(OpWithFallback):
    """Its function has the signature of the composition that is named by its `op`."""

    def __init__(self, operator: type[Operator]) -> None:
        super().__init__(operator, getattr(compositions, operator.op))
        FUSED[self.name] = self
        custom_ops.register(self, self.name)
        self.ours = functions.define(self, dispatch.run, "miopy.torch.fused")

    def call_signature(self) -> inspect.Signature:
        return inspect.signature(self.original)

    def obstacle(self, names: Names, tensors: Tensors, values: Values) -> str | None:
        return super().obstacle(names, tensors, values) or Op.obstacle(self, names, tensors, values)

    def launch_backward(
        self,
        operands: Mapping[str, Tensor],
        options: Options,
        wanted: Names,
        inputs: Mapping[str, Tensor],
    ) -> list[Tensor]:
        """The backward's outputs from its `inputs`, for a forward that took another way."""
        forward = Request(tuple(options.items()), False, True)
        layouts = shapes.operands_of(tuple(operands), [*operands.values()])
        request = BackwardRequest(forward, layouts, wanted)
        known = cache.calls(self, request)
        return launch.backward(self, request, tuple(inputs), [*inputs.values()], known, [])

    def gradients(self, request: BackwardRequest, tensors: dict[str, Tensor]) -> Sequence[Tensor]:
        """Stand-ins for the terms of a residual sum, which are not kept."""
        if "sum" in tensors:  # the second is then zeros
            tensors = tensors | {"input": tensors["sum"]}
        elif "output" in tensors:  # it tells where a ReLU passes gradients, and then all do pass
            output, upstream = tensors["output"], tensors["grad_output"]
            residual = output.new_full((), math.inf, requires_grad=True)
            with torch.enable_grad():
                passed = torch.ops.aten.threshold_backward(upstream, output, 0)
                tensors = tensors | {"residual": residual.expand_as(output), "grad_output": passed}
        return super().gradients(request, tensors)
