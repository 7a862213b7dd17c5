"""The operators as `torch.ops.miopy.*`, for `torch.compile`, `torch.export` and dispatch modes.

Each has a forward, which returns the result and "saved", and a backward.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from miopy.execution import cache
from miopy.problems import Operator
from miopy.torch import handover, launch
from miopy.torch.launch import Prepared
from miopy.torch.operators import OPS, Op, OptionValues, Result, Shape, SoftmaxOp, Tensors

_SCHEMA_TYPES = {"reduction": "str", "dim": "int", "ignore_index": "int"}

_library = torch.library.Library("miopy", "DEF")  # type: ignore[no-untyped-call]


def call(op: Op, tensors: Tensors, options: OptionValues) -> Tensor:
    forward = getattr(torch.ops.miopy, op.name)
    dtype, save = op.dtype(tensors, options), len(op.wanted(tensors)) > 0
    return forward(list(tensors), dtype, save, *options[: len(op.parameters)])[0]  # type: ignore[no-any-return]


def _cached(key: Hashable, tensors: Sequence[Tensor], prepare: Callable[[], Result]) -> Result:
    known = cache.calls(key, tensors[0].shape, len(tensors))
    found = (prepared for serves, prepared in known if serves(*tensors))
    return next(found, None) or cache.remember(known, tensors, prepare())


def _empty(like: Tensor, shape: Shape, order: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_permuted(shape, list(order), dtype=dtype, device=like.device)


def _problem(
    op: Op, tensors: Tensors, options: OptionValues, dtype: torch.dtype, save: bool
) -> Operator:
    try:
        return op.forward(tensors, options, dtype, save and op.saved_size(tensors, options) > 0)
    except ValidationError:
        handover.call(op, options, *tensors)  # raises what callers of PyTorch catch
        raise


def _forward(op: Op, tensors: Tensors, dtype: torch.dtype, save: bool, *options: Any) -> Tensors:
    def prepare() -> Prepared:
        return launch.prepare(_problem(op, tensors, options, dtype, save), op.named(tensors))

    output, *saved = _cached((op, dtype, save, options), tensors, prepare)(tensors)
    return output, saved[0] if saved else output.new_empty(0, dtype=torch.float32)


def _fake_forward(
    op: Op, tensors: Tensors, dtype: torch.dtype, save: bool, *options: Any
) -> Tensors:
    output = _empty(tensors[0], *op.layout(tensors, options), dtype)
    size = op.saved_size(tensors, options) if save else 0
    return output, output.new_empty(size, dtype=torch.float32)


def _backward(
    op: Op,
    upstream: Tensor,
    tensors: Tensors,
    saved: Tensor,
    input_dtype: torch.dtype,
    needed: list[bool],
    *options: Any,
) -> list[Tensor]:
    """Softmax passes its output in `tensors`, which stands in for its input but for the dtype."""
    arrays = op.named(tensors) | {"output": tensors[0], "saved": saved, "grad_output": upstream}

    def prepare() -> tuple[list[str], Prepared]:
        forward = _problem(op, tensors, options, upstream.dtype, saved.numel() > 0)
        gradients = op.gradients(tensors, _wanted(op, needed))
        if isinstance(op, SoftmaxOp):
            forward = forward.model_copy(update={"output": tensors[0]})
            gradients["grad_input"]["dtype"] = input_dtype
        problem = op.backward(forward, upstream, gradients)
        return list(problem.inputs), launch.prepare(problem, arrays)

    key = op, input_dtype, options, *needed
    names, backward = _cached(key, (*tensors, upstream, saved), prepare)
    return backward([arrays[name] for name in names])


def _fake_backward(
    op: Op,
    upstream: Tensor,
    tensors: Tensors,
    saved: Tensor,
    input_dtype: torch.dtype,
    needed: list[bool],
    *options: Any,
) -> list[Tensor]:
    return [
        _empty(t, t.shape, op.gradient_order(t), t.dtype if index else input_dtype)
        for index, t in enumerate(tensors)
        if needed[index]
    ]


def _wanted(op: Op, needed: list[bool]) -> list[str]:
    return [name for name, is_needed in op.named(needed).items() if is_needed]


def _keep(op: Op, ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    tensors, _dtype, _save, *options = inputs
    named = op.named(tensors).items()
    ctx.needed = [t.requires_grad and name in op.differentiable for name, t in named]
    ctx.options, ctx.input_dtype = tuple(options), tensors[0].dtype
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1], *(output[:1] if isinstance(op, SoftmaxOp) else tensors))


def _differentiate(op: Op, ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Any, ...]:
    saved, *tensors = ctx.saved_tensors
    if not any(ctx.needed):
        gradients = []
    elif torch.is_grad_enabled():
        handover.permit(op, "second derivatives")
        kept, wanted = op.named(tensors) | {"output": tensors[0]}, _wanted(op, ctx.needed)
        gradients = [*handover.differentiate(op, ctx.options, kept, (), upstream, wanted)]
    else:
        backward = getattr(torch.ops.miopy, f"{op.name}_backward")
        gradients = backward(upstream, tensors, saved, ctx.input_dtype, ctx.needed, *ctx.options)
    placed = [gradients.pop(0) if is_needed else None for is_needed in ctx.needed]
    return placed, None, None, *(None for _ in ctx.options)


def _define(name: str, schema: str, real: Any, fake: Any) -> None:
    # The kernels take any strides, but the results' follow from them and are traced too.
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    _library.define(name + schema, tags=tags)  # type: ignore[no-untyped-call]
    _library.impl(name, real, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"miopy::{name}", fake, lib=_library)


def _register(op: Op) -> None:
    options = ", ".join(f"{_SCHEMA_TYPES.get(name, 'float')} {name}" for name in op.parameters)
    _define(
        op.name,
        f"(Tensor[] operands, ScalarType dtype, bool save, {options}) -> (Tensor, Tensor)",
        partial(_forward, op),
        partial(_fake_forward, op),
    )
    _define(
        f"{op.name}_backward",
        "(Tensor grad_output, Tensor[] operands, Tensor saved, ScalarType input_dtype, "
        f"bool[] needed, {options}) -> Tensor[]",
        partial(_backward, op),
        partial(_fake_backward, op),
    )
    torch.library.register_autograd(
        f"miopy::{op.name}",
        partial(_differentiate, op),
        setup_context=partial(_keep, op),
        lib=_library,
    )


for _op in OPS:
    _register(_op)
