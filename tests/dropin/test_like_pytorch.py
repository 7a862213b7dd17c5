"""Signatures, warnings, result dtypes and layouts: all as PyTorch has them."""

import inspect
import itertools
import warnings
from enum import IntEnum, StrEnum
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch_calls import (
    LOSSES,
    NAMES,
    OURS,
    THEIRS,
    arguments,
    assert_like_pytorch,
    detached,
    evaluate,
    leaves,
    problem_of,
    tiered,
)

import miopy
from miopy.testing import fields
from miopy.torch import functional as F
from miopy.torch import nn
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.drop_ins.pointwise_losses import PointwiseDropIn

EVERY = [each for op in DROP_INS.values() for each in (op, *(v for v, *_ in op.variants))]
POINTWISE = pytest.mark.parametrize(
    "op", [op for op in EVERY if isinstance(op, PointwiseDropIn)], ids=lambda op: op.name
)
MODULES = {
    "Softmax": ("softmax", {"dim": 0}),
    "LogSoftmax": ("log_softmax", {"dim": 1}),
    "NLLLoss": ("nll_loss", {"weight": torch.arange(1.0, 6), "ignore_index": 1}),
    "CrossEntropyLoss": (
        "cross_entropy",
        {"weight": torch.arange(1.0, 6), "ignore_index": 1, "label_smoothing": 0.2},
    ),
    "RMSNorm": ("rms_norm", {"normalized_shape": 5, "eps": 0.4}),
    "LayerNorm": ("layer_norm", {"normalized_shape": 5, "eps": 0.4}),
    "GroupNorm": ("group_norm", {"num_groups": 5, "num_channels": 5, "eps": 0.4}),
    **{f"BatchNorm{n}d": ("batch_norm", {"num_features": 5, "momentum": None}) for n in (1, 2, 3)},
    **{
        f"InstanceNorm{n}d": ("instance_norm", {"num_features": 5, "track_running_stats": n > 1})
        for n in (1, 2, 3)
    },
    "GELU": ("gelu", {"approximate": "tanh"}),
    "SiLU": ("silu", {}),
    "GLU": ("glu", {"dim": 0}),
    "PReLU": ("prelu", {"num_parameters": 5}),
}


@pytest.mark.parametrize("name", [name for name in NAMES if inspect.isfunction(THEIRS[name])])
def test_signature(name):
    ours, theirs = (
        inspect.signature(f[name], follow_wrapped=False).parameters.values() for f in (OURS, THEIRS)
    )
    assert inspect.isfunction(OURS[name]) and OURS[name].__name__ == name
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


def test_other_names_are_pytorchs():
    assert F.relu is torch.nn.functional.relu
    assert nn.Linear is torch.nn.Linear
    assert not hasattr(F, "no_such_function")


def with_moved_options(module):
    (op,) = (op for op in DROP_INS.values() if getattr(torch.nn, module) in op.modules)
    return op.name, fields.moved(op.operator, float)


