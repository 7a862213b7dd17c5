"""`silu(x, inplace=True)`."""

import pytest
import torch
from features import EXPORT, against_features

import miopy.torch
from miopy.torch import functional as F

pytestmark = pytest.mark.filterwarnings("ignore")


class Overwriting(torch.nn.Module):
    def __init__(self, nn):
        super().__init__()
        self.weight, self.silu = torch.nn.Parameter(torch.randn(8)), nn.SiLU(inplace=True)

    def forward(self, x):
        whole, part = x * self.weight, x + self.weight
        self.silu(whole)
        self.silu(part[:, ::2])
        return whole + part


@pytest.mark.parametrize(("feature", "device"), list(against_features([()], one_in=2)))
def test_each_feature(feature, device, monkeypatch):
    def run(nn):
        if feature.is_slow:
            torch.compiler.reset()
        torch.manual_seed(0)
        x = torch.randn(6, 8).to(device).requires_grad_()
        return feature.run(Overwriting(nn).to(device), [x])

    if feature.fallback not in (None, EXPORT):
        monkeypatch.delenv("MIOPY_STRICT")
    with miopy.torch.report() as report:
        ours = run(miopy.torch.nn)
    tolerance = feature.tolerance
    torch.testing.assert_close(ours, run(torch.nn), rtol=tolerance, atol=tolerance)
    assert feature.fallback is not None or (report.served["silu"] and not report.fallbacks)


def test_without_gradients_nothing_is_copied(device):
    x = torch.randn(6, 8, device=device)
    expected, version = torch.nn.functional.silu(x), x._version
    with torch.profiler.profile() as profile:
        assert F.silu(x, inplace=True) is x
    assert not {"aten::clone", "aten::copy_"} & {event.name for event in profile.events()}
    assert x._version > version
    torch.testing.assert_close(x, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.requires_grad_(), "leaf Variable"),
        (lambda x: x.requires_grad_()[1:], "view of a leaf"),
        (lambda x: x[:1].expand(3), "more than one element"),
        (torch.inference_mode()(torch.clone), "inference tensor"),
    ],
)
def test_what_may_not_change(make, message):
    x = make(torch.ones(3))
    with pytest.raises(RuntimeError, match=message):
        F.silu(x, inplace=True)
    assert x.is_inference() or x.eq(1).all()
