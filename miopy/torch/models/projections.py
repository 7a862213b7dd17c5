"""Linear layers whose backward does less memory-bound work, or keeps less. PyTorch multiplies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from miopy.arrays.torch_private import saved_tensor_hooks
from miopy.torch import kinds, shortcuts
from miopy.torch.fallback import by_autograd
from miopy.torch.fused_op import FusedOp
from miopy.torch.models.replacement import is_watched


def is_bare_linear(module: Any) -> bool:
    """Whether a call of this module is no more than `F.linear` of its parameters."""
    is_linear = type(module) is nn.Linear and not is_watched(module)
    return is_linear and type(module.weight) in kinds.PLAIN


def _serves(x: Tensor, modules: Sequence[Any]) -> bool:
    return shortcuts.suit_forward([x]) and all(map(is_bare_linear, modules))


def _cast(tensors: Sequence[Any]) -> Sequence[Any]:
    """As autocast would for `F.linear`."""
    if not kinds.is_autocasting(tensors[0]):
        return tensors
    return [None if t is None else t.to(kinds.product_dtype(t)) for t in tensors]


def _rows(x: Tensor) -> Tensor:
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


def _parameter_gradients(x: Any, upstream: Tensor, wanted: Sequence[bool]) -> list[Any]:
    weight, bias = wanted
    return [upstream.T @ _rows(x) if weight else None, upstream.sum(0) if bias else None]


class _SharedInput(torch.autograd.Function):
    """The products add up the input's gradient as they go, which autograd would do afterwards."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Any) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1::2]) else None, *weights)
        ctx.shape = x.shape
        # Detached, or a result that is a view could not be changed in place.
        return tuple(F.linear(x, *each).detach() for each in zip(weights, biases, strict=True))

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> Any:
        x, *weights = ctx.saved_tensors
        total, gradients = None, []
        for at, (upstream, weight) in enumerate(zip(map(_rows, upstreams), weights, strict=True)):
            total = upstream @ weight if total is None else total.addmm_(upstream, weight)
            gradients += _parameter_gradients(x, upstream, ctx.needs_input_grad[1 + 2 * at :][:2])
        assert total is not None
        return total.view(ctx.shape), *gradients


class _Remade(torch.autograd.Function):
    """The gate's backward writes its output again, from inputs that it would keep anyway."""

    @staticmethod
    def forward(ctx: Any, gate: FusedOp, weight: Tensor, bias: Any, *inputs: Tensor) -> Tensor:
        ctx.gate = gate
        ctx.save_for_backward(weight, *inputs)
        return F.linear(gate.ours(*inputs), weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        gate, (weight, *inputs) = ctx.gate, ctx.saved_tensors
        through = upstream @ weight
        if shortcuts.suit_backward([through]):
            operands = dict(zip(gate.operands, inputs, strict=False))
            given = operands | {"grad_output": through}
            *gradients, x = gate.launch_backward(operands, {"remake": True}, (*operands,), given)
        else:
            x, gradients = by_autograd(gate.ours, inputs, through)
        own = _parameter_gradients(x, _rows(upstream), ctx.needs_input_grad[1:3])
        return None, *own, *gradients


def project(x: Tensor, modules: Sequence[Any]) -> Sequence[Tensor]:
    """Each module's result on `x`."""
    if len(modules) < 2 or not _serves(x, modules):
        return [module(x) for module in modules]
    parameters = [each for module in modules for each in (module.weight, module.bias)]
    return _SharedInput.apply(*_cast([x, *parameters]))  # type: ignore[no-any-return, no-untyped-call]


def project_gated(module: Any, gate: FusedOp, inputs: Sequence[Tensor]) -> Tensor:
    """The module's result on the gate's, which is not kept if that can be helped."""
    would_keep = _serves(inputs[0], [module]) and module.weight.requires_grad
    # A checkpoint keeps nothing, and spares its last product only if that is PyTorch's own node.
    if would_keep and not saved_tensor_hooks(True):
        weight, bias = _cast([module.weight, module.bias])
        if shortcuts.suit_forward(inputs) and all(each.dtype == weight.dtype for each in inputs):
            return _Remade.apply(gate, weight, bias, *inputs)  # type: ignore[no-any-return, no-untyped-call]
    return module(gate.ours(*inputs))  # type: ignore[no-any-return]
