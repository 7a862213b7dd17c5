"""Conformance over random shapes, strides, dtypes and pointer offsets."""

import math

import pytest
from hypothesis import HealthCheck, Phase, given, reject, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import miopy
from miopy import dtypes
from miopy.problems import BUILT_IN
from miopy.problems.losses.class_loss import ClassLoss
from miopy.problems.losses.class_scores import ClassScores
from miopy.problems.losses.loss import Loss
from miopy.testing import check
from miopy.testing.fields import choices, moved

MAX_ELEMENTS = 20_000
POINTWISE = [
    *(miopy.L1Loss, miopy.MSELoss, miopy.SmoothL1Loss, miopy.HuberLoss),
    *(miopy.MarginRankingLoss, miopy.HingeEmbeddingLoss, miopy.SoftMarginLoss),
]
OTHER_LOSSES = [
    each
    for each in BUILT_IN.values()
    if issubclass(each, Loss) and not issubclass(each, (*POINTWISE, ClassLoss))
]
CHANNEL_NORMS = [
    *(miopy.BatchNorm, miopy.BatchNormReLU, miopy.InstanceNorm),
    *(miopy.GroupNorm, miopy.GroupNormSiLU),
]

floats = st.sampled_from(dtypes.FLOATS)
reductions = st.sampled_from(["none", "sum", "mean"])
sizes = st.sampled_from([8, 1, 2, 3, 16, 64, 256]) | st.integers(1, 40) | st.integers(0, 3000)


def seldom(strategy, usual):
    return st.sampled_from([0, 0, 0, 1]).flatmap(lambda odd: strategy if odd else st.just(usual))


