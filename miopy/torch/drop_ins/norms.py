"""`rms_norm`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import miopy
from miopy.problems import TensorDescriptor
from miopy.problems.tensor import dense
from miopy.torch.drop_in import DropIn
from miopy.torch.op import Options


class RMSNormDropIn(DropIn):
    operator, module = miopy.RMSNorm, torch.nn.RMSNorm
    autocast_name = "aten::rms_norm"

    @staticmethod
    def function(
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        eps: float | None = None,
    ) -> None: ...

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        """Contiguous, unless the input has its channels last."""
        input = problem.input
        rank = len(input.shape)
        order = [0, *range(2, rank), 1]
        is_kept = rank in (4, 5) and _descend(input, order)
        return dense(input.shape, "float32" if widens else input.dtype, order if is_kept else None)


def _descend(tensor: TensorDescriptor, order: list[int]) -> bool:
    """Whether each dim of `order` steps over the next, as PyTorch asks of a memory format."""
    reach = 1
    for dim in reversed(order):
        if tensor.strides[dim] < reach:
            return False
        reach = tensor.strides[dim] * tensor.shape[dim]
    return True
