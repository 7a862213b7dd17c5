"""`miopy.functional`, against PyTorch."""

import inspect
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch_calls import LOSSES, NAMES, THEIRS, arguments, detached

import miopy
from miopy import functional
from miopy.problems.losses.binary import BinaryLoss
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.drop_ins.pointwise_losses import PointwiseDropIn

OPTIONS = {
    "nll_loss": {"weight": torch.arange(1.0, 6), "ignore_index": 1},
    "cross_entropy": {"weight": torch.arange(1.0, 6), "ignore_index": 1, "label_smoothing": 0.2},
    "smooth_l1_loss": {"beta": 0.4},
    "huber_loss": {"delta": 0.4},
    "margin_ranking_loss": {"margin": 0.4},
    "hinge_embedding_loss": {"margin": 0.4},
}


class Foreign:
    """An array of a library that miopy knows only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return self

    @staticmethod
    def from_dlpack(exported):
        return Foreign(torch.from_dlpack(exported))


def to_cupy(tensor):
    return pytest.importorskip("cupy").asarray(tensor.numpy())


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(torch.Tensor.numpy, id="numpy"),
        pytest.param(Foreign, id="dlpack"),
        pytest.param(to_cupy, id="cupy", marks=pytest.mark.gpu),
        pytest.param(lambda t: Foreign(t.cuda()), id="dlpack-gpu", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("name", NAMES)
def test_matches_pytorch(name, convert):
    def converted(value):
        return convert(value) if torch.is_tensor(value) else value

    for options in {}, OPTIONS.get(name, {}) | ({"reduction": "sum"} if name in LOSSES else {}):
        args = detached(arguments(name))
        arrays = [converted(arg) for arg in args]
        result = getattr(functional, name)(*arrays, **{k: converted(v) for k, v in options.items()})
        assert type(result) is type(arrays[0])
        torch.testing.assert_close(torch.from_dlpack(result).cpu(), THEIRS[name](*args, **options))


@pytest.mark.parametrize("name", NAMES)
def test_names_defaults_and_positions_are_pytorchs(name):
    ours = inspect.signature(getattr(functional, name)).parameters
    theirs = DROP_INS[name].signature.parameters  # which test_like_pytorch.py holds to PyTorch's
    expected = {n: theirs[n].default for n in ours}
    expected |= {"normalized_shape": None} if "normalized_shape" in ours else {}  # the weight's
    expected |= {"num_groups": 1} if name == "group_norm" else {}
    expected |= {"running_mean": None, "running_var": None} if name == "batch_norm" else {}
    assert {n: p.default for n, p in ours.items()} == expected
    positional = [n for n, p in ours.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: len(positional)]


def test_softmax_dtype():
    x = torch.randn(6, 5).half()
    result = functional.softmax(x.numpy(), 1, dtype=np.float32)
    torch.testing.assert_close(torch.from_numpy(result), x.float().softmax(1))


@pytest.mark.parametrize(
    ("target", "message"), [(np.zeros(3), "target: .*float64"), ([0.0] * 3, "target: .*list")]
)
def test_a_bad_operand_is_named(target, message):
    with pytest.raises(miopy.OperandError, match=message):
        functional.mse_loss(np.zeros(3, np.float32), target)


def test_needs_no_torch():
    program = (
        "import sys, numpy as np, miopy.functional as F\n"
        "print(F.softmax(np.zeros((6, 5), np.float32), 1)[0, 0], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.2 False\n"


@pytest.mark.parametrize(
    "name",
    [n for n in NAMES if "softmax" in n or isinstance(DROP_INS[n], PointwiseDropIn)],
)
def test_it_warns_at_each_call_where_pytorch_does(name, recwarn):
    first, *others = (torch.ones(4, 3) for _ in arguments(name))
    rows = 4 if issubclass(DROP_INS[name].operator, BinaryLoss) else 1
    tensors = [first] if "softmax" in name else [first, *(other[:rows] for other in others)]
    warnings.simplefilter("always")
    THEIRS[name](*tensors)
    theirs = [re.sub(r"torch.Size\(\[(.*?)\]\)", r"(\1)", str(w.message)) for w in recwarn]
    recwarn.clear()
    for _ in range(2):
        getattr(functional, name)(*(tensor.numpy() for tensor in tensors))
    assert [(str(w.message), w.filename) for w in recwarn] == [(m, __file__) for m in theirs] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [[6], (5, 6), torch.Size([6])])
def test_rms_norm_matches_pytorch(shape, dtype):
    """So small that the default eps counts."""
    x, weight = (1e-3 * torch.randn(4, 5, 6)).to(dtype), torch.randn(shape).to(dtype)
    for more in ((), (weight,), (weight, 1e-4)):
        expected = torch.nn.functional.rms_norm(x, shape, *more)
        torch.testing.assert_close(functional.rms_norm(x, shape, *more), expected)