@st.composite
def shapes(draw, least_rank=0):
    shape = []
    for _ in range(draw(st.sampled_from([2, 3, 2, 3, 4, 5, 1, least_rank]))):
        shape.append(min(draw(sizes), MAX_ELEMENTS // max(math.prod(shape), 1)))
    return tuple(draw(st.permutations(shape)))


@st.composite
def tensors(draw, shape, dtype, order=None, written=False):
    """Mostly dense in `order`, since those layouts have the most solvers."""
    dims = list(range(len(shape)))
    order = draw(seldom(st.permutations(dims), dims if order is None else order))
    is_plain = not draw(seldom(st.just(True), False))
    factors = st.sampled_from([1, 1, 1, -1, 2] + [0] * (not written))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        factor, gap = (1, 0) if is_plain else (draw(factors), draw(st.sampled_from([0, 1, 8])))
        strides[dim] = step * factor
        step = step * max(abs(factor), 1) * max(shape[dim], 1) + gap
    return miopy.TensorDescriptor(shape=shape, dtype=dtype, strides=strides)


@st.composite
def results_like(draw, tensor):
    dtype = draw(seldom(floats, tensor.dtype))
    return draw(tensors(tensor.shape, dtype, tensor.layout.order, written=True))


@st.composite
def either_direction(draw, forward):
    forward = forward.model_copy(update={"output": draw(results_like(forward.result))})
    if draw(st.booleans()):
        return forward
    result, every = forward.result, forward.backward().outputs
    every.pop("output", None)
    wanted = draw(st.lists(st.sampled_from(list(every)), min_size=1, unique=True))
    upstream = draw(tensors(result.shape, result.dtype, result.layout.order))
    return forward.backward(upstream, [], **{n: draw(results_like(every[n])) for n in wanted})


@st.composite
def pointwise_losses(draw):
    operator, shape, dtype = draw(st.sampled_from(POINTWISE)), draw(shapes()), draw(floats)
    order, operands = draw(st.permutations(range(len(shape)))), {}
    for name in operator.operands_for(miopy.TensorDescriptor(shape=())):
        broadcast = st.tuples(*(st.sampled_from([size, 1]) for size in shape))
        is_whole = (operator, name) == (miopy.SoftMarginLoss, "input")
        own_shape = shape if is_whole else draw(seldom(broadcast, shape))
        others = st.sampled_from(list(dtypes.ITEMSIZES)) if name == "target" else floats
        operands[name] = draw(tensors(own_shape, draw(seldom(others, dtype)), order))
    forward = operator(**operands, reduction=draw(reductions), save=draw(st.booleans()))
    return draw(either_direction(forward))


@st.composite
def softmaxes(draw):
    operator, shape = draw(st.sampled_from([miopy.Softmax, miopy.LogSoftmax])), draw(shapes())
    dim = draw(st.integers(-1, max(len(shape) - 1, 0)))
    fields = draw(seldom(st.just({"mode": "instance"}), {"dim": dim}))
    blending = draw(seldom(st.just({"alpha": -0.5, "beta": 1.25}), {}))
    forward = operator(input=draw(tensors(shape, draw(floats))), **fields, **blending)
    return draw(either_direction(forward))


@st.composite
def class_losses(draw):
    operator = draw(st.sampled_from([miopy.CrossEntropyLoss, miopy.NLLLoss]))
    logits = draw(tensors(draw(shapes(least_rank=1)), draw(floats)))
    classes = logits.shape[min(1, len(logits.shape) - 1)]
    positions = operator.operands_for(logits)["target"].shape
    index = draw(st.sampled_from(["int64", "int32", "uint8", "int8"]))
    smoothing = {"label_smoothing": draw(st.sampled_from([0.0, 0.0, 0.1, 1.0]))}
    forward = operator(
        input=logits,
        target=draw(tensors(positions, index)),
        weight=draw(st.none() | tensors((classes,), draw(floats))),
        ignore_index=draw(st.sampled_from([-100, 0, 1])) if classes else 0,
        reduction=draw(reductions),
        save=draw(st.booleans()),
        **(smoothing if operator is miopy.CrossEntropyLoss else {}),
    )
    return draw(either_direction(forward))


@st.composite
def other_losses(draw):
    """Any that is no member of the two families above, from its declaration."""
    operator, dtype = draw(st.sampled_from(OTHER_LOSSES)), draw(floats)
    shape = draw(shapes(least_rank=1))[: draw(st.sampled_from([2, 2, 8]))]
    order, given = draw(st.permutations(range(len(shape)))), {"save": draw(st.booleans())}
    for name, usual in operator.operands_for(
        miopy.TensorDescriptor(shape=shape, dtype=dtype)
    ).items():
        own = draw(seldom(floats, dtype)) if usual.dtype == dtype else usual.dtype
        given[name] = draw(tensors(usual.shape, own, order if usual.shape == shape else None))
    if issubclass(operator, ClassScores):
        given["weight"] = draw(st.none() | tensors(shape[:2][-1:], draw(floats)))
    given |= draw(st.sampled_from(choices(operator)))
    try:
        forward = operator(**given, **draw(st.sampled_from([{}, moved(operator, float)])))
    except ValidationError:  # it takes matrices only
        reject()
    return draw(either_direction(forward))


@st.composite
def norms(draw):
    input = draw(tensors(draw(shapes(least_rank=1)), draw(floats)))
    row = input.shape[-draw(seldom(st.integers(1, len(input.shape)), 1)) :]
    weight = draw(seldom(st.none(), True)) and draw(tensors(row, draw(seldom(floats, input.dtype))))
    return draw(either_direction(miopy.RMSNorm(input=input, normalized_shape=row, weight=weight)))


@st.composite
def layer_norms(draw):
    plain = draw(norms()).operator
    fields = {name: getattr(plain, name) for name in ("input", "normalized_shape", "weight")}
    fields["bias"] = draw(st.none() | tensors(plain.row_shape, draw(floats)))
    residual = draw(st.none() | results_like(plain.input))
    forward = (
        miopy.AddLayerNorm(**fields, residual=residual) if residual else miopy.LayerNorm(**fields)
    )
    return draw(either_direction(forward))


@st.composite
def channel_norms(draw):
    operator = draw(st.sampled_from(CHANNEL_NORMS))
    shape = draw(shapes(least_rank=2).filter(lambda shape: len(shape) > 1))
    last = sorted(range(len(shape)), key=lambda dim: dim == 1)
    fields = {"input": draw(tensors(shape, draw(floats), draw(st.sampled_from([None, last]))))}
    names, channels = [name for name in ("weight", "bias") if draw(st.booleans())], shape[1:2]
    if "num_groups" in operator.model_fields:
        divisors = [n for n in range(1, max(shape[1], 1) + 1) if shape[1] % n == 0]
        fields["num_groups"] = draw(st.sampled_from(divisors))
    else:
        measures = draw(seldom(st.just(False), True))
        fields["use_input_stats" if operator is miopy.InstanceNorm else "training"] = measures
        names += ["running_mean", "running_var"] * (not measures or draw(st.booleans()))
    if "mode" in operator.model_fields and draw(seldom(st.just(True), False)):
        fields["mode"], channels = "per_activation", shape[1:]
    if "residual" in operator.model_fields:
        fields["residual"] = draw(st.none() | results_like(fields["input"]))
    fields |= {name: draw(tensors(channels, draw(floats), written=True)) for name in names}
    try:
        forward = operator(**fields)
    except ValidationError:  # one element has no variance
        reject()
    return draw(either_direction(forward))


@st.composite
def activations(draw):
    operator = draw(st.sampled_from([miopy.GLU, miopy.PReLU, miopy.GELU, miopy.SiLU]))
    shape, fields = list(draw(shapes(least_rank=operator is miopy.GLU))), {}
    if operator is miopy.GLU:
        fields["dim"] = draw(st.integers(-len(shape), len(shape) - 1))
        shape[fields["dim"]] *= 2
    elif operator is miopy.PReLU:
        slopes = draw(st.sampled_from([shape[1:2], (1,), ()]))
        fields["weight"] = draw(tensors(slopes, draw(floats)))
    elif operator is miopy.GELU:
        fields["approximate"] = draw(st.sampled_from(["none", "tanh"]))
    return draw(either_direction(operator(input=draw(tensors(shape, draw(floats))), **fields)))


@st.composite
def gates(draw):
    operator, dtype = draw(st.sampled_from([miopy.SwiGLU, miopy.GeGLU])), draw(floats)
    *rows, half = shape = draw(shapes(least_rank=1))
    up = draw(st.none() | tensors(shape, draw(seldom(floats, dtype))))
    gate = draw(tensors(shape if up else (*rows, 2 * half), dtype))
    return draw(either_direction(operator(gate=gate, up=up, remake=draw(st.booleans()))))


@st.composite
def rotations(draw):
    *heads, length = draw(shapes(least_rank=1))
    length, dtype = min(length, 512), draw(floats)
    turned = 2 * draw(seldom(st.integers(0, length // 2), length // 2))
    shared = draw(st.tuples(*(st.sampled_from([1, size]) for size in heads)))
    table = (*shared[draw(st.integers(0, len(heads))) :], turned)
    fields = {name: draw(tensors(table, draw(seldom(floats, dtype)))) for name in ("cos", "sin")}
    order = [*draw(st.permutations(range(len(heads)))), len(heads)]
    fields |= {"input": draw(tensors((*heads, length), dtype, order))}
    fields |= {"interleaved": draw(st.booleans())}
    if weight := draw(st.none() | tensors((length,), draw(floats))):
        offset = draw(st.sampled_from([0.0, 1.0]))
        return draw(either_direction(miopy.RMSNormRoPE(**fields, weight=weight, offset=offset)))
    return draw(either_direction(miopy.RoPE(**fields)))


@st.composite
def fused_variants(draw):
    """Of a norm and of cross-entropy, on the layouts of those."""
    plain = draw(norms() | class_losses().filter(lambda p: p.operator.op != "nll_loss")).operator
    fields = {name: getattr(plain, name) for name in type(plain).model_fields} | {"output": None}
    if isinstance(plain, miopy.RMSNorm):
        residual = draw(results_like(plain.input))
        forward = miopy.AddRMSNorm(
            **fields, residual=residual, offset=draw(st.sampled_from([0, 1]))
        )
    else:
        softcap, z_loss = draw(st.sampled_from([(0.5, 0), (30, 0.1), (3, 1e-4), (None, 1)]))
        forward = miopy.CappedCrossEntropyLoss(**fields, softcap=softcap, z_loss=z_loss)
    return draw(either_direction(forward))


FAMILIES = [
    *(pointwise_losses, softmaxes, class_losses, norms, layer_norms, channel_norms),
    *(other_losses, activations, gates, rotations, fused_variants),
]


@pytest.mark.parametrize("examples", [10, pytest.param(40, marks=pytest.mark.full)])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_layout_conforms(family, examples, handle):
    # Shrinking would compile for minutes, and a failure already prints its `miopy run` line.
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(family(), st.just([0]) | st.lists(st.integers(0, 7), min_size=1, max_size=3))
    def conforms(problem, offsets):
        check(problem, handle, offsets=offsets)

    conforms()