@pytest.mark.parametrize("module", sorted(set(nn.__all__) - {"LinearCrossEntropyLoss"}))
def test_modules(module, device):
    name, options = MODULES.get(module) or with_moved_options(module)
    options = options | ({"reduction": "sum"} if name in LOSSES else {})
    shape = (6, 5, *[7] * int(module[-2])) if module[-2].isdigit() and module[-1] == "d" else (6, 5)
    args = [arg for arg in arguments(name, device, shape) if torch.is_tensor(arg)]
    args = args if name in LOSSES else args[:1]
    ours, theirs = (getattr(library, module)(**options).to(device) for library in (nn, torch.nn))
    assert isinstance(ours, type(theirs))
    assert ours(*args).grad_fn.name() == "MiopyBackward" != theirs(*args).grad_fn.name()
    for trains in (True, False):
        both = [evaluate(layer.train(trains), *args) for layer in (ours, theirs)]
        torch.testing.assert_close(*both)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def caught(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as log:
        warnings.simplefilter("always")
        return function(*args, **kwargs), log


@pytest.mark.parametrize(
    ("name", "shapes", "kwargs"),
    [
        ("softmax", [(2, 3, 4)], {}),
        ("log_softmax", [(6, 5)], {}),
        ("mse_loss", [(6, 1), (6,)], {}),
        ("mse_loss", [(6, 1), (6,)], {"weight": torch.ones(6, 1)}),
        ("kl_div", [(6,), (6,)], {"log_target": True}),
        ("kl_div", [(6,), (6,)], {"log_target": True, "size_average": True}),
        ("mse_loss", [(6,), (6,)], {"size_average": False}),
        ("mse_loss", [(6,), (6,)], {"reduce": False, "reduction": "sum"}),
        ("huber_loss", [(6,), (6,)], {"reduction": "elementwise_mean"}),
    ],
)
def test_warnings(name, shapes, kwargs):
    args = [torch.randn(shape) for shape in shapes]
    expected, (theirs,) = caught(THEIRS[name], *args, **kwargs)
    for _ in range(2):
        result, (ours,) = caught(OURS[name], *args, **kwargs)
        assert (str(ours.message), ours.category) == (str(theirs.message), theirs.category)
        assert ours.filename == __file__
        torch.testing.assert_close(result, expected)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("softmax", [torch.ones(3), 1], {}),
        ("mse_loss", [torch.ones(3), torch.ones(3)], {"reduction": "average"}),
        ("margin_ranking_loss", [torch.ones(n) for n in (3, 2, 1)], {"reduction": "none"}),
        ("hinge_embedding_loss", [torch.ones(3), torch.ones(2)], {}),
        ("cross_entropy", [torch.ones(3, 2), torch.zeros(4, dtype=torch.long)], {}),
        ("cross_entropy", [torch.ones(3, 2), torch.zeros(3)], {}),
        ("cross_entropy", [torch.ones(3, 2), torch.ones(3, 2)], {"ignore_index": 1}),
        ("l1_loss", [torch.ones(3, 2), torch.ones(3, 2)], {"weight": torch.ones(2)}),
        ("binary_cross_entropy_with_logits", [torch.ones(3, 2), torch.ones(2)], {}),
        ("binary_cross_entropy_with_logits", [torch.ones(3), torch.ones(3, dtype=torch.long)], {}),
        ("binary_cross_entropy_with_logits", [torch.ones(3), torch.ones(3), torch.ones(2, 3)], {}),
        ("multi_margin_loss", [torch.ones(3, 2), torch.zeros(3, dtype=torch.long)], {"p": 3}),
        ("multi_margin_loss", [torch.ones(1, 3, 2), torch.zeros(1, 2, dtype=torch.long)], {}),
        ("cosine_embedding_loss", [torch.ones(3, 2), torch.ones(4, 2), torch.ones(3)], {}),
        ("cosine_embedding_loss", [torch.ones(3, 2), torch.ones(3, 2), torch.ones(())], {}),
        ("triplet_margin_loss", [torch.ones(3, 2)] * 3, {"margin": 0}),
        ("nll_loss", [torch.ones(()), torch.zeros((), dtype=torch.long)], {}),
    ],
)
def test_a_mistake_gets_pytorchs_error(name, args, kwargs):
    with pytest.raises(Exception) as theirs:
        THEIRS[name](*args, **kwargs)
    with pytest.raises(theirs.type) as ours:
        OURS[name](*args, **kwargs)
    assert str(ours.value) == str(theirs.value)


