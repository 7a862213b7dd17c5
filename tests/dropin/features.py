"""PyTorch's ways to run, differentiate, save, copy and export a model: one table.

Each feature takes a model and its inputs, and returns tensors to compare.
"""

import copy
import gc
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import (
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode
from torch_calls import upstream_for

import miopy.torch


class Feature(NamedTuple):
    run: object
    fallback: str | None
    """Why a drop-in falls back to PyTorch, if it does. "" if no call comes to it at all."""
    refusal: str | None
    """Why `miopy.torch.function` refuses, if it does."""
    tolerance: float
    is_slow: bool
    needs_gpu: bool


FEATURES = {}
EXPORT = "an export"


def feature(fallback=None, refusal=..., tolerance=1e-5, is_slow=False, needs_gpu=False):
    def add(run, name=None):
        refused = fallback if refusal is ... else refusal
        FEATURES[name or run.__name__] = Feature(
            run, fallback, refused, tolerance, is_slow, needs_gpu
        )
        return run

    return add


def as_reference(feature):
    """The context for PyTorch's own run: it cannot compile each of its functions in every way."""
    is_eager = feature.is_slow and feature.fallback != EXPORT
    return torch.compiler.set_stance("force_eager") if is_eager else nullcontext()


def against_features(columns, one_in, keep=lambda title, feature: True):
    """A test's (feature, *column, device). CI runs a slow feature on `one_in` so many columns."""
    for row, (title, feature) in enumerate(FEATURES.items()):
        for index, column in enumerate(columns if keep(title, feature) else ()):
            for device in ("cuda",) if feature.needs_gpu else ("cpu", "cuda"):
                marks = [pytest.mark.gpu] * (device == "cuda")
                if feature.is_slow:
                    marks.append(pytest.mark.long if (row + index) % one_in else pytest.mark.full)
                label = "-".join([title, *column, device])
                yield pytest.param(feature, *column, device, marks=marks, id=label)


def check_layer(layer, name, feature, device, monkeypatch):
    """`layer(name, is_ours)` takes two matrices, and if it is ours calls the operator `name`."""

    def run(is_ours):
        if feature.is_slow:
            torch.compiler.reset()
        torch.manual_seed(0)
        inputs = [torch.randn(6, 8).to(device).requires_grad_() for _ in range(2)]
        return feature.run(layer(name, is_ours).to(device), inputs)

    if feature.fallback not in (None, EXPORT):
        monkeypatch.delenv("MIOPY_STRICT")
    with miopy.torch.report() as report:
        ours = run(True)
    with as_reference(feature):
        theirs = run(False)
    torch.testing.assert_close(ours, theirs, rtol=feature.tolerance, atol=feature.tolerance)
    if feature.fallback is None:
        assert report.served[name] and not report.fallbacks
    elif feature.fallback:
        assert {reason for _, reason in report.fallbacks} == {feature.fallback}


def leaves(model, inputs):
    return [t for t in (*inputs, *model.parameters()) if t.requires_grad]


def step(model, inputs, call=None, forward=nullcontext, backward=nullcontext):
    """The result and the gradients, with each pass in a context of its own."""
    for leaf in leaves(model, inputs):
        leaf.grad = None
    with forward():
        output = (model if call is None else call)(*inputs)
    with backward():
        output.backward(upstream_for(output))
    return output.detach(), *(leaf.grad for leaf in leaves(model, inputs))


def of_first(model, inputs):
    """The model as a function of its first input, and that input."""
    first, *others = (t.detach() for t in inputs)
    return lambda x: model(x, *others), first


def with_rows(inputs, rows):
    """Inputs of another batch size."""
    index = torch.arange(rows, device=inputs[0].device) % len(inputs[0])
    return [t.detach()[index].requires_grad_(t.requires_grad) for t in inputs]


# Grad modes

feature()(step, "backward")
feature()(partial(step, forward=torch.autograd.graph.save_on_cpu), "save_on_cpu")
feature()(partial(step, forward=forward_ad.dual_level), "dual_level_without_tangents")


@feature()
def no_grad(model, inputs):
    with torch.no_grad():
        return model(*inputs)


@feature()
def inference_mode(model, inputs):
    with torch.inference_mode():
        output = model(*inputs)
    return output, torch.tensor(output.is_inference())


@feature()
def retain_graph(model, inputs):
    output = model(*inputs)
    again = partial(torch.autograd.grad, output, leaves(model, inputs), upstream_for(output))
    return again(retain_graph=True), again()


@feature()
def broadcast_upstream(model, inputs):
    return torch.autograd.grad(model(*inputs).sum() * 2, leaves(model, inputs))


class Blocking(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return None


@feature()
def upstream_of_none(model, inputs):
    _, *gradients = step(model, inputs, lambda *inputs: Blocking.apply(model(*inputs)))
    return torch.tensor([gradient is None for gradient in gradients])


@feature()
def anomaly_detection(model, inputs):
    with torch.autograd.set_detect_anomaly(True):
        return step(model, inputs)


@feature()
def hooks_that_change_strides(model, inputs):
    def flipped(t):
        return t.detach().mT.contiguous().mT if t.dim() > 1 else t.detach()

    with torch.autograd.graph.saved_tensors_hooks(flipped, lambda t: t):
        return step(model, inputs)


@feature()
def inputs_changed_in_place_with_leave(model, inputs):
    def call(*inputs):
        copies = [t.clone() for t in inputs]
        output = model(*copies)
        for each in copies:
            each.zero_()
        return output

    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        return step(model, inputs, call)


@feature(tolerance=3e-2)
def autocast(model, inputs):
    def call(first, *others):
        return model(first.bfloat16(), *others).float()

    return step(model, inputs, call, partial(torch.autocast, inputs[0].device.type, torch.bfloat16))


@feature()
def another_thread(model, inputs):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(step, model, inputs).result()


@feature("second derivatives")
def second_derivatives(model, inputs):
    output = model(*inputs)
    upstream = upstream_for(output).requires_grad_()
    gradients = torch.autograd.grad(output, leaves(model, inputs), upstream, create_graph=True)
    penalty = sum(gradient.square().sum() for gradient in gradients)
    return torch.autograd.grad(penalty, [*leaves(model, inputs), upstream], allow_unused=True)


@feature("batched and wrapped tensors")
def batched_upstream(model, inputs):
    return torch.autograd.functional.jacobian(*of_first(model, inputs), vectorize=True)


@feature("forward-mode derivatives")
def forward_mode(model, inputs):
    function, x = of_first(model, inputs)
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))))


