"""Every operator against every feature: as a module, as a function, patched, and as its own."""

import inspect
from contextlib import nullcontext

import features
import pytest
import torch
from features import (
    CHECKPOINTS,
    EXPORT,
    against_features,
    as_reference,
    autocast,
    jvp_of_an_export,
    step,
)
from torch_calls import (
    NAMES,
    MissingDerivative,
    operands_of,
    options_of,
    or_missing_derivative,
    problem_of,
)

import miopy
import miopy.torch
from miopy.torch.drop_ins import DROP_INS

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("without_cudnn")]

READ_LOGITS_AGAIN = ("cross_entropy", "margin_ranking_loss", "triplet_margin_loss")
"""The one documented difference: PyTorch keeps a tensor of its own for these."""
ROUND_THEIR_TERMS = ("batch_norm", "instance_norm")
"""On a GPU PyTorch's backward rounds each term of a sum to 16 bits. The reference is its CPU's."""
WAYS = ("module", "functional", "patch", "function")


class Unary(torch.nn.Module):
    """TorchScript takes no *args."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.scale = layer, torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, a):
        return self.layer(a * self.scale)


class Binary(Unary):
    def forward(self, a, b):
        return self.layer(a * self.scale, b)


class Ternary(Unary):
    def forward(self, a, b, c):
        return self.layer(a * self.scale, b, c)


class Applied(torch.nn.Module):
    """A function that a model holds, with the state of PyTorch's module."""

    def __init__(self, function, problem, module, options):
        super().__init__()
        self.function, self.options = function, options
        self.names = [name for name in problem.arguments if hasattr(module, name)]
        for name, buffer in module._buffers.items():
            self.register_buffer(name, buffer)
        for name, parameter in module.named_parameters():
            self.register_parameter(name, parameter)
        self.theirs = [module]

    def __prepare_scriptable__(self):
        torch.jit.script(self.function)
        return self.theirs[0]  # TorchScript takes no **options

    def forward(self, *operands):
        held = {name: getattr(self, name) for name in self.names}
        return self.function(*operands, **held, **self.options)


def model_of(name, device, way=None, tracks=True):
    """A model and its inputs: PyTorch's, unless `way` says otherwise.

    Under `torch.func` no module `tracks` running statistics.
    """
    torch.manual_seed(0)
    problem, theirs = problem_of(name), DROP_INS[name].modules[0]
    known = inspect.signature(theirs).parameters
    kind = getattr(miopy.torch.nn, theirs.__name__) if way == "module" else theirs
    channels = dict.fromkeys(("num_features", "num_channels", "num_parameters"), 5)
    # With a small eps a norm ignores its input's scale, whose gradient is then rounding alone.
    options = options_of(problem) | ({"eps": 2.0} if "eps" in known else {})
    built = (
        options | channels | {"affine": True} | ({} if tracks else {"track_running_stats": False})
    )
    layer = kind(**{key: value for key, value in built.items() if key in known})
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    operands = operands_of(problem, device)
    inputs = [tensor for key, tensor in operands.items() if not hasattr(layer, key)]
    if way in ("functional", "function"):
        own = miopy.torch.function(type(problem)) if way == "function" else DROP_INS[name].ours
        layer = Applied(own, problem, layer.to(device), options)
    return (Unary, Binary, Ternary)[len(inputs) - 1](layer).to(device), inputs


CASES = against_features([(name, way) for name in NAMES for way in WAYS], one_in=13)


@pytest.mark.parametrize(("feature", "name", "way", "device"), list(CASES))
def test_the_result_is_pytorchs(feature, name, way, device, monkeypatch):
    def run(way, device=device):
        if feature.is_slow:
            torch.compiler.reset()
        transforms = "torch.func" in str(feature.fallback) or feature.run is jvp_of_an_export
        return or_missing_derivative(
            lambda: feature.run(*model_of(name, device, way, not transforms))
        )

    if way == "function" and feature.refusal:
        with pytest.raises(Exception, match=feature.refusal):
            run(way)
        return
    if feature.fallback not in (None, EXPORT):
        monkeypatch.delenv("MIOPY_STRICT")
    with miopy.torch.report() as report, miopy.torch.patch() if way == "patch" else nullcontext():
        ours = run(way)
    if feature.run is features.mapped_backward_of_a_checkpoint:  # there PyTorch's BCE is wrong
        monkeypatch.setattr(features, "checkpoint", lambda model, *inputs, **_: model(*inputs))
    with as_reference(feature):
        if feature.run is autocast and name in ROUND_THEIR_TERMS:
            theirs = tuple(each.to(device) for each in run(None, "cpu"))
        else:
            theirs = run(None)
    torch.testing.assert_close(ours, theirs, rtol=feature.tolerance, atol=feature.tolerance)
    if feature.fallback is None:
        assert report.served[name] and not report.fallbacks
    elif feature.fallback and way != "function" and not isinstance(theirs, MissingDerivative):
        assert {reason for _, reason in report.fallbacks} == {feature.fallback}


@pytest.mark.parametrize("patched", ["forward", "backward"])
@pytest.mark.parametrize("kind", CHECKPOINTS)
@pytest.mark.parametrize("name", NAMES)
def test_a_recomputation_takes_the_path_of_its_forward(name, kind, patched, device):
    def run(**contexts):
        return CHECKPOINTS[kind](*model_of(name, device), **contexts)

    with miopy.torch.report() as report:
        mixed = run(**{patched: miopy.torch.patch})
    with (
        miopy.torch.report() as alike,
        miopy.torch.patch() if patched == "forward" else nullcontext(),
    ):
        torch.testing.assert_close(mixed, run(), rtol=0, atol=0)
    assert report.served == alike.served
    assert bool(report.served) == (patched == "forward")
    assert inspect.isroutine(DROP_INS[name].original)
    assert getattr(torch.nn.functional, name) is DROP_INS[name].original


def outcome(run):
    try:
        return run()
    except RuntimeError as error:
        return str(error)


@pytest.mark.parametrize("name", NAMES)
def test_inputs_from_inference_mode(name, device):
    def run(way):
        model, (first, *others) = model_of(name, device, way)
        with torch.inference_mode():
            others = [tensor.clone() for tensor in others]
        return step(model, [first, *others]), step(model, [first, *(t.clone() for t in others)])

    torch.testing.assert_close(*run("module"), rtol=0, atol=0)


@pytest.mark.parametrize("changed", ["inputs", "output"])
@pytest.mark.parametrize("name", NAMES)
def test_tensors_changed_in_place_before_the_backward(name, changed, device):
    def run(way):
        model, inputs = model_of(name, device, way)

        def call(*inputs):
            copies = [tensor.clone() for tensor in inputs]
            output = model.layer(*copies)
            for tensor in [output] if changed == "output" else copies:
                tensor.mul_(2 if tensor.is_floating_point() else 1)
            return output

        return step(model.layer, inputs, call)

    ours, theirs = outcome(lambda: run("module")), outcome(lambda: run(None))
    if isinstance(ours, str):
        assert "modified by an inplace operation" in ours
        assert isinstance(theirs, str) or (changed == "inputs" and name in READ_LOGITS_AGAIN)
    elif not isinstance(theirs, str):
        torch.testing.assert_close(ours, theirs)
