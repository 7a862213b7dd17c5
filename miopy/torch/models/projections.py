"""Linear layers whose backward does less memory-bound work, or keeps less. PyTorch multiplies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from miopy.arrays.torch_private import saved_tensor_hooks
from miopy.torch import fallback, kinds
from miopy.torch.compositions import is_autocasting
from miopy.torch.models.replacement import is_watched


def is_bare_linear(module: Any) -> bool:
    """Whether a call of this module is no more than `F.linear` of its parameters."""
    is_linear = type(module) is nn.Linear and not is_watched(module)
    return is_linear and type(module.weight) in kinds.PLAIN


def _serves(x: Tensor, modules: Sequence[Any]) -> bool:
    """torch.compile does these things itself."""
    if torch.compiler.is_compiling() or not (torch.is_grad_enabled() and x.requires_grad):
        return False
    return all(map(is_bare_linear, modules)) and not fallback.obstacle_in_kind([x])


def _cast(tensors: Sequence[Any]) -> Sequence[Any]:
    """As autocast would for `F.linear`."""
    if not is_autocasting(tensors[0]):
        return tensors
    dtype = torch.get_autocast_dtype(tensors[0].device.type)
    return [t.to(dtype) if t is not None and t.dtype in kinds.FLOATS else t for t in tensors]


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


class _Recomputed(torch.autograd.Function):
    """The activation is made again in the backward, from inputs that it would keep anyway."""

    @staticmethod
    def forward(ctx: Any, activation: Any, weight: Tensor, bias: Any, *inputs: Tensor) -> Tensor:
        ctx.activation = activation
        ctx.save_for_backward(weight, *inputs)
        return F.linear(activation(*inputs), weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (weight, *inputs), again = ctx.saved_tensors, torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = [each.view_as(each) for each in inputs]
            x = ctx.activation(*inputs)
        upstream = _rows(upstream)
        own = _parameter_gradients(x, upstream, ctx.needs_input_grad[1:3])
        through = (upstream @ weight).view(x.shape)
        return None, *own, *torch.autograd.grad(x, inputs, through, create_graph=again)


def project(x: Tensor, modules: Sequence[Any]) -> Sequence[Tensor]:
    """Each module's result on `x`."""
    if len(modules) < 2 or not _serves(x, modules):
        return [module(x) for module in modules]
    parameters = [each for module in modules for each in (module.weight, module.bias)]
    return _SharedInput.apply(*_cast([x, *parameters]))  # type: ignore[no-any-return, no-untyped-call]


def project_activation(
    module: Any, activation: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> Tensor:
    """`module(activation(*inputs))`, which does not keep the activation if it can help it."""
    would_keep = _serves(inputs[0], [module]) and module.weight.requires_grad
    # A checkpoint keeps nothing, and spares its last product only if that is PyTorch's own node.
    if would_keep and not saved_tensor_hooks(True):
        weight, bias = _cast([module.weight, module.bias])
        if all(each.requires_grad and each.dtype == weight.dtype for each in inputs):
            return _Recomputed.apply(activation, weight, bias, *inputs)  # type: ignore[no-any-return, no-untyped-call]
    return module(activation(*inputs))  # type: ignore[no-any-return]
