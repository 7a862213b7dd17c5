"""Calls that are too small to gain go to PyTorch, unless miopy's kernels are asked for."""

import pytest
import torch
from torch_calls import NAMES, OURS, THEIRS, arguments, evaluate

import miopy.torch
from miopy.torch import functional as F
from miopy.torch import small_calls
from miopy.torch.drop_ins import DROP_INS

YIELDING = [name for name in NAMES if DROP_INS[name].least_elements]
COSTS_HOST_TIME = small_calls._costs_host_time


@pytest.fixture(autouse=True)
def as_on_a_gpu(device, lenient, monkeypatch):
    costs = COSTS_HOST_TIME if device == "cuda" else lambda tensor: True
    monkeypatch.setattr(small_calls, "_costs_host_time", costs)


def reported(function, *args):
    with miopy.torch.report() as report:
        function(*args)
    return dict(report.served), dict(report.fallbacks)


@pytest.mark.parametrize("name", YIELDING)
def test_the_report_says_so(name, device):
    args = arguments(name, device)
    torch.testing.assert_close(*(evaluate(f[name], *args) for f in (OURS, THEIRS)), rtol=0, atol=0)
    expected = {}, {(name, "a call too small to gain"): 1}
    assert reported(OURS[name], *args) == expected
    with miopy.torch.patch():
        assert reported(getattr(torch.nn.functional, name), *args) == expected


@pytest.mark.parametrize("why", ["strict", "deterministic", "large"])
def test_what_keeps_a_call(why, device, monkeypatch, request):
    x = torch.randn(6, 5, device=device)
    assert reported(F.gelu, x)[1]
    if why == "strict":
        monkeypatch.setenv("MIOPY_STRICT", "1")
    elif why == "large":
        monkeypatch.setattr(DROP_INS["gelu"], "least_elements", x.numel())
    else:
        torch._C._set_deterministic_algorithms(True)
        request.addfinalizer(lambda: torch._C._set_deterministic_algorithms(False))
    assert reported(F.gelu, x) == ({"gelu": 1}, {})


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_graph_captures_miopys_kernels(device):
    x, graph = torch.randn(6, 5, device=device), torch.cuda.CUDAGraph()
    with miopy.torch.report() as report, torch.cuda.graph(graph):
        result = F.gelu(x)
    graph.replay()
    assert report.served == {"gelu": 1}
    torch.testing.assert_close(result, THEIRS["gelu"](x))


def test_dtypes_that_pytorch_refuses_are_served(device):
    x, weight = torch.randn(6, 5, device=device), torch.ones(5, device=device).half()
    assert reported(F.layer_norm, x, (5,), weight) == ({"layer_norm": 1}, {})
    with pytest.raises(RuntimeError, match="normalized_shape"):
        F.layer_norm(x, (4,))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_is_not_warned_of_the_size(device):
    x = torch.randn(6, 5, device=device)
    traced = torch.jit.trace(lambda x: F.gelu(x), x)
    torch.testing.assert_close(traced(x[1:]), THEIRS["gelu"](x[1:]))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("batch_norm_relu", lambda nn: (nn.BatchNorm1d(6), nn.ReLU())),
        ("group_norm_silu", lambda nn: (nn.GroupNorm(2, 6), nn.SiLU())),
    ],
)
def test_an_accelerated_model_gives_way_too(name, make, device):
    model = torch.nn.Sequential(*make(torch.nn)).to(device)
    miopy.torch.accelerate(model)
    x = torch.randn(4, 6, device=device)
    assert reported(model, x) == ({}, {(name, "a call too small to gain"): 1})


def test_it_keeps_the_dtypes_that_pytorch_refuses(device):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(5), torch.nn.ReLU()).to(device).half()
    miopy.torch.accelerate(model)
    assert reported(model, torch.randn(6, 5, device=device)) == ({"batch_norm_relu": 1}, {})
    assert model[0].num_batches_tracked == 1


def test_one_module_may_take_both_ways_before_a_backward(device, monkeypatch):
    """PyTorch's backward keeps the running statistics, which the larger call then updates."""
    monkeypatch.setattr(DROP_INS["batch_norm"], "least_elements", 40)
    small, large = (torch.randn(n, 5, device=device, requires_grad=True) for n in (6, 9))

    def twice(norm):
        with miopy.torch.report():
            first = norm(small), norm(large)
        loss = sum(y.sin().sum() for y in (*first, norm(large)))
        return torch.autograd.grad(loss, [small, large]), norm.running_var

    ours, theirs = (twice(nn.BatchNorm1d(5).to(device)) for nn in (miopy.torch.nn, torch.nn))
    torch.testing.assert_close(ours, theirs)
