"""Autograd outside a traced graph."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from miopy.execution import cache
from miopy.layout import Layout
from miopy.problems import Operator
from miopy.torch import handover, launch, resolving
from miopy.torch.operators import Op, OptionValues, Tensors

_dispatch_modes = torch._C._len_torch_dispatch_stack


def _restrided(tensor: Tensor, layout: Layout) -> Tensor:
    """A saved-tensor hook may give a tensor back with other strides than it took."""
    if tensor.stride() == layout.strides:
        return tensor
    restrided = tensor.new_empty_strided(layout.shape, layout.strides)
    once = tuple(slice(None if stride else 1) for stride in layout.strides)
    restrided[once] = tensor[once]
    return restrided


class _Backwards:
    """The backward of one forward, for each kind of upstream gradient that it has met."""

    def __init__(self, op: Op, tensors: Tensors, options: OptionValues, problem: Operator) -> None:
        self._op = op
        self._options = options
        self._problem = problem
        self._wanted = op.wanted(tensors)
        self._gradients = op.gradients(tensors, self._wanted)
        self._kept = problem.backward_inputs()

    def run_unknown(self, tensors: Tensors) -> Sequence[Tensor]:
        """The backward in full, for kept tensors and an upstream gradient that none served."""
        reason = "second derivatives" if is_grad_enabled() else handover.reason_in_kind(tensors)
        if reason is None and _dispatch_modes():
            reason = "a dispatch mode that began after the forward"
        *kept, upstream = tensors
        if reason:
            handover.permit(self._op, reason)
            named = dict(zip(self._kept, kept, strict=True))
            shape = next(iter(self._problem.arguments.values())).shape
            return handover.differentiate(
                self._op, self._options, named, shape, upstream, self._wanted
            )
        layouts = [tensor.layout for tensor in self._kept.values()]
        usable = resolving.in_memory([*map(_restrided, kept, layouts), upstream])
        known = cache.calls(self)
        for serves, backward in known:
            if serves(*usable):
                return backward(usable)  # type: ignore[no-any-return]
        problem = self._op.backward(self._problem, usable[-1], self._gradients)
        prepared = launch.prepare(problem, dict(zip(problem.inputs, usable, strict=True)))
        return cache.remember(known, usable, prepared)(usable)


def prepare(
    op: Op, tensors: Tensors, options: OptionValues, problem: Operator
) -> Callable[..., Tensor]:
    """The differentiable call on tensors like these.

    It gets a Function of its own, so that a call passes and looks up nothing but tensors: Python
    in a Function costs more than the launches do.
    """
    run_forward = launch.prepare(problem, op.named(tensors))
    backwards = _Backwards(op, tensors, options, problem)
    kept = [list(problem.operands).index(name) for name in problem.backward_inputs()]
    keep = itemgetter(*kept) if len(kept) > 1 else itemgetter(slice(kept[0], kept[0] + 1))
    wanted = op.wanted(tensors)
    # Picks each operand's gradient, or the None that follows the gradients.
    place = itemgetter(*(wanted.index(n) if n in wanted else -1 for n in op.named(tensors)))

    class Miopy(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> Tensor:
            outputs = run_forward(tensors)
            ctx.save_for_backward(*keep((*tensors, *outputs)))
            return outputs[0]

        @staticmethod
        def backward(ctx: Any, upstream: Tensor) -> Any:
            tensors = (*ctx.saved_tensors, upstream)
            if not (is_grad_enabled() or _dispatch_modes() or forward_ad._current_level >= 0):
                for serves, run_backward in cache.calls(backwards):
                    if serves(*tensors):
                        return place((*run_backward(tensors), None))
            return place((*backwards.run_unknown(tensors), None))

    # PyTorch's wrappers around these two spend microseconds on torch.func and on `vjp`, neither of
    # which comes this far.
    Miopy._backward_cls.apply = Miopy.backward  # type: ignore[attr-defined]
    return super(torch.autograd.Function, Miopy).apply
