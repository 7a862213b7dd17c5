"""The calls of a function that mean another operator: element weights, and probability targets."""

import pytest
import torch
from features import against_features, check_layer
from torch_calls import OURS, THEIRS, evaluate

import miopy.functional
import miopy.torch
from miopy.problems import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore")

VARIANTS = {name: each.variant_of for name, each in BUILT_IN.items() if each.variant_of}
WEIGHTED = [variant.of.op for variant in VARIANTS.values() if variant.operand == "weight"]


def operands(name, x, y):
    return {"input": x, "target": y.sigmoid(), VARIANTS[name].operand: (x + y).sigmoid()}


def weighted_l1(input, target, weight):
    """PyTorch's drops its weight under a mode, for a subclass and in compiled code."""
    return (
        torch.nn.functional.l1_loss(input, target, reduction="none") * weight
    ).sum() / weight.sum()


RIGHT = THEIRS | {"l1_loss": weighted_l1}


class Layer(torch.nn.Module):
    def __init__(self, name, is_ours):
        super().__init__()
        self.name, self.scale = name, torch.nn.Parameter(torch.tensor(1.5))
        self.function = (OURS if is_ours else RIGHT)[VARIANTS[name].of.op]

    def forward(self, x, y):
        return self.function(**operands(self.name, x * self.scale, y))


CASES = [
    case
    for case in against_features([(n,) for n in VARIANTS], 4, lambda title, _: title != "scripted")
    if not case.id.startswith("onnx-cross_entropy")  # PyTorch exports class indices only
]


@pytest.mark.parametrize(("feature", "name", "device"), CASES)
def test_each_feature(feature, name, device, monkeypatch):
    is_dynamic_export = feature.run.__name__.startswith("exported") if feature.is_slow else False
    if is_dynamic_export and "probabilities" in name and torch.__version__ < "2.13":
        pytest.skip("this PyTorch exports probability targets for one size only")
    check_layer(Layer, name, feature, device, monkeypatch)


@pytest.mark.parametrize("name", VARIANTS)
def test_calls_with_and_without_are_told_apart(name, device):
    function, (x, y) = VARIANTS[name].of.op, torch.randn(2, 5, 5, device=device)
    plain = {"input": x, "target": y if function in WEIGHTED else y.argmax(1)}
    for given in 2 * [plain, operands(name, x, y)]:
        expected = THEIRS[function](**given)
        torch.testing.assert_close(OURS[function](**given), expected)
        torch.testing.assert_close(getattr(miopy.functional, function)(**given), expected)
        with miopy.torch.patch(), miopy.torch.report() as report:
            torch.testing.assert_close(getattr(torch.nn.functional, function)(**given), expected)
        assert list(report.served) == [function if given is plain else name]


@pytest.mark.parametrize("name", VARIANTS)
def test_a_solver_of_the_plain_loss_is_not_offered_it(name):
    solver = type("Plain", (miopy.Solver,), {"operators": (VARIANTS[name].of,)})
    assert solver.is_for(VARIANTS[name].of) and not solver.is_for(BUILT_IN[name])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64], ids=str)
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_mask_as_the_weight(name, dtype, reduction, device):
    x, y = torch.randn(2, 6, 5, device=device).unbind()
    args, options = (x.requires_grad_(), y), {"weight": (y > 0).to(dtype), "reduction": reduction}
    torch.testing.assert_close(*(evaluate(f[name], *args, **options) for f in (OURS, THEIRS)))


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_weight_counts_once_under_a_wider_target(name, again, device, lenient):
    leaves = [torch.rand(s, device=device, requires_grad=True) for s in ((6, 1), (6, 5), (6, 1))]
    losses = [f[name](*leaves[:2], weight=leaves[2]) for f in (OURS, THEIRS)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(
        *(torch.autograd.grad(n, leaves, create_graph=again) for n in losses)
    )


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("name", VARIANTS)
def test_autocast_gives_pytorchs_dtype(name, reduction, device):
    function = VARIANTS[name].of.op
    given = operands(name, *torch.randn(2, 6, 5, device=device).bfloat16())
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = (f[function](**given, reduction=reduction) for f in (OURS, THEIRS))
    torch.testing.assert_close(ours, theirs, rtol=2e-2, atol=2e-2)


@pytest.mark.full
def test_weights_count_in_a_fallback_that_is_compiled(lenient):
    torch.compiler.reset()
    given = operands("weighted_l1_loss", *torch.randn(2, 6, 5, dtype=torch.float64))
    compiled = torch.compile(lambda: OURS["l1_loss"](**given), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(), weighted_l1(**given))


def test_weights_count_in_a_second_derivative_under_a_mode(lenient):
    given = operands("weighted_l1_loss", *torch.randn(2, 6, 5))
    x = given["input"].requires_grad_()
    with torch.device("cpu"):
        both = [f(**given) for f in (OURS["l1_loss"], weighted_l1)]
        torch.testing.assert_close(*(torch.autograd.grad(n, x, create_graph=True) for n in both))


def test_probabilities_take_no_ignore_index():
    x = torch.rand(3, 4)
    with pytest.raises(ValueError, match="ignore_index"):
        miopy.functional.cross_entropy(x, x, ignore_index=1)
