"""What goes to PyTorch gives PyTorch's result, and is an error under MIOPY_STRICT=1."""

import pytest
import torch
from torch.autograd import forward_ad
from torch_calls import OURS, THEIRS, arguments

import miopy
from miopy.torch import functional as F

X, Y = torch.randn(2, 6, 5, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(6) % 5


class Tagged(torch.Tensor):
    pass


def tangent(f):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f["softmax"](forward_ad.make_dual(X, Y), 1)).tangent


def nested(f):
    return f["softmax"](torch.nested.nested_tensor([X, Y[:2]]), 2).unbind()


CALLS = {
    "input of torch.float64": lambda f: f["mse_loss"](X.double(), Y.double()),
    "target of torch.float64": lambda f: f["l1_loss"](X, Y.double()),
    "dtype of torch.float64": lambda f: f["softmax"](X, 1, dtype=torch.float64),
    "input of torch.int64": lambda f: f["l1_loss"](X.long(), Y),
    "weight of torch.float64": lambda f: f["l1_loss"](X, Y, weight=Y.double()),
    "the gradient of weight": lambda f: f["cross_entropy"](X, Y, torch.ones(5, requires_grad=True)),
    "rows of two lengths": lambda f: f["triplet_margin_loss"](X, Y[:, :1], Y),
    "two reductions": lambda f: f["kl_div"](X, Y.abs(), size_average=True, reduction="batchmean"),
    "more than 8 dims": lambda f: f["softmax"](X.view(6, 5, *[1] * 7), 1),
    "this label_smoothing": lambda f: f["cross_entropy"](X, LABELS, label_smoothing=-0.1),
    "this margin": lambda f: f["hinge_embedding_loss"](X, Y, torch.tensor(0.5)),
    "this beta": lambda f: f["smooth_l1_loss"](X, Y, beta=torch.tensor(0.5)),
    "operands of type Tagged": lambda f: f["mse_loss"](X, Y.as_subclass(Tagged)),
    "meta tensors": lambda f: f["softmax"](X.to("meta"), 1),
    "sparse and nested": nested,
    "torch.func": lambda f: torch.vmap(torch.func.grad(f["mse_loss"]))(X, Y),
    "forward-mode": tangent,
    "torch.jit.trace": lambda f: torch.jit.trace(lambda x: f["softmax"](x, 1), X)(Y),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reason", CALLS)
def test_falls_back(reason, monkeypatch):
    F.softmax(X, 1), F.mse_loss(X, Y)  # a prepared call of the same shape must not be taken
    with pytest.raises(miopy.MiopyError, match=f"MIOPY_STRICT=1.*{reason}"):
        CALLS[reason](OURS)
    monkeypatch.delenv("MIOPY_STRICT")
    for _ in range(2):
        ours, theirs = CALLS[reason](OURS), CALLS[reason](THEIRS)
        assert type(ours) is type(theirs)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["served", "falling back"])
def test_element_weights_count_under_a_mode(dtype, lenient):
    weight = Y.abs().to(dtype)
    expected = THEIRS["l1_loss"](X, Y, weight=weight)
    for mode in torch.device("cpu"), torch.overrides.BaseTorchFunctionMode():
        with mode, torch.overrides.BaseTorchFunctionMode():
            ours = F.l1_loss(X, Y, weight=weight)
        torch.testing.assert_close(ours, expected)


def test_cpu_tensors_go_to_pytorch_by_default(monkeypatch):
    monkeypatch.delenv("MIOPY_BACKEND")
    args = arguments("softmax")
    with pytest.raises(miopy.MiopyError, match="CPU tensors"):
        F.softmax(*args)
    monkeypatch.delenv("MIOPY_STRICT")
    assert F.softmax(*args).grad_fn.name() == "SoftmaxBackward0"


def test_what_is_no_tensor_gets_pytorchs_error(lenient):
    with pytest.raises(AttributeError, match="softmax"):
        F.softmax([1.0, 2.0], 0)
    with pytest.raises(TypeError):
        F.cross_entropy(X, [0, 1, 2, 3, 4, 0])


def test_the_gradient_of_class_weights_is_refused_as_by_pytorch(lenient):
    with pytest.raises(RuntimeError, match="not differentiable"):
        F.nll_loss(X, LABELS, torch.ones(5, requires_grad=True))


def test_parameters_and_a_default_device_do_not_fall_back():
    input = torch.nn.Parameter(X)
    with torch.device("meta"):
        ours = F.mse_loss(input, Y)
        (gradient,) = torch.autograd.grad(ours, input)
    torch.testing.assert_close((ours, gradient), (THEIRS["mse_loss"](X, Y), (X - Y) / 15))


def test_symbolic_tracing(lenient):
    graph = torch.fx.symbolic_trace(lambda x, y: F.mse_loss(x, y))
    torch.testing.assert_close(graph(X, Y), THEIRS["mse_loss"](X, Y))


@pytest.mark.gpu
def test_tensors_on_two_devices_get_pytorchs_error(lenient):
    with pytest.raises(RuntimeError, match="device"):
        F.mse_loss(X.cuda(), Y)
