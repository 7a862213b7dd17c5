"""The activations through `miopy.torch.function`, against PyTorch's, under every feature."""

import pytest
import torch
from features import against_features
from torch_calls import ACTIVATIONS

import miopy.torch
from miopy.problems import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore")


class Layer(torch.nn.Module):
    def __init__(self, name, function):
        super().__init__()
        self.name, self.function = name, function
        self.weight = torch.nn.Parameter(torch.randn(8))

    def forward(self, x):
        if self.name == "prelu":
            return self.function(x, self.weight)
        return self.function(x * self.weight)


CASES = against_features(
    [(name,) for name in ACTIVATIONS], one_in=6, keep=lambda _, feature: not feature.refusal
)
"""What such a function refuses is the same for every operator: see test_features.py."""


@pytest.mark.parametrize(("feature", "name", "device"), list(CASES))
def test_each_feature(feature, name, device):
    def run(function):
        if feature.is_slow:
            torch.compiler.reset()
        torch.manual_seed(0)
        x = torch.randn(6, 8).to(device).requires_grad_()
        return feature.run(Layer(name, function).to(device), [x])

    with miopy.torch.report() as report:
        ours = run(miopy.torch.function(BUILT_IN[name]))
    theirs = run(getattr(torch.nn.functional, name))
    torch.testing.assert_close(ours, theirs, rtol=feature.tolerance, atol=feature.tolerance)
    assert report.served[name] or feature.fallback is not None
