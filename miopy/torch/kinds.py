"""Which tensors, in which computations, a kernel can take."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_dynamo_compiling

from miopy.arrays.torch_private import (
    FakeTensor,
    FunctionalTensor,
    dual_level,
    is_batched,
    is_functorch_wrapper,
    is_transforming,
    is_zero_tensor,
)

PLAIN = (Tensor, torch.nn.Parameter)
TRACING = (FakeTensor, FunctionalTensor)
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def obstacle(tensors: Sequence[Any]) -> str | None:
    """Why not even a custom operator could take these, if so."""
    if is_transforming():
        return "torch.func transforms"
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            return f"operands of type {type(tensor).__name__}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "sparse and nested tensors"
        if not is_dynamo_compiling() and (is_functorch_wrapper(tensor) or is_batched(tensor)):
            return "batched and wrapped tensors"
        if dual_level() >= 0 and _may_have_tangent(tensor):
            return "forward-mode derivatives"
    return None


def _may_have_tangent(tensor: Tensor) -> bool:
    return is_dynamo_compiling() or unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def are_plain(tensors: Sequence[Any]) -> bool:
    return all(type(tensor) in PLAIN for tensor in tensors)


def are_untouched_by_transforms(tensors: Sequence[Any]) -> bool:
    """Whether `torch.func` is at work, but on other tensors."""
    return is_transforming() and are_plain(tensors) and not any(map(is_functorch_wrapper, tensors))


def is_jit_tracing() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def is_autocasting(tensor: Tensor) -> bool:
    device = tensor.device.type
    return device != "meta" and torch.is_autocast_enabled(device)


def product_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which a matrix product takes this tensor."""
    is_cast = is_autocasting(tensor) and tensor.dtype in FLOATS
    return torch.get_autocast_dtype(tensor.device.type) if is_cast else tensor.dtype


def in_memory(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The tensors as distinct objects, as a guard demands, whose memory holds their values."""
    resolved: list[Tensor] = []
    for tensor in tensors:
        if is_zero_tensor(tensor):
            tensor = tensor.clone()
        elif tensor.is_neg():
            tensor = tensor.resolve_neg()
        elif id(tensor) in map(id, resolved):
            tensor = tensor.view_as(tensor)
        resolved.append(tensor)
    return tuple(resolved)


def are_same(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))
