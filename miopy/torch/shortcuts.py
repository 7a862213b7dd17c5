"""When a call may take a way of its own, such as an autograd Function that fuses a backward."""

from collections.abc import Sequence

import torch
from torch import Tensor

from miopy.arrays.torch_private import dispatch_modes, dual_level, has_function_modes
from miopy.execution import cache
from miopy.torch import fallback, families, kinds


def are_served(tensors: Sequence[Tensor]) -> bool:
    if not kinds.are_plain(tensors) or fallback.obstacle_in_kind(tensors):
        return False
    return all(t.dtype in kinds.FLOATS for t in tensors) and not fallback.obstacle_in_place(tensors)


def is_served(tensor: Tensor) -> bool:
    """The same for one, and quicker: outside any mode, a guard stands for all those questions."""
    tensors = [tensor]
    if dispatch_modes() or has_function_modes() or dual_level() >= 0:
        return are_served(tensors)
    known = cache.calls(is_served)
    if not cache.find(known, tensors):
        if not are_served(tensors):
            return False
        families.remember(known, tensors, True)
    return True


def suit_forward(activations: Sequence[Tensor], parameters: Sequence[Tensor] = ()) -> bool:
    """Only in training. torch.compile fuses such things itself."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return False
    return all(t.requires_grad for t in activations) and are_served([*activations, *parameters])


def suit_backward(upstream: Sequence[Tensor]) -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling()) and are_served(upstream)
