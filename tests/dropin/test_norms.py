"""The norms' layouts, dtypes and running statistics."""

import itertools
from contextlib import nullcontext

import pytest
import torch
from features import counting_flops
from torch._subclasses.fake_tensor import FakeTensorMode
from torch_calls import OURS, THEIRS, arguments, evaluate

import miopy.torch
from miopy.cli import miopen
from miopy.execution import planning
from miopy.torch import fused
from miopy.tuning.keys import keys_of

CHANNEL_NORMS = ["batch_norm", "group_norm", "instance_norm"]


@pytest.mark.parametrize("name", ["layer_norm", *CHANNEL_NORMS])
def test_the_rule_for_result_layouts(name):
    """Instance norm keeps the channels last, as group and batch norm do."""
    like = "group_norm" if name == "instance_norm" else name
    for shape in [(2, 4, 3), (2, 4, 3, 5), (2, 4, 2, 3, 2)]:
        ours, theirs = (arguments(each, shape=shape)[1:] for each in (name, like))
        for order in itertools.permutations(range(len(shape))):
            x = torch.empty_permuted(shape, order).fill_(1)
            with FakeTensorMode(allow_non_fake_inputs=True):
                result = OURS[name](x, *ours)
            assert result.stride() == THEIRS[like](x, *theirs).stride(), order


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", ["layer_norm", *CHANNEL_NORMS])
def test_16_bit_data_with_float32_parameters(name, last, device):
    x, *others = arguments(name, device, (3, 8, 5, 8))
    x = x.detach().to(torch.bfloat16, memory_format=torch.channels_last if last else None)
    ours = evaluate(OURS[name], x.requires_grad_(), *others)
    exact = evaluate(THEIRS[name], x.detach().float().requires_grad_(), *others)
    assert [t.dtype for t in ours] == [torch.bfloat16, torch.bfloat16, torch.float32]
    torch.testing.assert_close(ours, exact, check_dtype=False, rtol=2e-2, atol=5e-2)


def running(function, way, device):
    """The statistics after two batches."""
    mean, variance = torch.zeros(4, device=device), torch.ones(4, device=device)
    for seed in range(2):
        x = torch.randn(3, 4, 7, generator=torch.Generator().manual_seed(seed)).to(device) + seed
        with way():
            function(x.requires_grad_(), mean, variance, None, None, True, 0.25).sum().backward()
    return mean, variance


@pytest.mark.parametrize("way", [nullcontext, counting_flops, miopy.torch.report])
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm", "batch_norm_relu"])
def test_running_statistics(name, way, device):
    ours, theirs = OURS.get(name, fused.batch_norm_relu), THEIRS[name.removesuffix("_relu")]
    torch.testing.assert_close(running(ours, way, device), running(theirs, nullcontext, device))


@pytest.mark.full
def test_running_statistics_in_compiled_code(device):
    torch.compiler.reset()
    ours = torch.compile(OURS["batch_norm"], fullgraph=True)
    both = (running(f, nullcontext, device) for f in (ours, THEIRS["batch_norm"]))
    torch.testing.assert_close(*both)


def test_an_empty_batch_leaves_the_statistics(device):
    norm = miopy.torch.nn.BatchNorm2d(3).to(device)
    norm(torch.empty(0, 3, 2, 2, device=device)).sum().backward()
    assert norm.running_var.tolist() == [1] * 3 and norm.weight.grad.tolist() == [0] * 3


def test_a_second_derivative_through_a_frozen_norm_with_a_residual(device, lenient):
    x, mean, variance, weight, bias, _ = arguments("batch_norm", device)
    residual = torch.randn_like(x).requires_grad_()

    def penalty(function):
        leaves = x, weight, residual
        first = torch.autograd.grad(function().square().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    args = x, mean, variance, weight, bias
    ours = penalty(lambda: fused.batch_norm_relu(*args, residual=residual))
    theirs = penalty(lambda: (THEIRS["batch_norm"](*args) + residual).relu())
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_log_of_miopens_tunes_the_very_problems_of_the_drop_in(layout, monkeypatch):
    bound, bind = [], planning.bind
    monkeypatch.setattr(planning, "bind", lambda *given: bound.append(bind(*given)) or bound[-1])
    form = torch.channels_last if layout == "NHWC" else torch.contiguous_format
    x = torch.randn(4, 16, 7, 7).to(torch.float16, memory_format=form).requires_grad_()
    norm = miopy.torch.nn.BatchNorm2d(16)
    norm(x).backward(torch.ones_like(x))
    norm.eval()(x)
    start = f"bnormfp16 -n 4 -c 16 -H 7 -W 7 -m 1 --layout {layout}"
    ends = "--forw 1 -b 0 -r 1 -s 1", "--forw 0 -b 1 -s 1", "--forw 2 -b 0 -r 1"
    logged = [miopen.parse(f"{start} {end}".split()).problems[0] for end in ends]
    assert [keys_of(each)[0] for each in logged] == [keys_of(c.binding.problem)[0] for c in bound]
