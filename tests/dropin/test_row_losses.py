"""The shapes that PyTorch's losses on rows take besides the plain ones."""

import math

import pytest
import torch
from torch_calls import OURS, THEIRS, assert_like_pytorch


def randn(device, *shapes):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, 7.5, math.inf, -1, -math.inf])
@pytest.mark.parametrize("swap", [False, True])
def test_a_triplet_takes_any_norm(p, swap, device):
    args = randn(device, *[(6, 5)] * 3)
    assert_like_pytorch("triplet_margin_loss", *args, p=p, swap=swap, reduction="none")


def test_ties_share_an_infinite_norms_gradient(device):
    rows = [[1.0, 2, 3, 3], [0.0, 2, 0, 0], [1, 2, 3.5, 2.5]]
    args = [torch.tensor([row], device=device, requires_grad=True) for row in rows]
    assert_like_pytorch("triplet_margin_loss", *args, p=math.inf, eps=0.0)


def test_a_high_norm_does_not_overflow(device):
    args = [100 * each.detach() for each in randn(device, *[(6, 5)] * 3)]
    exact = THEIRS["triplet_margin_loss"](*(each.double() for each in args), p=40)
    torch.testing.assert_close(OURS["triplet_margin_loss"](*args, p=40), exact.float())


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("name", "shapes", "signs"),
    [
        ("triplet_margin_loss", [(1, 5), (6, 5), (6, 5)], None),
        ("triplet_margin_loss", [(6, 1, 5), (6, 1, 5), (1, 4, 5)], None),
        ("triplet_margin_loss", [(), (), ()], None),
        ("cosine_embedding_loss", [(6, 5), (1, 5)], [1]),
        ("cosine_embedding_loss", [(1, 5), (1, 5)], [1, -1, 0]),
        ("cosine_embedding_loss", [(2, 5), (2, 5)], [True, False]),
    ],
)
def test_rows_are_broadcast(name, shapes, signs, compiles, device):
    args = randn(device, *shapes) + ([torch.tensor(signs, device=device)] if signs else [])
    function = OURS[name]
    if compiles:
        torch.compiler.reset()
        function = torch.compile(
            lambda *a, **k: OURS[name](*a, **k), backend="aot_eager", fullgraph=True
        )
    assert_like_pytorch(name, *args, function=function, margin=0.5, reduction="none")


@pytest.mark.parametrize("target", [(), (1,)])
@pytest.mark.parametrize("input", [(), (5,), (1, 5)])
def test_multi_margin_on_one_row(input, target, device):
    index = torch.zeros(target, dtype=torch.long, device=device)
    assert_like_pytorch("multi_margin_loss", *randn(device, input), index, reduction="none")


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_probabilities_of_nothing(shape, reduction, device):
    assert_like_pytorch("cross_entropy", *randn(device, shape, shape), reduction=reduction)


def test_a_hinge_on_its_kink_passes_the_gradient(device):
    def leaves(*rows):
        return [torch.tensor([row], device=device, requires_grad=True) for row in rows]

    assert_like_pytorch("triplet_margin_loss", *leaves([0.0], [1.0], [2.0]), eps=0.0)
    apart = torch.tensor([-1], device=device)
    assert_like_pytorch("cosine_embedding_loss", *leaves([1.0, 0], [0.0, 1]), apart)