ODD = {
    "dim": [1.0, True, np.int32(1), np.float64(1), np.bool_(True), "1", (1,), torch.tensor(1)],
    "ignore_index": [1.0, True, np.int64(1), None, torch.tensor(1)],
    "normalized_shape": [[5], [5.0], (True,), 5, None, [np.int64(5)], torch.Size([5]), ()],
    "dtype": ["float32", float, np.float32, torch.int32],
    "reduction": [1, None, b"mean", "MEAN"],
    "size_average": [0, "sum"],
}
FOR_FLOATS = [1, True, np.float16(1), np.int8(1), "1", None, 1j, (1.0,), Fraction(1), float("nan")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_an_argument_of_another_type_is_taken_or_refused_as_by_pytorch(name, lenient):
    def outcome(function, **options):
        try:
            return function(**options)
        except Exception as error:
            return type(error), str(error)

    op = DROP_INS[name]
    usual = dict(zip(op.signature.parameters, detached(arguments(name)), strict=False))
    for option in set(op.options) - {"_stacklevel", "reduce", "weight"}:
        for value in 1, 1.0, *ODD.get(option, FOR_FLOATS):  # the first leave their calls cached
            ours, theirs = (outcome(f[name], **usual | {option: value}) for f in (OURS, THEIRS))
            if torch.is_tensor(theirs):
                torch.testing.assert_close(ours, theirs, equal_nan=True)
            else:
                assert ours == theirs, (option, value)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_the_rule_for_rms_norms_results(device):
    shapes = [(2, 3, 4), (2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (2, 3, 2, 3, 2)]
    for shape, weight in itertools.product(shapes, [torch.float32, torch.bfloat16]):
        weight = torch.ones(shape[-1], dtype=weight, device=device)
        for order in itertools.permutations(range(len(shape))):
            x = torch.empty_permuted(shape, order, device=device).fill_(1)
            with FakeTensorMode(allow_non_fake_inputs=True):
                ours = F.rms_norm(x, shape[-1:], weight)
            theirs = THEIRS["rms_norm"](x, shape[-1:], weight)
            assert (ours.dtype, taken_strides(ours)) == (theirs.dtype, taken_strides(theirs))


def test_enums_and_numpys_numbers_are_served():
    x, y = arguments("mse_loss")
    assert_like_pytorch("softmax", x, IntEnum("Dim", ["CLASSES"]).CLASSES)
    assert_like_pytorch("huber_loss", x, y, StrEnum("Reduction", ["SUM"]).SUM, np.float32(0.5))


def test_a_bad_class_index_is_an_index_error(device):
    logits = torch.randn(3, 5, device=device)
    with pytest.raises(IndexError, match="class index 7"):
        F.cross_entropy(logits, torch.tensor([0, 7, 1], device=device))
        miopy.synchronize()
    assert_like_pytorch("cross_entropy", logits, torch.tensor([0, 4, 1], device=device))


def required(op):
    return list(problem_of(op.name).arguments)


def named(op, tensors):
    return dict(zip(required(op), tensors, strict=True))


def result_of(op, tensors, reduction):
    """With no kernel to compile."""
    with FakeTensorMode() as mode:
        return op.ours(**named(op, map(mode.from_tensor, tensors)), reduction=reduction)


@POINTWISE
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_the_rule_for_result_dtypes(op, device):
    floats = [torch.float16, torch.bfloat16, torch.float32]
    choices = [floats] * (len(required(op)) - 1) + [[*floats, torch.int64]]
    compared = 0
    for dtypes, reduction in itertools.product(itertools.product(*choices), ["none", "mean"]):
        tensors = [torch.ones(3, dtype=dtype, device=device) for dtype in dtypes]
        try:
            expected = op.original(**named(op, tensors), reduction=reduction).dtype
        except RuntimeError:  # miopy takes some mixtures that PyTorch does not
            continue
        assert result_of(op, tensors, reduction).dtype == expected, (dtypes, reduction)
        compared += 1
    assert compared >= 2 * len(floats)


def taken_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


@POINTWISE
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_the_rule_for_result_layouts(op, device):
    def ones(*shape):
        return torch.ones(shape, device=device)

    layouts = [
        ones(2, 3, 4),
        ones(4, 3, 2).permute(2, 1, 0),
        ones(2, 4, 3).mT,
        ones(1, 4, 3).mT.expand(2, 3, 4),
        ones(4, 3, 4).permute(2, 1, 0)[::2],
    ]
    broadcast = [ones(2, 1, 4), ones(4, 1, 2).permute(2, 1, 0), ones(1, 1, 1)]
    for tensors in itertools.product(*[layouts] * (len(required(op)) - 1), layouts + broadcast):
        try:
            expected = op.original(**named(op, tensors), reduction="none")
        except ValueError:  # it does not broadcast that operand
            continue
        assert taken_strides(result_of(op, tensors, "none")) == taken_strides(expected)


@pytest.mark.parametrize("name", tiered())
def test_channels_last(name, device):
    def permuted(function):
        def call(*args, **kwargs):
            rank_4 = [torch.is_tensor(arg) and arg.dim() == 4 for arg in args]
            moved = (
                arg.to(memory_format=torch.channels_last) if moves else arg
                for arg, moves in zip(args, rank_4, strict=True)
            )
            return function(*moved, **kwargs)

        return call

    args = arguments(name, device, (2, 5, 3, 4))
    kwargs = {"reduction": "none"} if name in LOSSES else {}
    assert_like_pytorch(name, *args, function=permuted(OURS[name]), **kwargs)
    ours, theirs = (permuted(f[name])(*args, **kwargs) for f in (OURS, THEIRS))
    if name == "instance_norm" or (name, device) == ("group_norm", "cuda"):  # as documented
        theirs = theirs.contiguous(memory_format=torch.channels_last)
    assert ours.stride() == theirs.stride()


@pytest.mark.parametrize(
    ("given", "asked"),
    [(torch.float16, torch.float32), (torch.float32, torch.float16), (torch.int64, torch.float32)],
)
def test_softmax_dtype(given, asked, device):
    x = (torch.randn(6, 5, device=device) * 3).to(given).requires_grad_(given.is_floating_point)
    ours, theirs = (evaluate(f["softmax"], x, 1, dtype=asked) for f in (OURS, THEIRS))
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64], ids=str)
def test_integer_targets(dtype, device):
    input, target = arguments("hinge_embedding_loss", device)
    assert_like_pytorch("hinge_embedding_loss", input, (target > 0).to(dtype))


