"""One pass over the chunks, as a custom operator: each row's loss, and float32 gradients.

A chunk's logits are overwritten by their own gradient, from which two more products follow.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import miopy
from miopy.arrays.torch_private import whole_or_eager
from miopy.execution.immediate import execute_posed
from miopy.problems import Backward, TensorDescriptor
from miopy.solvers.indexing import ceil_div
from miopy.torch import custom_ops
from miopy.torch.op import Layouts
from miopy.torch.reporting import count_served

NAME = "linear_cross_entropy"
_SCHEMA = (
    "(Tensor input, Tensor linear_weight, Tensor? linear_bias, Tensor target, Tensor? weight, "
    "Tensor? upstream, bool[] wanted, ScalarType dtype, int ignore_index, float label_smoothing, "
    "float? softcap, float z_loss) -> Tensor[]"
)
_OPTIONS = ("ignore_index", "label_smoothing", "softcap", "z_loss")
_MOST_ROWS, _FEW_ROWS, _TILE = 4096, 1024, 128
_PITCH = 64
"""Rows of logits start at multiples of this, or an odd vocabulary would slow the products."""


def chunk_rows(rows: int, features: int) -> int:
    """Each chunk reads the weight twice and updates its gradient, which many rows must pay for."""
    fewest = 4 if rows >= 4 * min(2 * features, _FEW_ROWS) else 2
    even = max(ceil_div(rows, max(ceil_div(rows, _MOST_ROWS), fewest)), 1)
    return even + -even % _TILE if even > _TILE else even


def _has_wide_products(like: Tensor) -> bool:
    """Whether PyTorch can write a product of such 16-bit matrices in float32."""
    if not like.is_cuda:
        return False
    if like.dtype == torch.float16:
        return not torch.backends.cuda.matmul.allow_fp16_accumulation
    return torch.cuda.get_device_capability(like.device) >= (8, 0)


def _multiply(a: Tensor, b: Tensor, out: Tensor, adds: bool = False) -> None:
    """Into float32, so that nothing is rounded before the sum is whole."""
    if a.dtype != out.dtype and _has_wide_products(a):
        torch.addmm(out, a, b, out_dtype=out.dtype, beta=int(adds), out=out)
    else:
        out.addmm_(a.float(), b.float(), beta=int(adds))


def _forward(options: Any, layouts: Layouts) -> miopy.CappedCrossEntropyLoss:
    operands = {n: layouts[n]._asdict() for n in ("input", "target", "weight") if n in layouts}
    fixed = {"reduction": "none", "output_dtype": "float32"}
    return miopy.CappedCrossEntropyLoss.model_validate(operands | fixed | dict(options))


def _backward(options: Any, layouts: Layouts) -> Backward:
    forward = _forward(options, layouts)
    upstream = TensorDescriptor(**layouts["grad_output"]._asdict())
    return forward.backward(upstream, grad_input=forward.input)


def _fake(input: Tensor, linear_weight: Tensor, *others: Any) -> list[Tensor]:
    _, _, _, _, wanted, *_ = others
    shapes = input.shape, linear_weight.shape, linear_weight.shape[:1]
    kept = [shape if is_wanted else (0,) for shape, is_wanted in zip(shapes, wanted, strict=True)]
    return [input.new_empty(shape, dtype=torch.float32) for shape in (input.shape[:1], *kept)]


@whole_or_eager
def _run(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    upstream: Tensor | None,
    wanted: Sequence[bool],
    dtype: torch.dtype,
    *values: Any,
) -> list[Tensor]:
    results = _fake(input, linear_weight, linear_bias, target, weight, upstream, wanted)
    losses, grad_input, grad_weight, grad_bias = results
    options = (*zip(_OPTIONS, values, strict=True), ("save", upstream is not None))
    (rows, features), classes = input.shape, len(linear_weight)
    step = chunk_rows(rows, features)
    room = input.new_empty(step, classes + -classes % _PITCH, dtype=dtype)
    matrix = linear_weight.to(dtype)
    grad_bias.zero_()
    if not rows:
        grad_weight.zero_()
    for start in range(0, rows, step):
        chunk = slice(start, start + step)
        x = input[chunk].to(dtype)
        logits = room[: len(x), :classes]
        if linear_bias is None:
            torch.mm(x, matrix.T, out=logits)
        else:
            torch.addmm(linear_bias.to(dtype), x, matrix.T, out=logits)
        operands: dict[str, Any] = {"input": logits, "target": target[chunk], "weight": weight}
        saved = execute_posed(_forward, options, output=losses[chunk], **operands).get("saved")
        if upstream is not None:
            operands |= {"saved": saved, "grad_output": upstream.expand(rows)[chunk]}
            execute_posed(_backward, options, grad_input=logits, **operands)
        if wanted[0]:
            _multiply(logits, matrix, grad_input[chunk])
        if wanted[1]:
            _multiply(logits.T, x, grad_weight, adds=start > 0)
        if wanted[2]:
            grad_bias += logits.sum(0, dtype=torch.float32)
    count_served(NAME)
    return results


run = custom_ops.define(f"{NAME}_chunks", _run, _fake, _SCHEMA)
"""`upstream` is each row's, or one for all. A gradient that is not `wanted` comes empty."""
