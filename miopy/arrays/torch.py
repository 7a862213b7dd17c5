"""PyTorch tensors."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from miopy.arrays import torch_private
from miopy.arrays.library import (
    HOST,
    Hook,
    Library,
    Memory,
    Place,
    StreamAllocator,
    View,
    checked_dtype,
)
from miopy.errors import OperandError
from miopy.layout import Layout

_OUTSIDE_AUTOGRAD = (
    "This call is outside autograd, so its term would drop out of the derivative. Pass "
    "tensor.detach(), or for gradients use miopy.torch.functional or miopy.torch.function"
)
_UNTRACEABLE = (
    "expected a call outside {}, which would leave it out of the trace: "
    "use the drop-in, miopy.torch.functional"
)


class Torch(Library):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.pointer = torch.Tensor.data_ptr  # type: ignore[method-assign]  # saves a frame
        self._place = functools.cache(self._place_of)
        self._gpus = functools.cache(torch.cuda.device_count)

    def _place_of(self, device: Any) -> Place:
        if device.type == "cuda":  # ROCm builds call their devices so too
            return Place("hip" if self._torch.version.hip else "cuda", device.index)
        if device.type != "cpu":
            raise OperandError(f"expected a tensor on the CPU or a GPU, got one on {device}")
        return HOST

    def view(self, array: Any) -> View:
        if array.layout != self._torch.strided or array.is_nested:
            raise OperandError(f"expected a dense tensor, got a nested or {array.layout} one")
        if self._torch.jit.is_tracing():
            raise OperandError(_UNTRACEABLE.format("torch.jit.trace"))
        if array.is_neg():
            raise OperandError("expected a plain tensor, got a negated view: call resolve_neg()")
        place = self._place(array.device)
        layout = Layout(tuple(array.shape), array.stride(), checked_dtype(array.dtype))
        try:
            return View(array.data_ptr(), layout, place, True, array.requires_grad)
        except RuntimeError as error:
            raise OperandError(f"expected a tensor with memory of its own: {error}") from None

    def signature(self, array: Any) -> Hashable:
        return (
            array.shape,
            array.stride(),
            array.dtype,
            array.device,
            array.is_neg(),
            array.requires_grad,
        )

    def guard(self, arrays: Sequence[Any]) -> Callable[..., bool] | None:
        if len(set(map(id, arrays))) < len(arrays):  # it fails a tensor that it meets twice
            return None
        guards = torch_private.TensorGuards(
            *arrays, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        check: Callable[..., bool] = guards.check
        return check

    def pointer(self, array: Any) -> int:
        return int(array.data_ptr())

    def needs_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and self._torch.is_grad_enabled())

    def before_launch(self, example: Mapping[str, Any], written: Sequence[str]) -> Hook | None:
        used, tracked = list(example), [name for name, t in example.items() if t.requires_grad]
        records, forward_ad = self._torch.is_grad_enabled, self._torch.autograd.forward_ad
        count_write, dual_level = torch_private.increment_version, torch_private.dual_level
        is_in_dispatch_mode = torch_private.is_in_dispatch_mode

        def hook(arrays: Mapping[str, Any]) -> None:
            if tracked and records():
                raise OperandError(
                    f"{tracked[0]}: got a tensor that requires grad. {_OUTSIDE_AUTOGRAD}"
                )
            if dual_level() >= 0:
                for name in used:
                    if forward_ad.unpack_dual(arrays[name]).tangent is not None:
                        raise OperandError(
                            f"{name}: got a tensor with a tangent. {_OUTSIDE_AUTOGRAD}"
                        )
            if is_in_dispatch_mode() and torch_private.is_making_graph():
                raise OperandError(_UNTRACEABLE.format("make_fx"))
            for name in written:  # so that a backward that saved the old values raises
                count_write((arrays[name],))

        return hook

    def stream(self, place: Place) -> Callable[[], int]:
        # torch.cuda.current_stream() alone costs as much as a launch.
        return functools.partial(torch_private.current_stream, place.device)

    def stream_allocator(self, is_current: bool) -> StreamAllocator:
        return StreamAllocator(torch_private.allocate, torch_private.free)

    def allocator(self, layout: Layout, like: Any, memory: Memory) -> Callable[[], Any]:
        if layout.strides and min(layout.strides) < 0:
            raise OperandError(f"PyTorch has no negative strides, so it cannot hold {layout}")
        torch, device = self._torch, like.device
        shape, strides, dtype = layout.shape, layout.strides, getattr(torch, layout.dtype)
        if device.index is None:
            return functools.partial(torch_private.empty_cpu, shape, strides, dtype)
        here = functools.partial(torch_private.empty_cuda, shape, strides, dtype)
        if self._gpus() == 1:
            return here
        there = functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
        current, index = torch_private.current_device, device.index
        return lambda: here() if current() == index else there()