def test_a_target_of_one_element_for_an_input_of_one_dim(device):
    input = torch.randn(5, device=device)
    assert_like_pytorch("nll_loss", input, torch.tensor([2], device=device), reduction="none")


@pytest.mark.parametrize("name", tiered(smoke=["softmax", "cross_entropy", "mse_loss"]))
def test_autocast(name, device):
    args = arguments(name, device, dtype=torch.bfloat16)
    plain = OURS[name](*args)
    kept = []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t)
    with torch.autocast(device, torch.bfloat16):
        dtype = THEIRS[name](*args).dtype
        with hooks:
            ours = evaluate(OURS[name], *args)
    assert (plain.dtype, ours[0].dtype) == (torch.bfloat16, dtype)
    assert [gradient.dtype for gradient in ours[1:]] == [leaf.dtype for leaf in leaves(args)]
    if name in LOSSES:
        assert not [t for t in kept if t.dtype == torch.float32 and t.shape == args[0].shape]

    floats = [torch.is_tensor(a) and a.is_floating_point() for a in args]
    wide = [
        a.detach().float().requires_grad_(a.requires_grad) if is_float else a
        for a, is_float in zip(args, floats, strict=True)
    ]
    exact = evaluate(lambda *args: THEIRS[name](*args).to(dtype), *wide)
    torch.testing.assert_close(ours[0], exact[0])
    torch.testing.assert_close(ours[1:], exact[1:], check_dtype=False, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
def test_spatial_losses_are_deterministic(name, device):
    args = arguments(name, device, (2, 5, 24, 24) if device == "cpu" else (8, 21, 256, 256))
    weight = torch.rand(args[0].shape[1], device=device)
    expected = evaluate(THEIRS[name], *args, weight)
    # torch.use_deterministic_algorithms, without the seconds that it takes to import Inductor
    torch._C._set_deterministic_algorithms(True)
    try:
        first, *others = (evaluate(OURS[name], *args, weight) for _ in range(4))
    finally:
        torch._C._set_deterministic_algorithms(False)
    torch.testing.assert_close(first, expected, rtol=1e-4, atol=1e-7)
    torch.testing.assert_close(others, [first] * 3, rtol=0, atol=0)
