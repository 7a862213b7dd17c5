import gc
import logging
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from features import Blocking
from torch_calls import (
    FAMILIES,
    LOSSES,
    NAMES,
    OURS,
    THEIRS,
    arguments,
    assert_like_pytorch,
    detached,
    evaluate,
    leaves,
    or_missing_derivative,
    problem_of,
    tiered,
    upstream_for,
)

import miopy
from miopy.execution import planning
from miopy.execution.call import Call
from miopy.torch import functional as F


@pytest.fixture
def problems(monkeypatch):
    """The problems that are prepared, each with the direct launch that GPU tensors get."""
    prepared, prepare = [], Call.__init__

    def prepare_directly(call, binding, sizes, example, problem, *traces):
        prepare(call, binding, sizes, example, problem, *traces)
        prepared.append(problem())
        call.is_direct = True

    monkeypatch.setattr(Call, "__init__", prepare_directly)
    return prepared


@pytest.mark.parametrize("name", NAMES)
def test_a_repeated_call_prepares_nothing(name, device, problems):
    for _ in range(3):
        args = arguments(name, device)
        assert_like_pytorch(name, *args)
        assert_like_pytorch(name, *detached(args))
    assert len(problems) == 3  # a forward that saves, its backward, and a forward that does not


def test_debug_level_logs_every_call(device, problems, caplog):
    args = arguments("softmax", device)
    evaluate(F.softmax, *args), F.softmax(*detached(args))
    with caplog.at_level(logging.DEBUG, "miopy"):
        assert_like_pytorch("softmax", *args)
        assert_like_pytorch("softmax", *detached(args))
    assert sum("solves" in message for message in caplog.messages) == 3


def test_calls_of_one_shape_are_told_apart(device):
    x, y = torch.randn(2, 5, 5, device=device)
    negated = torch.complex(x, y).conj().imag
    variants = [x, x.T, x.half(), x.clone().requires_grad_(), negated, torch.complex(x, y).imag]
    for variant in [*variants, x[:1].expand(5, 5), *variants]:
        assert_like_pytorch("softmax", variant, 1)
    with torch.no_grad():
        assert not F.softmax(variants[3], 1).requires_grad


def test_calls_with_and_without_class_weights_are_told_apart(device):
    args, weight = arguments("nll_loss", device), torch.rand(5, device=device)
    for given in None, weight, None, weight:
        assert_like_pytorch("nll_loss", *args, given)


def test_one_tensor_as_both_operands(device, problems):
    x = torch.randn(6, 5, device=device, requires_grad=True)
    for _ in range(3):
        assert_like_pytorch("margin_ranking_loss", x, x, x, margin=1.0)
    assert len(problems) == 2


def test_only_the_needed_gradients_are_computed(device, problems):
    input, target = arguments("mse_loss", device)
    assert_like_pytorch("mse_loss", input.detach(), target)
    assert list(problems[-1].outputs) == ["grad_target"]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_broadcast_upstream_gradient_is_read_in_place(name, device, problems):
    args, kwargs = arguments(name, device), {"reduction": "none"} if name in LOSSES else {}
    assert_like_pytorch(name, *args, **kwargs)
    ours, theirs = (
        torch.autograd.grad(f[name](*args, **kwargs).sum(), leaves(args)) for f in (OURS, THEIRS)
    )
    torch.testing.assert_close(ours, theirs)
    assert set(problems[-1].grad_output.strides) == {0}


def test_an_upstream_gradient_without_memory(device):
    x, dim = arguments("softmax", device)
    output = F.softmax(x, dim)
    torch.autograd.grad(output, x, upstream_for(output), retain_graph=True)
    zero = torch._efficientzerotensor(output.shape, device=device)
    assert torch.equal(torch.autograd.grad(output, x, zero)[0], torch.zeros_like(x))


@pytest.mark.parametrize("name", FAMILIES)
def test_retain_graph(name, device):
    args = arguments(name, device)
    before = [leaf.detach().clone() for leaf in leaves(args)]
    output = OURS[name](*args)
    first, second = (
        torch.autograd.grad(output, leaves(args), upstream_for(output), retain_graph=retain)
        for retain in (True, False)
    )
    torch.testing.assert_close((first, before), (second, leaves(args)), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="second time"):
        output.backward(upstream_for(output))


def test_an_input_changed_before_the_backward_is_noticed(device):
    logits, target = arguments("cross_entropy", device)
    changed = logits * 1
    loss = F.cross_entropy(changed, target)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", ["softmax", "nll_loss", "l1_loss", "hinge_embedding_loss"])
def test_an_input_that_the_backward_does_without_is_freed(name, device):
    leaf, other = arguments(name, device)
    input = leaf * 1
    storage, output = weakref.ref(input.untyped_storage()), OURS[name](input, other)
    del input
    gc.collect(0)
    assert storage() is None
    assert output.requires_grad


