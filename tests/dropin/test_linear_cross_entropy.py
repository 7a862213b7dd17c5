"""`linear_cross_entropy`, against the unchunked formula in float64."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from torch.nn import functional as theirs
from torch.utils.checkpoint import checkpoint
from torch_calls import upstream_for

import miopy
import miopy.torch
from miopy.execution import planning
from miopy.torch.functional import linear_cross_entropy
from miopy.torch.linear_loss.chunks import chunk_rows

needs_pytorchs = pytest.mark.skipif(
    not hasattr(theirs, "linear_cross_entropy"), reason="PyTorch has it from 2.13 on"
)
EDGE_CASES = Path(__file__).parents[1] / "data" / "linear_edge_cases.jsonl"


def operands(device="cpu", dtype=torch.float32, rows=37, features=24, classes=301):
    torch.manual_seed(0)
    shapes = (rows, features), (classes, features), (classes,)
    x, w, b = (torch.randn(shape).div(2).to(device, dtype).requires_grad_() for shape in shapes)
    target = torch.randint(classes, (rows,)).to(device)
    target[::5] = -100
    return x, w, b, target


def unchunked(x, w, target, linear_bias=None, softcap=None, z_loss=0, **options):
    logits = theirs.linear(x, w, linear_bias)
    logits = softcap * (logits / softcap).tanh() if softcap else logits
    reduction, weight = options.pop("reduction", "mean"), options.pop("weight", None)
    weight = logits.new_ones(len(w)) if weight is None else weight.to(logits.dtype)
    counts = weight[target.clamp(min=0)] * (target != options.get("ignore_index", -100))
    losses = theirs.cross_entropy(logits, target, weight, reduction="none", **options)
    losses = losses + z_loss * counts * logits.logsumexp(-1) ** 2
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counts.sum()}[reduction]


def evaluate(function, x, w, b, target, scale=1.5, **options):
    loss = function(x, w, target, linear_bias=b, **options)
    leaves = [t for t in (x, w, b) if t is not None and t.requires_grad]
    return loss.detach(), *torch.autograd.grad(loss, leaves, scale * upstream_for(loss))


def exact(*tensors, **options):
    *floats, target = tensors
    wide = [t if t is None else t.detach().double().requires_grad_(t.requires_grad) for t in floats]
    return evaluate(unchunked, *wide, target, **options)


def assert_exact(*tensors, function=linear_cross_entropy, **options):
    ours, answers = evaluate(function, *tensors, **options), exact(*tensors, **options)
    torch.testing.assert_close(ours, answers, rtol=1e-4, atol=1e-5, check_dtype=False)


def error(found, answer):
    return float(torch.dist(found.double(), answer) / answer.norm())


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("extra", ["plain", "weighted", "capped", "everything"])
def test_loss_and_gradients(reduction, extra, device):
    weighted = {"weight": torch.rand(301, device=device) + 0.5, "label_smoothing": 0.1}
    capped = {"softcap": 3.0, "z_loss": 0.01}
    options = {"plain": {}, "weighted": weighted, "capped": capped, "everything": weighted | capped}
    assert_exact(*operands(device), reduction=reduction, **options[extra])


@pytest.mark.parametrize("frozen", [0, 1, 2])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_frozen_operand(frozen, reduction, device):
    tensors = operands(device)
    tensors[frozen].requires_grad_(False)
    assert_exact(*tensors, reduction=reduction)


def test_a_new_number_of_rows_is_not_planned_again(device, monkeypatch):
    options = {"softcap": 3.0, "label_smoothing": 0.1}
    assert_exact(*operands(device, rows=36), **options)
    monkeypatch.setattr(planning, "_decide", lambda *given: pytest.fail("it was planned"))
    for rows in 38, 40, 42:
        assert_exact(*operands(device, rows=rows), **options)


def test_other_forms_of_the_operands(device):
    x, w, b, target = operands(device)
    assert_exact(x[1], w, None, target[1], reduction="none")
    assert_exact(x.T.contiguous().T, w.T.contiguous().T, b, target.repeat_interleave(2)[::2])
    assert_exact(x, w, b, target.clamp(min=0), ignore_index=0)
    assert_exact(x[:0], w, b, target[:0], reduction="sum")
    assert_exact(*operands(device, rows=700, features=4, classes=9))
    with torch.inference_mode():
        constant = target.clone()
    torch.testing.assert_close(
        evaluate(linear_cross_entropy, x, w, b, constant.int()),
        evaluate(linear_cross_entropy, x, w, b, constant),
    )


@pytest.mark.parametrize("line", EDGE_CASES.read_text().splitlines(), ids=lambda s: s.split('"')[3])
def test_the_edge_cases(line, device):
    case = json.loads(line)
    x, w, target = (torch.tensor(each, device=device) for each in case["args"])
    loss = linear_cross_entropy(x.requires_grad_(), w.requires_grad_(), target, **case["kwargs"])
    loss.backward(torch.tensor(case["grad_output"], device=device))
    output = float(case["output"]) if loss.dim() == 0 else case["output"]
    answers = [torch.tensor(each, device=device) for each in (output, *case["grads"][:2])]
    torch.testing.assert_close([loss, x.grad, w.grad], answers, equal_nan=True)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_16_bit_gradients_are_as_accurate_as_unchunked_ones(reduction, device, monkeypatch):
    monkeypatch.setattr("miopy.torch.linear_loss.chunks._MOST_ROWS", 8)
    tensors = operands(device, torch.bfloat16, rows=512, classes=64)
    options = {"reduction": reduction, "scale": 0.75}
    ours, plain = (evaluate(f, *tensors, **options) for f in (linear_cross_entropy, unchunked))
    assert {t.dtype for t in ours} == {torch.bfloat16}
    for found, usual, answer in list(zip(ours, plain, exact(*tensors, **options), strict=True))[1:]:
        assert error(found, answer) < 1.1 * error(usual, answer)


def test_float16_keeps_small_gradients_under_a_loss_scale(device):
    x, w, _, target = operands(device, rows=256, features=8, classes=20000)
    with torch.autocast(device, torch.float16):
        loss = linear_cross_entropy(x, w, target)
    gradients = torch.autograd.grad(loss * 2**15, (x, w))
    _, _, answer = exact(x, w, None, target, scale=2.0**16)
    never = torch.ones(len(w), dtype=torch.bool, device=device).index_fill(0, target[1::1].abs(), 0)
    assert loss.dtype == gradients[1].dtype == torch.float32
    assert error(gradients[1][never], answer[never]) < 2e-3


def test_it_never_holds_all_the_logits(device):
    x, w, b, target = operands(device, rows=1024, features=8, classes=2048)
    activities = [torch.profiler.ProfilerActivity.CPU]
    for reduction in "mean", "none":
        evaluate(linear_cross_entropy, x, w, b, target, reduction=reduction)  # cuBLAS's workspaces
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            evaluate(linear_cross_entropy, x, w, b, target, reduction=reduction)
        sizes = [max(e.self_cpu_memory_usage, e.self_device_memory_usage) for e in profile.events()]
        assert 1024 * 2048 <= max(sizes) < 1024 * 2048 * 4 // 3


@pytest.mark.parametrize(
    ("rows", "features", "chunk"),
    [(16384, 2048, 4096), (70000, 4096, 3968), (4096, 4096, 1024), (2048, 4096, 1024), (0, 8, 1)],
)
def test_chunks_are_few_and_even(rows, features, chunk):
    assert chunk_rows(rows, features) == chunk


def test_a_sum_of_nothing_has_no_gradient_even_over_a_count_of_zero(device):
    x, w, b, target = operands(device)
    options = {"reduction": "sum", "scale": torch.inf}
    _, *gradients = evaluate(linear_cross_entropy, x, w, b, target.fill_(-100), **options)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_loss_alone(mode, device):
    x, w, _, target = operands(device)
    with mode():
        torch.testing.assert_close(linear_cross_entropy(x, w, target), unchunked(x, w, target))


def test_a_graph_can_be_used_again_and_gives_the_same_bits(device):
    x, w, _, target = operands(device)
    loss = checkpoint(linear_cross_entropy, x, w, target, use_reentrant=False)
    first, second = (torch.autograd.grad(loss * 3, (x, w), retain_graph=True) for _ in range(2))
    third = torch.autograd.grad(linear_cross_entropy(x, w, target) * 3, (x, w))
    torch.testing.assert_close((first, first), (second, third), rtol=0, atol=0)


def test_transforms_and_second_derivatives_fall_back(lenient):
    def derivatives(function):
        x, w, _, target = operands()
        call = lambda x: function(x, w, target, softcap=3.0, z_loss=0.1)  # noqa: E731
        (gradient,) = torch.autograd.grad(call(x), x, create_graph=True)
        mapped = torch.autograd.functional.jacobian(call, x, vectorize=True)
        tangent = torch.func.jvp(call, (x,), (x.cos(),))
        return torch.autograd.grad(gradient.square().sum(), (x, w)), mapped, tangent

    torch.testing.assert_close(*map(derivatives, (linear_cross_entropy, unchunked)))


@pytest.mark.parametrize("has_pytorchs", [pytest.param(True, marks=needs_pytorchs), False])
def test_what_goes_to_pytorch(has_pytorchs, lenient, monkeypatch):
    if not has_pytorchs:
        monkeypatch.setattr("miopy.torch.linear_loss.function.original", None)
    x, w, b, target = operands(classes=300)
    logits, shares = theirs.linear(x, w, b), torch.rand(37, 300).softmax(1)
    places = torch.randint(100, (37, 3))
    with miopy.torch.report() as report:
        ours = [
            linear_cross_entropy(x, w, shares, linear_bias=b),
            linear_cross_entropy(x, w, shares, linear_bias=b, z_loss=0.5),
            linear_cross_entropy(x, w.view(100, 3, -1), places, linear_bias=b.view(100, 3)),
        ]
        assert_exact(x.double(), w.double(), b.double(), target)
    plain = theirs.cross_entropy(logits, shares)
    answers = [plain, plain + 0.5 * logits.logsumexp(1).square().mean()]
    torch.testing.assert_close(
        ours, [*answers, theirs.cross_entropy(logits.view(37, 100, 3), places)]
    )
    assert not report.served and len(report.fallbacks) == 3
    for mistake in (
        lambda: linear_cross_entropy(x[None], w, target),
        lambda: linear_cross_entropy(x, w[:, 1:], target),
        lambda: linear_cross_entropy(x, w.bfloat16(), target),
        lambda: linear_cross_entropy(x, w, target, linear_bias=b[:1]),
        lambda: linear_cross_entropy(x, w, shares, ignore_index=3),
    ):
        with pytest.raises(RuntimeError):
            mistake()
    with pytest.raises(ValueError, match="reduction"):
        linear_cross_entropy(x, w, target, reduction="most")


def test_bad_values_are_named(device):
    x, w, _, target = operands(device)
    with pytest.raises(miopy.MiopyError, match="softcap > 0"):
        linear_cross_entropy(x, w, target, softcap=0.0)
    with pytest.raises(miopy.TargetOutOfRange, match="301"):
        linear_cross_entropy(x[:1], w, target[:1].fill_(301), weight=w[:, 0].detach()).item()
        miopy.synchronize()


@needs_pytorchs
def test_it_is_a_drop_in():
    ours, original = (
        inspect.signature(f.linear_cross_entropy) for f in (miopy.torch.functional, theirs)
    )
    described = [
        [(p.name, p.kind, p.default) for p in s.parameters.values()] for s in (ours, original)
    ]
    assert described[0][:-2] == described[1]
    x, _, _, target = operands()
    module, before = miopy.torch.nn.LinearCrossEntropyLoss(24, 301), theirs.linear_cross_entropy
    expected = torch.nn.LinearCrossEntropyLoss.forward(module, x, target)
    with miopy.torch.report() as report:
        torch.testing.assert_close(module(x, target), expected)
        with miopy.torch.patch():
            torch.testing.assert_close(
                torch.nn.LinearCrossEntropyLoss.forward(module, x, target), expected
            )
    assert report.served == {"linear_cross_entropy": 2}
    assert theirs.linear_cross_entropy is before


@pytest.mark.full
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_torch_compile(reduction, device):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    function = torch.compile(linear_cross_entropy, backend=backend, fullgraph=True, dynamic=True)
    for rows in 37, 50:
        assert_exact(
            *operands(device, rows=rows), function=function, reduction=reduction, softcap=3.0
        )


@pytest.mark.gpu
def test_a_cuda_graph():
    x, w, b, target = operands("cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        evaluate(linear_cross_entropy, x, w, b, target)
    with torch.cuda.graph(graph, stream=stream):
        results = evaluate(linear_cross_entropy, x, w, b, target)
    x.detach().mul_(2), target[1::2].fill_(-100)
    graph.replay()
    torch.testing.assert_close(
        results, exact(x, w, b, target), check_dtype=False, rtol=1e-4, atol=1e-5
    )
