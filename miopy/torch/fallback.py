"""When a call goes to PyTorch's own function, and how. docs/pytorch.md lists the same reasons."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from miopy import settings
from miopy.arrays.torch_private import constant_in_graphs, is_making_graph, whole_or_eager
from miopy.problems import Operator
from miopy.problems.tensor import MAX_RANK
from miopy.torch import kinds, modes, reporting
from miopy.torch.op import BackwardRequest, Names, Op, Options, Tensors, Values

EXPORT, REFUSED = "an export", "what miopy refuses"
_NUMBERS = (*kinds.FLOATS, torch.int8, torch.uint8, torch.int32, torch.int64)


@constant_in_graphs
def _is_exporting() -> bool:
    """In Dynamo's own reading, PyTorch 2.11 is exporting whenever it compiles."""
    return torch.compiler.is_exporting()


def obstacle_in_place(tensors: Sequence[Tensor]) -> str | None:
    device = tensors[0].device
    if any(tensor.device != device for tensor in tensors):
        return "tensors on several devices"
    if device.type == "cpu":
        emulates = (settings.text("MIOPY_BACKEND") or "").lower() == "cpu"
        return None if emulates else "CPU tensors, unless MIOPY_BACKEND=cpu"
    return None if device.type == "cuda" else f"{device.type} tensors"


def obstacle_in_kind(tensors: Sequence[Any]) -> str | None:
    if _is_exporting() or (not is_dynamo_compiling() and is_making_graph()):
        return EXPORT
    if kinds.is_jit_tracing():
        return EXPORT if torch.onnx.is_in_onnx_export() else "torch.jit.trace"
    if is_dynamo_compiling() and modes.has_observers():
        return "a TorchFunctionMode in torch.compile"
    for tensor in tensors:
        if type(tensor) not in kinds.PLAIN and type(tensor) not in kinds.TRACING:
            return f"operands of type {type(tensor).__name__}"
    return kinds.obstacle(tensors)


def obstacle_in_operands(
    names: Names, tensors: Tensors, differentiable: Names, integers: Names = ("target",)
) -> str | None:
    if reason := obstacle_in_place(tensors):
        return reason
    for name, tensor in zip(names, tensors, strict=True):
        if tensor.dtype not in (_NUMBERS if name in integers else kinds.FLOATS):
            return f"{name} of {tensor.dtype}"
        if tensor.dim() > MAX_RANK:
            return f"more than {MAX_RANK} dims"
        if tensor.requires_grad and torch.is_grad_enabled() and name not in differentiable:
            return f"the gradient of {name}"
    return None


@whole_or_eager  # compiled in parts, the result would not depend on the views
def by_autograd(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> tuple[Tensor, list[Any]]:
    """For a backward that no kernel serves: the function's result again, and its gradients."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        views = [each.view_as(each) for each in inputs]
        result = function(*views)
    wanted = [each for each in views if each.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, upstream, create_graph=again))
    return result, [next(found) if each.requires_grad else None for each in views]


class OpWithFallback(Op):
    """One that PyTorch can compute too, by the function `original`."""

    counts_writes = False

    def __init__(self, operator: type[Operator], original: Callable[..., Any]) -> None:
        self.original = original
        super().__init__(operator)

    def for_pytorch(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The operands without the dtypes that only miopy takes."""
        return tensors

    def quiet_original(self, operands: Mapping[str, Tensor], options: Options) -> Any:
        """PyTorch's result, without the warnings that the forward has given."""
        return self.original(**operands, **options)

    def gradients(self, request: BackwardRequest, tensors: dict[str, Tensor]) -> Sequence[Tensor]:
        """The wanted gradients by PyTorch's operators, which autograd can differentiate again.

        `tensors` are the backward's inputs, floats in float32. Autograd itself gives each gradient
        its operand's dtype, and sums it back to its shape. By default they come from PyTorch's
        forward, with zeros for any operand that the backward does not keep, and with no
        running statistics to update.
        """
        (options, _, _), layouts, wanted = request
        again, device = torch.is_grad_enabled(), next(iter(tensors.values())).device
        with torch.enable_grad():
            zero = torch.zeros((), dtype=torch.float32, device=device, requires_grad=True)
            operands: Any = {n: None for n in self.operands if n in self._by_position}
            for name, (shape, *_) in layouts:
                if name in tensors or name in self.differentiable or not self.updates:
                    operands[name] = tensors[name] if name in tensors else zero.expand(shape)
            result = self.quiet_original(self.for_pytorch(operands), dict(options))
        results = dict(
            zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True)
        )
        used = [name for name in results if f"grad_{name}" in tensors]
        return torch.autograd.grad(
            [results[name] for name in used],
            [operands[name] for name in wanted],
            [tensors[f"grad_{name}"] for name in used],
            create_graph=again,
            allow_unused=True,
        )

    def obstacle_in_kind(self, tensors: Sequence[Any]) -> str | None:
        return obstacle_in_kind(tensors)

    def obstacle(self, names: Names, tensors: Tensors, values: Values) -> str | None:
        return obstacle_in_operands(names, tensors, self.differentiable, self.integer_operands)

    def rejected(self, error: ValidationError) -> str:
        return f"{REFUSED} ({error.errors()[0]['msg']})"

    def call_original(self, names: Names, tensors: Tensors, values: Values) -> Any:
        """To a `__torch_function__`, it gives whatever has its name in PyTorch at the time."""
        args, kwargs = self.arguments(names, tensors, values)
        return self.original(*args, **kwargs)

    def fall_back(self, reason: str, names: Names, tensors: Tensors, values: Values) -> Any:
        if reason == EXPORT:
            tensors = tuple(self.for_pytorch(dict(zip(names, tensors, strict=True))).values())
        # First, so that a mistake gets the very error that callers of PyTorch catch.
        result = self.call_original(names, tensors, values)
        if is_dynamo_compiling() or not self.is_counted_elsewhere(tensors):
            reporting.admit_fallback(self.name, reason, reason == EXPORT)
        return result

    def is_counted_elsewhere(self, tensors: Tensors) -> bool:
        return False

    def fallback(self, reason: str, names: Names, values: Values) -> Callable[..., Any]:
        def again(*tensors: Tensor) -> Any:
            if reporting.open_reports:
                reporting.count_fallback(self.name, reason)
            return self.call_original(names, tensors, values)

        return again

    def fall_back_gradients(
        self, reason: str, request: BackwardRequest, tensors: Mapping[str, Tensor]
    ) -> Sequence[Tensor]:
        reporting.admit_fallback(f"{self.name}_backward", reason)
        with torch.enable_grad():
            # The views keep each gradient from counting a path through another operand.
            floats = {n: t.float().view_as(t) for n, t in tensors.items() if t.is_floating_point()}
        return self.gradients(request, {**tensors, **floats})
