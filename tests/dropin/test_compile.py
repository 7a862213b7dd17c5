"""The custom operators, and the tracers that use them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_calls import (
    LOSSES,
    OURS,
    THEIRS,
    arguments,
    assert_like_pytorch,
    detached,
    evaluate,
    tiered,
)

import miopy.torch
from miopy.torch import functional as F


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "miopy":
            self.calls.append((function, args))
        return function(*args, **(kwargs or {}))


@pytest.fixture
def counted():
    """A backend of torch.compile that traces the backward too, and keeps its graphs."""
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    return CompileCounterWithBackend("aot_eager")


def check_operators(name, args, kwargs):
    with Recording() as recording:
        assert_like_pytorch(name, *args, **kwargs)
    (forward, given), (backward, kept) = recording.calls
    torch.library.opcheck(forward, given)
    torch.library.opcheck(
        backward, torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, kept)
    )


@pytest.mark.parametrize("name", tiered(smoke=["softmax", "cross_entropy", "l1_loss"]))
def test_opcheck(name, device):
    check_operators(name, arguments(name, device), {})


@pytest.mark.full
@pytest.mark.parametrize("name", LOSSES)
def test_opcheck_of_unreduced_losses_on_permuted_operands(name, device):
    input, *others = arguments(name, device, (2, 5, 3))
    input = input.detach().mT.contiguous().mT.requires_grad_()
    check_operators(name, (input, *others), {"reduction": "none"})


@pytest.mark.parametrize("classes", [5, 256, 257])
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
def test_saved_is_as_large_as_traced(name, reduction, classes):
    args = arguments(name, shape=(3, classes))
    with Recording() as recording:
        OURS[name](*args, reduction=reduction)
    ((forward, given),) = recording.calls
    torch.library.opcheck(forward, given, test_utils="test_faketensor")


@pytest.mark.parametrize("name", tiered(smoke=["softmax", "cross_entropy", "rms_norm"]))
def test_one_graph_serves_all_shapes(name, device, counted):
    kwargs = {"reduction": "none"} if name in LOSSES else {}
    compiled = torch.compile(
        lambda *args, **kwargs: OURS[name](*args, **kwargs),
        backend=counted,
        fullgraph=True,
        dynamic=True,
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in (6, 5), (9, 7), (4, 300):
            assert_like_pytorch(name, *arguments(name, device, shape), function=compiled, **kwargs)
    assert f"miopy.{name}" in counted.graphs[-1].code


@pytest.mark.full
def test_a_parameter_that_changes_is_not_frozen(counted):
    compiled = torch.compile(lambda *a, **k: F.huber_loss(*a, **k), backend=counted, fullgraph=True)
    for delta in 0.5, 0.25, 2.0, 0.125:
        assert_like_pytorch("huber_loss", *arguments("huber_loss"), function=compiled, delta=delta)


def test_autocast_is_traced(device, counted):
    def step(logits, labels):
        with torch.autocast(device, torch.bfloat16):
            return F.cross_entropy(logits, labels) + F.softmax(logits, 1, dtype=torch.float32)[0, 0]

    args = arguments("cross_entropy", device, dtype=torch.bfloat16)
    compiled = torch.compile(step, backend=counted, fullgraph=True)
    torch.testing.assert_close(evaluate(compiled, *args), evaluate(step, *args))


def test_a_fallback_is_traced(counted, monkeypatch):
    args = [arg.double() for arg in arguments("mse_loss")]
    compiled = torch.compile(lambda *args: F.mse_loss(*args), backend=counted, fullgraph=True)
    with pytest.raises(Exception, match="MIOPY_STRICT"):
        compiled(*args)
    monkeypatch.delenv("MIOPY_STRICT")
    assert_like_pytorch("mse_loss", *args, function=compiled)


def test_a_patched_model_compiles(device, counted):
    criterion, args = torch.nn.CrossEntropyLoss(), arguments("cross_entropy", device)
    compiled = torch.compile(lambda *args: criterion(*args), backend=counted, fullgraph=True)
    with miopy.torch.patch():
        assert_like_pytorch("cross_entropy", *args, function=compiled)
    assert "miopy" in counted.graphs[-1].code


def test_second_derivatives_of_a_custom_operator(lenient):
    x, labels = arguments("cross_entropy")

    def curvature(function):
        (gradient,) = torch.autograd.grad(function(x, labels), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    with Recording():
        ours = curvature(F.cross_entropy)
    torch.testing.assert_close(ours, curvature(THEIRS["cross_entropy"]))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:dynamo_pgo", "ignore::DeprecationWarning")
def test_inductor(device):
    def step(F, logits, labels):
        logits = (logits * 2).to(memory_format=torch.channels_last)
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1)
        return losses.mean() + F.smooth_l1_loss(F.softmax(logits, 1), logits, beta=0.5)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True)
    args = arguments("cross_entropy", device, (2, 5, 3, 4))
    ours = evaluate(compiled, F, *args)
    torch.testing.assert_close(ours, evaluate(step, torch.nn.functional, *args))


@pytest.mark.full
@pytest.mark.parametrize("name", ["softmax", "cross_entropy", "mse_loss"])
def test_sizes_that_are_marked_as_free_stay_so(name, counted):
    args = arguments(name)
    for tensor in filter(torch.is_tensor, args):
        for dim in range(tensor.dim()):
            torch._dynamo.mark_dynamic(tensor, dim, min=2, max=2**24)
    compiled = torch.compile(OURS[name], backend=counted, fullgraph=True)
    assert_like_pytorch(name, *args, function=compiled)


@pytest.mark.full
def test_sizes_that_depend_on_data_in_any_dim(counted):
    def loss(F, x, y, rows, columns):
        picked = x[rows][:, columns]
        normed = F.rms_norm(F.softmax(picked, 1), picked.shape[-1:])
        pairs = F.l1_loss(normed, picked, reduction="none").sum() + F.mse_loss(x[rows], x[:4])
        return pairs + F.cross_entropy(picked, y[rows] % 2)

    args = (*arguments("cross_entropy"), torch.arange(6) > 1, torch.arange(5) < 3)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        ours = evaluate(torch.compile(loss, backend=counted, fullgraph=True), F, *args)
    torch.testing.assert_close(ours, evaluate(loss, torch.nn.functional, *args))


@pytest.mark.full
def test_a_function_mode_sees_a_compiled_call(counted, lenient):
    class Tenfold(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return result * 10 if func is torch.nn.functional.mse_loss else result

    x, y = detached(arguments("mse_loss"))
    results = []
    for library in F, torch.nn.functional:
        compiled = torch.compile(lambda F, x, y: F.mse_loss(x, y), backend="eager", fullgraph=True)
        plain = compiled(library, x, y)
        with Tenfold():
            results.append(compiled(library, x, y))
    assert results[0] == results[1] > 9 * plain