def test_hooks_that_change_the_strides_of_saved_tensors(device):
    input = torch.randn(5, 6, device=device).T.requires_grad_()
    target = torch.randn(5, device=device).expand(6, 5)
    assert_like_pytorch("mse_loss", input, target)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda t: t):
        assert_like_pytorch("mse_loss", input, target)


def penalty(function, args, **kwargs):
    """The gradients of a function of the gradients, by the inputs and by the upstream gradient."""
    output = function(args[0].sin(), *args[1:], **kwargs)
    upstream = upstream_for(output).requires_grad_()
    gradients = torch.autograd.grad(output, leaves(args), upstream, create_graph=True)
    total = sum(gradient.square().sum() for gradient in gradients)
    return gradients, torch.autograd.grad(total, [*leaves(args), upstream], materialize_grads=True)


@pytest.mark.parametrize("name", NAMES)
def test_second_derivatives_fall_back(name, device, monkeypatch):
    args = arguments(name, device)
    with pytest.raises(miopy.MiopyError, match=r"MIOPY_STRICT.*second derivatives"):
        penalty(OURS[name], args)
    monkeypatch.delenv("MIOPY_STRICT")
    both = (or_missing_derivative(partial(penalty, f[name], args)) for f in (OURS, THEIRS))
    torch.testing.assert_close(*both)


@pytest.mark.parametrize("name", ["l1_loss", "nll_loss"])
def test_a_constant_gradient_still_has_a_derivative(name, device, lenient):
    x, target = arguments(name, device)
    (gradient,) = torch.autograd.grad(OURS[name](x, target), x, create_graph=True)
    assert torch.equal(torch.autograd.grad(gradient.square().sum(), x)[0], torch.zeros_like(x))


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("name", tiered(["l1_loss", "mse_loss"], smoke=["l1_loss"]))
def test_second_derivatives_of_broadcast_operands(name, device, lenient):
    args = [torch.randn(s, device=device, requires_grad=True) for s in ((6, 1), (5,))]
    ours, theirs = (penalty(f[name], args, reduction="none") for f in (OURS, THEIRS))
    torch.testing.assert_close(ours, theirs)


def test_an_optimizer_skips_a_weight_whose_upstream_gradient_is_none(device):
    weight = torch.ones(6, 5, device=device, requires_grad=True)
    Blocking.apply(F.mse_loss(weight, torch.zeros_like(weight))).backward()
    torch.optim.AdamW([weight], lr=1, weight_decay=0.5).step()
    assert weight.grad is None and torch.equal(weight, torch.ones_like(weight))


@pytest.mark.parametrize("name", NAMES)
def test_new_sizes_go_the_short_way_and_are_right(name, device, problems, monkeypatch):
    bound, bind = [], planning.bind
    monkeypatch.setattr(planning, "bind", lambda *given: bound.append(1) or bind(*given))
    options = {"reduction": "sum"} if name == "kl_div" else {}  # a call that warns is never short
    for rows in range(20, 28):
        assert_like_pytorch(name, *arguments(name, device, (rows, 5)), **options)
    assert len(bound) == 2
    assert problems[-1].operator.arguments == problem_of(name, (27, 5)).arguments


def test_a_new_size_that_comes_again_is_kept(device, problems):
    for rows in 20, *[21] * 8:
        assert_like_pytorch("mse_loss", *arguments("mse_loss", device, (rows, 5)))
    # Its forward is kept at the second call, and then its backward.
    assert len(problems) == 2 + 2 + 3


def test_the_short_way_misses_nothing(device, lenient, monkeypatch):
    def loss(rows, columns=5, **options):
        x, y = (torch.randn(rows, n, device=device, requires_grad=True) for n in (5, columns))
        assert_like_pytorch("smooth_l1_loss", x, y, **options)

    for rows in 20, 21:
        loss(rows, beta=np.float64(1 / rows)), loss(rows, beta=rows)
        with pytest.warns(UserWarning, match="Using a target size") as caught:
            loss(rows, 1)
        assert len(caught) == 2
    for beta in -1.0, float("nan"):
        with pytest.raises(RuntimeError, match="does not support negative"):
            F.smooth_l1_loss(*arguments("mse_loss", device, (22, 5)), beta=beta)
    monkeypatch.setenv("MIOPY_SOLVER", "no.such.solver")
    with pytest.raises(miopy.NoSolverError):
        loss(23, beta=0.5)


@pytest.mark.parametrize("trains_target", [False, True])
def test_margin_ranking_keeps_a_mask_unless_its_target_is_trained(trains_target, device):
    first, second = (torch.randn(6, 50, device=device, requires_grad=True) for _ in range(2))
    target = torch.randn(6, 50, device=device, requires_grad=trains_target)
    assert_like_pytorch("margin_ranking_loss", first, second, target, margin=0.3)
    loss = OURS["margin_ranking_loss"](first, second, target)
    kept, floats = loss.grad_fn.saved_tensors, [torch.float32] * 3
    assert [t.dtype for t in kept] == (floats if trains_target else [torch.int8, torch.float32])
