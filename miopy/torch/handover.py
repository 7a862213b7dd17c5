"""What goes to PyTorch itself, and how. docs/pytorch.md has the same list."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from miopy import settings
from miopy.errors import MiopyError
from miopy.problems.tensor import MAX_RANK
from miopy.torch.operators import (
    CROSS_ENTROPY,
    FLOATS,
    HINGE_EMBEDDING,
    SOFTMAX,
    Op,
    OptionValues,
    Shape,
    SoftmaxOp,
    Tensors,
)

PLAIN = (Tensor, torch.nn.Parameter)
_TRACING = (FakeTensor, FunctionalTensor)
_INTEGERS = (torch.int8, torch.uint8, torch.int32, torch.int64)
_NUMBERS: Any = (int, float, numbers.Real, torch.SymInt, torch.SymFloat)


def reason_in_kind(tensors: Sequence[Any]) -> str | None:
    """Why these are no ordinary tensors in an ordinary computation, if so."""
    if torch._C._are_functorch_transforms_active():
        return "torch.func transforms"
    if forward_ad._current_level >= 0:
        return "forward-mode derivatives"
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return "torch.jit.trace"
    for tensor in tensors:
        if type(tensor) not in PLAIN and type(tensor) not in _TRACING:
            return f"operands of type {type(tensor).__name__}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "sparse and nested tensors"
        if type(tensor) in PLAIN and not is_dynamo_compiling() and _is_wrapper(tensor):
            return "batched and wrapped tensors"
    return None


def _is_wrapper(tensor: Tensor) -> bool:
    functorch = torch._C._functorch
    return functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(
        tensor
    )


def reason_in_place(tensors: Tensors) -> str | None:
    device = tensors[0].device
    if any(tensor.device != device for tensor in tensors):
        return "tensors on several devices"
    if device.type == "cpu":
        emulates = (settings.text("MIOPY_BACKEND") or "").lower() == "cpu"
        return None if emulates else "CPU tensors, unless MIOPY_BACKEND=cpu"
    return None if device.type == "cuda" else f"{device.type} tensors"


def reason_in_arguments(op: Op, tensors: Tensors, options: OptionValues) -> str | None:
    for name, tensor in op.named(tensors).items():
        if tensor.dtype not in FLOATS and (name != "target" or tensor.dtype not in _INTEGERS):
            return f"{name} of {tensor.dtype}"
        if tensor.dim() > MAX_RANK:
            return f"more than {MAX_RANK} dims"
        # PyTorch refuses such gradients, but for that of the hinge's target, which it drops.
        needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
        if needs_gradient and name not in op.differentiable and op is not HINGE_EMBEDDING:
            return f"the gradient of {name}"
    if op is CROSS_ENTROPY and tensors[1].dtype in FLOATS and tensors[0].dim() == tensors[1].dim():
        return "probability targets"
    for name, value in op.keywords(options).items():
        if not _is_ordinary(name, value):
            return f"{name} of {value}" if name == "dtype" else f"this {name}"
    return None


def _is_ordinary(option: str, value: Any) -> bool:
    if option == "dtype":
        return value is None or value in FLOATS
    if option == "reduction":
        return True
    if not isinstance(value, _NUMBERS):
        return False
    return bool(value >= 0 if option == "label_smoothing" else value == value)


def permit(op: Op, reason: str) -> None:
    """Raise if handing over is forbidden."""
    _permit(op.name, reason)


def _permit(name: str, reason: str) -> bool:
    if settings.flag("MIOPY_STRICT"):
        raise MiopyError(f"{name}: MIOPY_STRICT=1 forbids handing over to PyTorch for {reason}")
    settings.logger.info("%s: handing over to PyTorch for %s", name, reason)
    return True


# What torch.compiler.assume_constant_result sets, without the seconds that importing Dynamo takes.
_permit._dynamo_marked_constant = True  # type: ignore[attr-defined]


def call(op: Op, options: OptionValues, *tensors: Any, **more: Any) -> Tensor:
    """PyTorch's own result."""
    keywords = op.keywords(options) | more
    if not is_dynamo_compiling() and torch.overrides.has_torch_function(tensors):
        # Under patch() the original would announce itself to a subclass as our function.
        announce = torch.overrides.handle_torch_function
        return announce(op.original, tensors, *tensors, **keywords)
    return op.original(*tensors, **keywords)


def differentiate(
    op: Op,
    options: OptionValues,
    kept: Mapping[str, Tensor],
    input_shape: Shape,
    upstream: Tensor,
    wanted: Sequence[str],
) -> Sequence[Tensor]:
    """The wanted gradients by PyTorch's operators, which autograd can differentiate again.

    `kept` is what the forward kept for our own backward. Autograd itself gives each gradient
    its operand's dtype and sums it back to its shape.
    """
    upstream = upstream.float()
    if isinstance(op, SoftmaxOp):
        aten = torch.ops.aten
        formula = aten._softmax_backward_data if op is SOFTMAX else aten._log_softmax_backward_data
        return [formula(upstream, kept["output"].float(), options[0], torch.float32)]
    if "target" not in kept:
        slopes = kept["saved"]
        gradient = slopes * (upstream / slopes.numel() if options[0] == "mean" else upstream)
        signs = dict(zip(op.differentiable, op.problem.slope_signs, strict=True))  # type: ignore[attr-defined]
        return [gradient * signs[name] for name in wanted]
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # The views keep each gradient from counting a path through another operand.
        operands = {n: _widened(op, n, kept[n]).view_as(kept[n]) for n in op.operands if n in kept}
        if op.operands[0] not in operands:  # NLL is linear, so any input serves
            zero = torch.zeros((), dtype=torch.float32, device=upstream.device, requires_grad=True)
            operands = {"input": zero.expand(input_shape), **operands}
        tensors = tuple(operands.values())
        if op.warns_of_broadcast:
            tensors = torch.broadcast_tensors(*tensors)  # type: ignore[no-untyped-call]
        output = call(op, options, *tensors)
    return torch.autograd.grad(output, [operands[n] for n in wanted], upstream, create_graph=again)


def _widened(op: Op, name: str, tensor: Tensor) -> Tensor:
    return tensor.long() if name == "target" and "weight" in op.operands else tensor.float()
