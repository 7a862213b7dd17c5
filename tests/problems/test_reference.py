"""The NumPy reference against PyTorch in float64, and the accuracy contract's own edges."""

import math

import numpy as np
import pytest
import torch

import miopy
from miopy import dtypes
from miopy.accuracy import Answer, verify
from miopy.problems.sample_case import SampleCase, last_dims, of_channels, shaped, typed
from miopy.testing.posing import posed
from miopy.tuning import samples

REDUCTIONS = [{"reduction": reduction} for reduction in ("none", "sum", "mean")]
POINTWISE = {
    miopy.L1Loss: {},
    miopy.MSELoss: {},
    miopy.SmoothL1Loss: {"beta": 0.75},
    miopy.HuberLoss: {"delta": 0.75},
    miopy.MarginRankingLoss: {"margin": 0.25},
    miopy.HingeEmbeddingLoss: {"margin": 0.25},
    miopy.SoftMarginLoss: {},
}
CLASSES = [{}, {"weight": shaped(5), "ignore_index": 2}]
AFFINE = {"weight": of_channels(), "bias": of_channels(), "eps": 0.25}
TRACKED = AFFINE | {"running_mean": of_channels(), "running_var": of_channels(), "momentum": 0.25}
OTHER_LOSSES = {
    miopy.BCEWithLogitsLoss: [
        ((4, 6), {}),
        ((4, 6), {"weight": shaped(4, 1), "pos_weight": shaped(6)}),
    ],
    miopy.KLDivLoss: [((4, 6), {"log_target": True, "last": shaped(2, 1, 6)})],
    miopy.WeightedL1Loss: [((4, 6), {})],
    miopy.WeightedMSELoss: [((4, 6), {"target": shaped(3, 1, 6)})],
    miopy.WeightedHuberLoss: [((4, 6), {"delta": 0.75})],
    miopy.ProbabilityCrossEntropyLoss: [
        ((5,), {}),
        ((3, 5, 4), {"weight": shaped(5), "label_smoothing": 0.25}),
    ],
    miopy.MultiMarginLoss: [((5,), {}), ((9, 5), {"weight": shaped(5), "p": 2, "margin": 0.75})],
    miopy.CosineEmbeddingLoss: [((5,), {}), ((19, 5), {"margin": -0.25})],
    miopy.TripletMarginLoss: [
        ((3, 9, 5), {"p": p, "swap": swap, "eps": 0.25})
        for p in (0.5, 1, 2, 3, math.inf, -1.5, -math.inf)
        for swap in (False, True)
    ],
}
VARIANTS = {
    miopy.LayerNorm: [
        ((4, 5, 6), {"normalized_shape": (6,), "eps": 0.0}),
        (
            (3, 5, 6),
            {
                "normalized_shape": (5, 6),
                "eps": 0.25,
                **dict.fromkeys(("weight", "bias"), last_dims(2)),
            },
        ),
    ],
    miopy.GroupNorm: [(shape, AFFINE | {"num_groups": 2}) for shape in ((4, 6), (3, 6, 4, 5))],
    **{
        operator: [
            (shape, TRACKED | {switch: measures})
            for shape in ((4, 5, 6), (3, 2, 4, 5, 2))
            for measures in (False, True)
        ]
        for operator, switch in (
            (miopy.BatchNorm, "training"),
            (miopy.InstanceNorm, "use_input_stats"),
        )
    },
    miopy.GELU: [((4, 50, 6), {"approximate": form}) for form in ("none", "tanh")],
    miopy.SiLU: [((4, 5, 6), {})],
    miopy.GLU: [((4, 2, 6), {"dim": dim}) for dim in (0, 1, -1)],
    miopy.PReLU: [
        *((shape, {}) for shape in ((), (5,), (1, 5), (4, 5), (3, 5, 4, 5))),
        *(((4, 5, 6), {"last": shaped(*shape)}) for shape in ((), (1,))),
    ],
    miopy.RMSNorm: [
        ((6,), {"normalized_shape": (6,), "eps": 0.25, "weight": last_dims(1)}),
        ((4, 5, 6), {"normalized_shape": (6,), "eps": 0.0}),
        ((3, 4, 5, 6), {"normalized_shape": (5, 6), "eps": 0.25, "weight": last_dims(2)}),
    ],
    **{
        operator: [
            ((4, 5, 6), fields | reduction | operands)
            for reduction in REDUCTIONS
            for operands in ({}, {"last": shaped(1, 5, 1)}, {"last": typed("int64")})
        ]
        for operator, fields in POINTWISE.items()
    },
    **{
        operator: [
            (shape, fields | reduction) for shape, fields in listed for reduction in REDUCTIONS
        ]
        for operator, listed in OTHER_LOSSES.items()
    },
    **{
        operator: [((), {"dim": 0}), *(((4, 5, 6), {"dim": dim}) for dim in (0, 1, -1))]
        for operator in (miopy.Softmax, miopy.LogSoftmax)
    },
    **{
        operator: [
            (shape, fields | reduction | classes)
            for shape in ((5,), (9, 5), (3, 5, 4, 2))
            for reduction in REDUCTIONS
            for classes in CLASSES
            for fields in smoothings
        ]
        for operator, smoothings in (
            (miopy.NLLLoss, [{}]),
            (miopy.CrossEntropyLoss, [{}, {"label_smoothing": 0.25}]),
        )
    },
}


