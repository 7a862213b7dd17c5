"""`miopy.torch.fused`, against the formulas as models write them, under every feature."""

import inspect

import pytest
import torch
from features import against_features, check_layer
from torch.nn import functional as F
from torch_calls import NAMES, evaluate

import miopy.torch
from miopy.problems import BUILT_IN
from miopy.torch import fused

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("without_cudnn")]


class Plain:
    @staticmethod
    def rms_norm(x, weight, eps, offset=0.0):
        return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * (offset + weight)

    @staticmethod
    def add_rms_norm(x, residual, weight, eps, offset=0.0):
        return Plain.rms_norm(x + residual, weight, eps, offset), x + residual

    @staticmethod
    def add_layer_norm(x, residual, weight, bias, eps):
        return F.layer_norm(x + residual, weight.shape, weight, bias, eps), x + residual

    @staticmethod
    def batch_norm_relu(*args, residual=None):
        return F.relu(F.batch_norm(*args) + (0 if residual is None else residual))

    @staticmethod
    def group_norm_silu(x, groups, weight, bias, eps):
        """PyTorch's own backward is wrong once a hook has transposed its statistics."""
        grouped = x.unflatten(1, (groups, -1))
        centred = grouped - grouped.mean(2, keepdim=True)
        normed = centred / (centred.square().mean(2, keepdim=True) + eps).sqrt()
        return F.silu(normed.flatten(1) * weight + bias)

    @staticmethod
    def sigmoid_focal_loss(inputs, targets, alpha=0.25, gamma=2, reduction="none"):
        p = inputs.sigmoid()
        loss = -(targets * p.log() + (1 - targets) * (1 - p).log())
        loss = loss * (1 - p * targets - (1 - p) * (1 - targets)) ** gamma
        loss = loss if alpha < 0 else loss * (alpha * targets + (1 - alpha) * (1 - targets))
        return loss if reduction == "none" else getattr(loss, reduction)()

    @staticmethod
    def swiglu(gate, up=None):
        return F.silu(gate) * up if up is not None else Plain.swiglu(*gate.chunk(2, -1))

    @staticmethod
    def geglu(gate, up=None):
        if up is None:
            return Plain.geglu(*gate.chunk(2, -1))
        return F.gelu(gate, approximate="tanh") * up

    @staticmethod
    def rope(x, cos, sin, interleaved=False):
        turned = cos.shape[-1]
        x, rest = x[..., :turned], x[..., turned:]
        if interleaved:
            partners = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        else:
            partners = torch.cat([-x[..., turned // 2 :], x[..., : turned // 2]], -1)
        return torch.cat([x * cos + partners * sin, rest], -1)

    @staticmethod
    def rms_norm_rope(x, cos, sin, weight, eps, offset=0.0, interleaved=False):
        return Plain.rope(Plain.rms_norm(x, weight, eps, offset), cos, sin, interleaved)


def _both(normed, total):
    return normed + total.sin()


def _twice_rectified(f, x, y, m):
    planes, others = torch.stack([x, y], -1), (None, None, m.weight, -m.weight, True, 0.1, 2.0)
    return f.batch_norm_relu(f.batch_norm_relu(planes, *others), *others, residual=planes).sum(-1)


CALLS = {
    "offset_rms_norm": lambda f, x, y, m: f.rms_norm(x * y, m.weight, 0.1, offset=1.0),
    "add_rms_norm": lambda f, x, y, m: _both(*f.add_rms_norm(x, y, m.weight, 0.1)),
    "add_layer_norm": lambda f, x, y, m: _both(*f.add_layer_norm(x, y, m.weight, -m.weight, 0.1)),
    "batch_norm_relu": lambda f, x, y, m: _twice_rectified(f, x, y, m),
    "group_norm_silu": lambda f, x, y, m: f.group_norm_silu(x * y, 2, m.weight, -m.weight, 2.0),
    "sigmoid_focal_loss": lambda f, x, y, m: f.sigmoid_focal_loss(x + m.weight, y.sigmoid()),
    "swiglu": lambda f, x, y, m: f.swiglu(x * m.weight, y),
    "geglu": lambda f, x, y, m: f.geglu(x * m.weight + y),
    "rope": lambda f, x, y, m: f.rope(x * y * m.weight, m.cos, m.sin, interleaved=True),
    "rms_norm_rope": lambda f, x, y, m: f.rms_norm_rope(x * y, m.cos, m.sin, m.weight, 0.1),
}


class Layer(torch.nn.Module):
    def __init__(self, name, is_ours):
        super().__init__()
        self.name, self.is_ours, self.weight = name, is_ours, torch.nn.Parameter(torch.randn(8))
        self.register_buffer("cos", torch.randn(4))
        self.register_buffer("sin", torch.randn(4))

    def forward(self, x, y):
        return CALLS[self.name](fused if self.is_ours else Plain, x, y, self)


CASES = against_features(
    [(name,) for name in CALLS],
    one_in=6,
    keep=lambda title, _: title not in ("scripted", "symbolically_traced"),
)
"""TorchScript and torch.fx take none of these functions."""


def test_every_built_in_is_in_a_table():
    """The last two are `linear_cross_entropy`'s."""
    variants = [name for name, operator in BUILT_IN.items() if operator.variant_of]
    tabled = [*NAMES, *CALLS, *variants, "capped_cross_entropy", "scaled_cast"]
    assert sorted(BUILT_IN) == sorted(tabled)


@pytest.mark.parametrize(("feature", "name", "device"), list(CASES))
def test_each_feature(feature, name, device, monkeypatch):
    check_layer(Layer, name, feature, device, monkeypatch)


def randn(device, *shape, dtype=torch.float32):
    return torch.randn(shape).to(device, dtype).requires_grad_()


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("tables", [(9, 32), (2, 1, 9, 16), (1, 1, 9, 6)])
@pytest.mark.parametrize("is_normed", [False, True])
def test_rope_reads_transposed_heads_in_place(is_normed, tables, interleaved, device):
    x = randn(device, 2, 9, 3 * 4, 32)[:, :, 4:8].transpose(1, 2)
    args = [x, *(randn(device, *tables).detach() for _ in range(2))]
    args += [randn(device, 32), 1e-6] * is_normed
    name = "rms_norm_rope" if is_normed else "rope"
    with torch.profiler.profile() as profile:
        ours = evaluate(getattr(fused, name), *args, interleaved=interleaved)
    assert not {"aten::clone", "aten::contiguous"} & {event.name for event in profile.events()}
    assert ours[0].transpose(1, 2).is_contiguous() and ours[1].transpose(1, 2).is_contiguous()
    torch.testing.assert_close(ours, evaluate(getattr(Plain, name), *args, interleaved=interleaved))


def test_a_head_too_long_for_one_kernel_takes_two(device):
    args = randn(device, 3, 600), torch.ones(600, device=device), torch.ones(600, device=device)
    args += randn(device, 600), 1e-6
    torch.testing.assert_close(
        *(evaluate(f.rms_norm_rope, *args, offset=1.0) for f in (fused, Plain))
    )


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2), (-1, 0), (1, 0.5), (0, 1), (0.9, 3.5)])
def test_the_focal_loss_takes_torchvisions_arguments(alpha, gamma, reduction, device):
    inputs, targets = randn(device, 6, 8), torch.rand(6, 8, device=device).round(decimals=1)
    options = {"targets": targets, "alpha": alpha, "gamma": gamma, "reduction": reduction}
    torch.testing.assert_close(
        *(evaluate(f.sigmoid_focal_loss, inputs, **options) for f in (fused, Plain))
    )


