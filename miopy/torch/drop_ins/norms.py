"""`rms_norm`, `layer_norm`, `group_norm`, `instance_norm` and `batch_norm`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import miopy
from miopy.layout import channels_last_order
from miopy.problems import TensorDescriptor
from miopy.problems.tensor import dense
from miopy.torch.drop_in import DropIn
from miopy.torch.fallback import REFUSED
from miopy.torch.op import Names, Options, Tensors, Values


def _descend(tensor: TensorDescriptor, order: list[int]) -> bool:
    """Whether each dim of `order` steps over the next, as PyTorch asks of a memory format."""
    reach = 1
    for dim in reversed(order):
        if tensor.strides[dim] < reach:
            return False
        reach = tensor.strides[dim] * tensor.shape[dim]
    return True


class NormDropIn(DropIn):
    least_elements = 2**23
    keeps_channels_last = True

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        """Contiguous, unless the input has its channels last."""
        input = problem.input
        rank = len(input.shape)
        order = channels_last_order(rank)
        is_kept = self.keeps_channels_last and rank in (4, 5) and _descend(input, order)
        return dense(input.shape, "float32" if widens else input.dtype, order if is_kept else None)


class RMSNormDropIn(NormDropIn):
    operator, modules = miopy.RMSNorm, (torch.nn.RMSNorm,)
    autocast_name = "aten::rms_norm"

    @staticmethod
    def function(
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        eps: float | None = None,
    ) -> None: ...


class LayerNormDropIn(NormDropIn):
    operator, modules = miopy.LayerNorm, (torch.nn.LayerNorm,)
    autocast_name = "aten::layer_norm"
    keeps_channels_last = False

    @staticmethod
    def function(
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> None: ...


class GroupNormDropIn(NormDropIn):
    operator, modules = miopy.GroupNorm, (torch.nn.GroupNorm,)
    autocast_name = "aten::group_norm"
    least_elements = 2**22

    @staticmethod
    def function(
        input: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> None: ...


class InstanceNormDropIn(NormDropIn):
    operator = miopy.InstanceNorm
    modules = torch.nn.InstanceNorm1d, torch.nn.InstanceNorm2d, torch.nn.InstanceNorm3d
    caller = "_apply_instance_norm"
    least_elements = 2**22

    @staticmethod
    def function(
        input: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        use_input_stats: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None: ...


class BatchNormDropIn(NormDropIn):
    operator = miopy.BatchNorm
    modules = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d

    @staticmethod
    def function(
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None: ...

    def fall_back(self, reason: str, names: Names, tensors: Tensors, values: Values) -> Any:
        """PyTorch takes an empty input that has no dim of channels, and computes nothing."""
        if reason.startswith(REFUSED) and tensors[0].shape == (0,):
            return self.call_original(names, tensors, values)
        return super().fall_back(reason, names, tensors, values)