def widened(array):
    return torch.from_numpy(np.array(array, float if array.dtype == np.float32 else np.int64))


def assert_same(answer, tensor):
    np.testing.assert_allclose(
        answer.value, tensor.detach().numpy(), rtol=1e-12, atol=1e-14, strict=True
    )


@pytest.mark.filterwarnings("ignore:Using a target size", "ignore:reduction")
@pytest.mark.parametrize("operator", VARIANTS)
def test_the_reference_agrees_with_pytorch(operator):
    for shape, changes in VARIANTS[operator]:
        backward = posed(SampleCase("", shape, "float32", **changes), operator, "float32", True)
        forward = backward.forward
        data = samples.sample(backward, seed=1) | samples.sample(forward)
        tensors = {name: widened(data[name]) for name in forward.inputs}
        leaves = [tensors[name.removeprefix("grad_")].requires_grad_() for name in backward.outputs]
        fields = {name: value for name, value in changes.items() if not callable(value)}
        # PyTorch's own broadcasting warns, and its soft margin takes no integers.
        arguments = dict(tensors)
        if operator in POINTWISE:
            spread = torch.broadcast_tensors(*(each.double() for each in tensors.values()))
            arguments = dict(zip(tensors, spread, strict=True))
        plain = operator.variant_of.of if operator.variant_of else operator
        output = getattr(torch.nn.functional, plain.op)(**arguments, **fields)
        for name, answer in samples.expected(forward, data).items():
            assert_same(answer, (tensors | {"output": output})[name])

        upstream = widened(data["grad_output"])
        known = tensors | {"output": output, "grad_output": upstream}
        with np.errstate(all="ignore"):
            answers = backward.reference({name: t.detach().numpy() for name, t in known.items()})
        gradients = torch.autograd.grad(output, leaves, upstream)
        for answer, gradient in zip(answers.values(), gradients, strict=True):
            assert_same(answer, gradient)


def test_gelus_reference_is_exact_far_into_its_tail():
    x = np.linspace(-20, 20, 4001)
    problem = miopy.GELU(input=x.astype(np.float32))
    expected = [each * math.erfc(-each / math.sqrt(2)) / 2 for each in x]
    np.testing.assert_allclose(problem.reference({"input": x})["output"].value, expected, 1e-12)


def test_instance_mode_and_blending():
    x, old = np.random.default_rng(0).standard_normal((2, 3, 4, 5)).astype(np.float32)
    problem = miopy.Softmax(input=x, mode="instance", alpha=0.5, beta=-2)
    new = widened(x).flatten(1).softmax(1).reshape(x.shape)
    answer = samples.expected(problem, {"input": x, "output": old})["output"]
    assert_same(answer, 0.5 * new - 2 * widened(old))


@pytest.mark.parametrize(
    ("dtype", "answer", "right", "wrong"),
    [
        ("float32", Answer(1.0), 1 + 1.9e-5, 1 + 2.1e-5),
        ("float16", Answer(1.0), 1 + 2**-10, 1 + 2**-9),
        ("bfloat16", Answer(1.0), 1 + 2**-7, 1 + 2**-6),
        ("float32", Answer(0.0, terms=1.0), 8 * 2**-24, 9 * 2**-24),
        ("float32", Answer(0.0), 2**-126, 2**-125),
        ("float16", Answer(0.0), 2**-24, 2**-23),
        ("float16", Answer(1e5), np.inf, -np.inf),
        ("float16", Answer(6e4), 6e4, np.inf),
        ("float32", Answer(np.inf), np.inf, 3e38),
        ("float32", Answer(np.nan), np.nan, 0),
        ("float32", Answer(0.0, terms=np.inf), 0, np.nan),
    ],
)
def test_the_contracts_bounds(dtype, answer, right, wrong):
    verify("output", np.array(right, dtypes.to_numpy(dtype)), answer)
    with pytest.raises(miopy.VerificationError, match="output: 1 of 1 elements are wrong"):
        verify("output", np.array(wrong, dtypes.to_numpy(dtype)), answer)