@pytest.mark.parametrize("options", [{"alpha": 1.5}, {"alpha": -0.5}, {"reduction": "average"}])
def test_the_focal_loss_refuses_what_torchvision_does(options):
    with pytest.raises(ValueError, match=str(*options.values())):
        fused.sigmoid_focal_loss(torch.ones(3), torch.ones(3), **options)


def test_each_function_is_listed():
    functions = inspect.getmembers(fused, inspect.isfunction)
    assert fused.__all__ == [name for name, _ in functions if not name.startswith("_")]


@pytest.mark.parametrize("name", ["swiglu", "geglu"])
def test_gates_take_halves_either_way(name, device):
    x, ours = randn(device, 5, 2 * 24), getattr(fused, name)
    expected = evaluate(getattr(Plain, name), x)
    torch.testing.assert_close(evaluate(ours, x), expected)
    torch.testing.assert_close(evaluate(lambda x: ours(*x.chunk(2, -1)), x), expected)


@pytest.mark.parametrize("name", ["swiglu", "geglu"])
def test_gates_far_out(name, device):
    gate = torch.tensor([-3e38, -1e20, -200, 0, 200, 1e20, 3e38], device=device).requires_grad_()
    output = getattr(fused, name)(gate, torch.ones_like(gate))
    output.sum().backward()
    assert output.tolist() == gate.relu().tolist()
    assert gate.grad.tolist() == [0, 0, 0, 0.5, 1, 1, 1]


@pytest.mark.parametrize("residual_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_a_sum_has_the_dtype_and_gradients_of_pytorchs(used, residual_dtype, device):
    x, weight = randn(device, 5, 24, dtype=torch.bfloat16), randn(device, 24)
    residual = randn(device, 5, 24, dtype=residual_dtype)

    def twice(function, *tensors):
        for _ in range(2):  # the second adds to gradients that must not be one tensor
            outputs = function(*tensors, 1e-6, offset=1.0)
            sum(outputs[index].float().square().sum() / 8 for index in used).backward()
        return *outputs, *(tensor.grad for tensor in tensors[: 2 + (0 in used)])

    ours = twice(fused.add_rms_norm, x, residual, weight)
    exact = twice(
        Plain.add_rms_norm, *(t.detach().double().requires_grad_() for t in (x, residual, weight))
    )
    assert [t.dtype for t in ours[:4]] == [residual_dtype] * 2 + [x.dtype, residual_dtype]
    torch.testing.assert_close(ours, exact, check_dtype=False, rtol=3e-2, atol=3e-2)


def test_one_is_added_to_a_16_bit_weight_in_float32(device):
    weight = torch.full((8,), 2.0**-10, dtype=torch.bfloat16, device=device)
    normed = fused.rms_norm(torch.ones(8, device=device), weight, 0.0, offset=1.0)
    assert normed.tolist() == pytest.approx([1 + 2.0**-10] * 8, rel=1e-6)


def test_what_falls_back_and_what_is_a_mistake(lenient):
    x, cos, sin = (randn("cpu", 3, 8) for _ in range(3))
    with miopy.torch.report() as report:
        torch.testing.assert_close(*(evaluate(f.rope, x, cos, sin) for f in (fused, Plain)))
        torch.testing.assert_close(
            *(f.add_rms_norm(x, cos[0], sin[0], 0.1) for f in (fused, Plain))
        )
    assert not report.served and ("rope", "the gradient of cos") in report.fallbacks
    for mistake in (
        lambda: fused.swiglu(x[:, :3]),
        lambda: fused.rope(x, cos.detach()[:, :3], sin.detach()[:, :3]),
        lambda: fused.rope(x[:, :4], cos.detach(), sin.detach()),
        lambda: fused.rms_norm(x, cos[0, :5]),
    ):
        with pytest.raises(RuntimeError):
            mistake()