@feature("forward-mode derivatives")
def tangent_of_the_upstream(model, inputs):
    output = model(*inputs)
    with forward_ad.dual_level():
        upstream = forward_ad.make_dual(upstream_for(output), upstream_for(output).cos())
        try:
            (gradient,) = torch.autograd.grad(output, inputs[0], upstream)
        except RuntimeError as error:  # PyTorch lacks it for some losses
            return torch.tensor(list(str(error).encode()))
        return tuple(forward_ad.unpack_dual(gradient))


def transformed(transform, model, inputs):
    return transform(*of_first(model, inputs))


TRANSFORMS = {
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),)),
    "vmap": lambda f, x: torch.vmap(f)(torch.stack([x, x.cos()])),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
}
for name, transform in TRANSFORMS.items():
    feature("torch.func transforms")(partial(transformed, transform), name)


# Modes and checkpoints


def counting_flops():
    return FlopCounterMode(display=False)


def checkpointed(model, inputs, options, depth=1, **contexts):
    def block(depth, first, *others):
        inner = partial(block, depth - 1) if depth > 1 else model
        return checkpoint(lambda x, *rest: inner(x.sin(), *rest).cos(), first, *others, **options)

    return step(model, inputs, partial(block, depth), **contexts)


def saving_some():
    def is_saved(ctx, operator, *args, **kwargs):
        return operator.namespace == "miopy" or operator is torch.ops.aten.sin.default

    return create_selective_checkpoint_contexts(is_saved)


CHECKPOINTS = {
    "checkpoint": partial(checkpointed, options={"use_reentrant": False}),
    "reentrant_checkpoint": partial(checkpointed, options={"use_reentrant": True}),
    "nested_checkpoints": partial(checkpointed, options={"use_reentrant": False}, depth=2),
    "selective_checkpoint": partial(
        checkpointed, options={"use_reentrant": False, "context_fn": saving_some}
    ),
}
for name, run in CHECKPOINTS.items():
    feature()(run, name)
for name, mode in {"flops": counting_flops, "function_mode": BaseTorchFunctionMode}.items():
    for which in "forward", "backward":
        feature()(partial(CHECKPOINTS["checkpoint"], **{which: mode}), f"{name}_of_the_{which}")


@feature("torch.func transforms")
def mapped_backward_of_a_checkpoint(model, inputs):
    output = checkpoint(model, *inputs, use_reentrant=False)
    upstream = torch.stack([upstream_for(output), upstream_for(output).cos()])
    return torch.vmap(lambda each: torch.autograd.grad(output, inputs[0], each))(upstream)


@feature()
def default_device(model, inputs):
    return step(model, inputs, forward=partial(torch.device, "meta"))


@feature("", None)
def fake_tensors(model, inputs):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fakes = [mode.from_tensor(t) for t in inputs]
        output = model(*fakes)
        results = output, *torch.autograd.grad(output, fakes[0], torch.ones_like(output))
    return [torch.tensor([*t.shape, *t.stride(), t.itemsize]) for t in results]


@feature("meta tensors", None)
def meta_tensors(model, inputs):
    output = model.to("meta")(*(t.to("meta") for t in inputs))
    return torch.tensor([*output.shape, output.itemsize, output.is_meta])


class Tagged(torch.Tensor):
    pass


@feature("operands of type Tagged", None)
def subclass(model, inputs):
    output = model(inputs[0].as_subclass(Tagged), *inputs[1:])
    assert type(output) is Tagged
    return output.as_subclass(torch.Tensor)


