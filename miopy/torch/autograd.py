"""The one autograd Function, for direct launches and custom operators alike.

Both ways save the same tensors, so a checkpoint may recompute by the one what ran by the other.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from miopy import dtypes
from miopy.arrays.torch_private import bare_apply, dispatch_modes, dual_level, whole_or_eager
from miopy.execution import cache
from miopy.problems import Operator
from miopy.torch import kinds, launch, schema
from miopy.torch.op import BackwardRequest, Names, Op, Tensors

Gradients = Sequence[Tensor | None]


def _getter(indices: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """Of a tuple, however few they are."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class Outline:
    """Where each of a call's tensors goes, whatever its sizes.

    `results` names what the launch returns, of which the Function returns the first `returned`.
    """

    def __init__(
        self, op: Op, problem: Operator, wanted: Names, results: Sequence[str], returned: int
    ) -> None:
        floats = [name for name, t in problem.declared_outputs.items() if t.dtype in dtypes.FLOATS]
        for name in wanted:
            if name in problem.updated_operands() or (floats and name not in op.differentiable):
                raise op.refusal(f"the gradient of {name}: pass it detached")
        if mismatch := problem.gradient_mismatch():
            raise op.refusal(f"a gradient here, since {mismatch}")
        self.op, self.returned = op, returned
        twins = {name: first for name, first in problem.twin_gradients().items() if first in wanted}
        self.wanted = tuple(name for name in wanted if name not in twins)
        """Those whose gradients are computed. A twin gets the very tensor of its first."""
        names, kept = list(problem.arguments), tuple(problem._kept_for(wanted))
        slots = {name: slot for slot, name in enumerate([*names, *results])}
        self.keep = _getter([slots[name] for name in kept])
        self.constants = [slot for slot in range(returned) if results[slot] not in floats]
        self.is_simple = returned == 1 and not self.constants and not op.anchors

        self.kept = len(kept)
        self.inputs = (*kept, *(f"grad_{name}" for name in floats))
        """The backward's, which `pick` takes from the saved tensors and then the gradients."""
        self.slots = (
            *range(len(kept)),
            *(len(kept) + op.anchors + results.index(name) for name in floats),
        )
        self.pick = _getter(self.slots)
        sources = {name: self.wanted.index(twins.get(name, name)) for name in wanted}
        self.places = (-1, *(sources.get(name, -1) for name in names))
        """Each argument's gradient, or the None that follows the gradients."""
        self.place = itemgetter(*self.places)
        self.families: cache.Calls = []
        """Of the backward."""


class Differentiable:
    """A forward on tensors like these, and its backward for each kind of gradient it has met."""

    def __init__(
        self,
        outline: Outline,
        forward: launch.Launcher,
        request: BackwardRequest,
        like: Tensors,
        numbers: list[Any] | None = None,
    ) -> None:
        self.outline, self.forward, self.request = outline, forward, request
        self._numbers = numbers
        """Those of the request, if the forward came by way of its family."""
        self.keep = self._keep_copies if any(map(Tensor.is_inference, like)) else outline.keep
        self.backwards: cache.Calls = []
        self._partial_backwards: dict[Names, cache.Calls] = {}

    def _keep_copies(self, tensors: Sequence[Tensor]) -> Tensors:
        """Autograd saves no inference tensor. PyTorch's own function may have had no need to."""
        return tuple(t.clone() if t.is_inference() else t for t in self.outline.keep(tensors))

    def replayed_backward(self, tensors: Sequence[Any]) -> launch.Launcher | None:
        if self._numbers is None or not (family := cache.find(self.outline.families, tensors)):
            return None
        op = self.outline.op
        if not (call := family.call(op.backward, self.request, self._numbers.copy(), tensors)):
            return None
        backward = launch.launcher(call, f"{op.name}_backward")
        return cache.remember_if_repeated(self.backwards, tensors, backward)

    def backward(self, saved: Sequence[Tensor], upstream: Gradients) -> Gradients:
        """The wanted gradients, by any way but the quickest. Compiled autograd traces this."""
        outline, request, op = self.outline, self.request, self.outline.op
        every = (*saved, *upstream)
        pairs = zip(outline.inputs, outline.slots, strict=True)
        given: Any = {name: every[slot] for name, slot in pairs if every[slot] is not None}
        if len(given) == outline.kept:
            return self._without_upstream(upstream[-1] if op.anchors else None)
        names, tensors = tuple(given), list(given.values())
        reason = "second derivatives" if is_grad_enabled() else kinds.obstacle(tensors)
        if reason:
            gradients = op.fall_back_gradients(reason, request, given)
            return [each + saved[-1].sum() for each in gradients] if op.anchors else gradients
        if is_dynamo_compiling() or dispatch_modes() or not kinds.are_plain(tensors):
            return schema.call(op, op.backward_operator, tensors, (names, request))
        if names == outline.inputs:
            return launch.backward(op, request, names, tensors, self.backwards, outline.families)
        known = self._partial_backwards.setdefault(names, [])
        return launch.backward(op, request, names, tensors, known, [])

    def _without_upstream(self, anchor: Tensor | None) -> Gradients:
        """None, so that an optimizer skips the operand; or zeros, for a second derivative."""
        _, operands, wanted = self.request
        shapes = [layout[0] for name, layout in operands if name in wanted]
        return [None if anchor is None else anchor.new_zeros(shape) for shape in shapes]


class Miopy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Differentiable, *tensors: Tensor) -> Any:
        outline, results = call.outline, call.forward(tensors)
        kept = call.keep((*tensors, *results))
        ctx.call = call
        ctx.set_materialize_grads(False)
        if outline.is_simple:
            ctx.save_for_backward(*kept)
            return results[0]
        if outline.constants:
            ctx.mark_non_differentiable(*(results[slot] for slot in outline.constants))
        # An empty output, saved, leads back to the operands without holding their memory.
        anchor = (results[0].new_empty(0),) if outline.op.anchors else ()
        ctx.save_for_backward(*kept, *anchor)
        return (*results[: outline.returned], *anchor)

    @staticmethod
    @whole_or_eager
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        call, saved = ctx.call, ctx.saved_tensors
        outline = call.outline
        if not (
            is_dynamo_compiling() or is_grad_enabled() or dispatch_modes() or dual_level() >= 0
        ):
            tensors = outline.pick(saved + upstream)
            for serves, backward in call.backwards:
                if serves(*tensors):
                    return outline.place((*backward(tensors), None))
            if backward := call.replayed_backward(tensors):
                return outline.place((*backward(tensors), None))
        gradients = (*call.backward(saved, upstream), None)
        return tuple(gradients[place] for place in outline.places)


apply = bare_apply(Miopy)