@feature(needs_gpu=True)
def cuda_graph(model, inputs):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(model, inputs)
    with torch.cuda.graph(graph, stream=stream):
        results = step(model, inputs)
    inputs[0].detach().mul_(0.5)
    graph.replay()
    return [result.clone() for result in results]


@feature(needs_gpu=True)
def graphed_callable(model, inputs):
    gc.collect()  # an earlier one that is freed during a capture spoils it
    graphed = torch.cuda.make_graphed_callables(model, tuple(with_rows(inputs, len(inputs[0]))))
    return [result.clone() for result in step(model, inputs, graphed)]


# Copies


def reloaded(save, load, thing):
    save(thing, stored := io.BytesIO())
    stored.seek(0)
    return load(stored)


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickled": partial(reloaded, pickle.dump, pickle.load),
    "saved_whole": partial(reloaded, torch.save, partial(torch.load, weights_only=False)),
}
for name, duplicate in COPIES.items():
    feature()(lambda model, inputs, duplicate=duplicate: step(duplicate(model), inputs), name)


@feature()
def state_dict(model, inputs):
    model.load_state_dict(state := reloaded(torch.save, torch.load, model.state_dict()))
    return state, model(*inputs)


# Graphs


@feature("", "torch.jit.script")
def scripted(model, inputs):
    return step(reloaded(torch.jit.save, torch.jit.load, torch.jit.script(model)), inputs)


@feature("torch.jit.trace", None)
def jit_traced(model, inputs):
    return step(torch.jit.trace(model, tuple(inputs)), with_rows(inputs, 9))


@feature("", None)
def symbolically_traced(model, inputs):
    return step(torch.fx.symbolic_trace(model), inputs)


@feature(EXPORT, None)
def made_graph(model, inputs):
    return step(model, inputs, make_fx(model)(*inputs))


def export(model, inputs, strict=False):
    free = [dict.fromkeys(range(t.dim()), torch.export.Dim.AUTO) for t in inputs]
    program = torch.export.export(model, tuple(inputs), dynamic_shapes=free, strict=strict)
    return reloaded(torch.export.save, torch.export.load, program).module()


@feature(EXPORT, None, is_slow=True)
def exported(model, inputs):
    return step(export(model, inputs), with_rows(inputs, 9))


@feature(EXPORT, None, is_slow=True)
def exported_strictly(model, inputs):
    return step(export(model, inputs, strict=True), with_rows(inputs, 9))


@feature(EXPORT, "torch.func transforms", is_slow=True)
def jvp_of_an_export(model, inputs):
    return transformed(TRANSFORMS["jvp"], export(model, inputs), inputs)


@feature(EXPORT, "ONNX", is_slow=True)
def onnx(model, inputs):
    inputs = tuple(t.detach().cpu() for t in inputs)
    return torch.onnx.export(model.cpu().eval(), inputs, verbose=False)(*inputs)


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


@feature(is_slow=True, tolerance=1e-4)  # the scale's gradient sums 300 rows
def compiled_once_for_all_sizes(model, inputs):
    call = compiled(model, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        return [step(model, with_rows(inputs, rows), call) for rows in (6, 9, 300)]


@feature(is_slow=True)
def sizes_that_depend_on_data(model, inputs):
    call = compiled(lambda mask, *inputs: model(*(t[mask] for t in inputs)))
    masks = torch.arange(len(inputs[0])) < torch.tensor([[4], [1], [2]])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        return [step(model, inputs, partial(call, mask.to(inputs[0].device))) for mask in masks]


@feature(is_slow=True)
def compiled_checkpoint(model, inputs):
    call = compiled(lambda *inputs: checkpoint(model, *inputs, use_reentrant=False))
    return step(model, inputs, call)


@feature(is_slow=True)
def compiled_autograd(model, inputs):
    results = []
    with torch._dynamo.config.patch(compiled_autograd=True):
        backward = torch.compile(lambda loss: loss.backward(), backend="aot_eager")
        for rows in 6, 9:
            batch = with_rows(inputs, rows)
            backward(model(*batch).square().sum())
            results += [leaf.grad.clone() for leaf in leaves(model, batch)]
    return results


@feature(is_slow=True)
def backward_inside_compiled_code(model, inputs):
    loss = checkpoint(model, *inputs, use_reentrant=False).square().sum()
    compiled(lambda loss: (loss * 2).backward(), fullgraph=False)(loss)
    return [leaf.grad for leaf in leaves(model, inputs)]


@feature(is_slow=True, needs_gpu=True)
def compiled_to_cuda_graphs(model, inputs):
    call, results = compiled(model, backend="inductor", mode="reduce-overhead"), []
    for _ in range(4):
        inputs[0].detach().mul_(0.5)
        results += [result.clone() for result in step(model, inputs, call)]
    return results


@feature(is_slow=True)
def inductor(model, inputs):
    call = compiled(lambda x, *others: model(x * 2, *others) * 3, backend="inductor", dynamic=True)
    return [step(model, with_rows(inputs, rows), call) for rows in (6, 9)]
