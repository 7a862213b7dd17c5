"""`miopy.torch.function` on operators that are written as the manual shows."""

import enum
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic
import pytest
import torch
from features import counting_flops
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import miopy
import miopy.torch
from miopy import Answer, TensorDescriptor
from miopy.solvers import SOLVERS
from miopy.torch import schema

ROOT = Path(__file__).parents[2]
SOURCE = Path(__file__).with_name("moments.hip")


class Sign(enum.Enum):
    PLUS = "plus"
    MINUS = "minus"


class Moments(miopy.Operator):
    """With all that a declaration may have. The rows of a contiguous float32 matrix are summed."""

    op = "test_moments"
    differentiable = ("input", "bias")

    input: TensorDescriptor
    bias: TensorDescriptor | None = None
    total: TensorDescriptor | None = None
    factors: tuple[float, float] = (1.0, 1.0)
    sign: Sign = Sign.PLUS
    wants: Literal["both", "sums"] = "both"
    squares: miopy.Output = None
    positives: miopy.Output = None

    def check(self):
        if len(self.input.shape) != 2:
            raise ValueError(f"input: expected rank 2, got {self.input.shape}")

    def default_outputs(self):
        sums = TensorDescriptor(shape=self.input.shape[:1])
        more = {"squares": sums} if self.wants == "both" else {}
        return {"output": sums, **more, "positives": sums.model_copy(update={"dtype": "int32"})}

    def default_saved(self):
        return TensorDescriptor(shape=self.input.shape)

    def updated_operands(self):
        return ("total",)

    def backward_inputs(self):
        return {"saved": self.default_saved()}

    def reference(self, arrays):
        return {"output": Answer(np.sum(arrays["input"], axis=1))}


class MomentsOfRows(miopy.Solver):
    name = "test.moments"
    operators = (Moments,)

    def declines(self, problem, device):
        is_dense = all(tensor.is_contiguous for tensor in problem.operands.values())
        return None if is_dense else "an operand is not contiguous"

    def plan(self, problem, device, config):
        forward, name = problem.operator, "moments"
        buffers = ["input", "bias", "total", "output", "squares", "positives", "saved"]
        if problem is not forward:
            name = "moments_backward"
            buffers = ["saved", "grad_output", "grad_squares", "grad_input", "grad_bias"]
        first, second = forward.factors
        scalars = [*forward.input.shape, first if forward.sign is Sign.PLUS else -first, second]
        given = [each if each in problem.operands else None for each in buffers]
        return miopy.Plan([miopy.Launch(miopy.Kernel(SOURCE, name), 1, 64, given, scalars)])


def expected_moments(input, bias=None, total=None, *, factors=(1, 1), sign=Sign.PLUS, wants="both"):
    sums = input.sum(1) * factors[0] * (1 if sign is Sign.PLUS else -1)
    sums = sums if bias is None else sums + bias
    if total is not None:
        total += sums.detach()
    squares = input.square().sum(1) * factors[1] if wants == "both" else None
    return sums, squares, (input > 0).sum(1, dtype=torch.int32)


@pytest.fixture(autouse=True)
def solver(monkeypatch):
    monkeypatch.setitem(SOLVERS, MomentsOfRows.name, MomentsOfRows())


def under_a_mode(function):
    def call(*args, **kwargs):
        with counting_flops():
            return function(*args, **kwargs)

    return call


def compiled(backend):
    def wrap(function):
        torch.compiler.reset()
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=True)

    return wrap


WAYS = [
    pytest.param(lambda function: function, id="eager"),
    pytest.param(under_a_mode, id="mode"),
    pytest.param(compiled("aot_eager"), id="compiled", marks=pytest.mark.full),
    pytest.param(compiled("inductor"), id="inductor", marks=pytest.mark.long),
]
USES = {
    "all": ({"factors": (0.5, 2.0), "sign": Sign.MINUS}, [0, 1]),
    "one_unused": ({"factors": [3, 1]}, [1]),
    "one_left_out": ({"wants": "sums"}, [0]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("wrap", WAYS)
def test_outputs_updates_and_gradients(wrap, use, device):
    def results(function, rows):
        torch.manual_seed(rows)
        x = torch.randn(rows, rows + 2, device=device, requires_grad=True)
        bias = torch.randn(rows, device=device, requires_grad=True) if use == "all" else None
        total = torch.ones(rows, device=device)
        outputs = function(x, bias, total, **options)
        sum(outputs[index].sum() for index in used).backward()
        with torch.no_grad():
            again = function(x, bias, total, **options)
        return outputs, again, total, x.grad, None if bias is None else bias.grad

    options, used = USES[use]
    ours = wrap(miopy.torch.function(Moments))
    for rows in 3, 3, 7:
        torch.testing.assert_close(results(ours, rows), results(expected_moments, rows))


def test_the_signature():
    assert list(inspect.signature(miopy.torch.function(Moments)).parameters) == [
        *("input", "bias", "total", "output_dtype", "factors", "sign", "wants")
    ]
    assert str(inspect.signature(miopy.torch.function(miopy.HuberLoss))) == (
        "(input, target, *, output_dtype=None, reduction='mean', delta=1.0)"
    )
    assert miopy.torch.function(Moments) is miopy.torch.function(Moments)


@pytest.mark.parametrize("given", [miopy.PointwiseLoss, "softmax", torch.nn.Softmax])
def test_what_is_no_operator_is_refused(given):
    with pytest.raises(miopy.MiopyError, match="expected an operator's class"):
        miopy.torch.function(given)


def test_an_updated_operand_counts_as_modified_in_place():
    x, total = torch.randn(3, 4, requires_grad=True), torch.ones(3)
    product = x.sum(1) * total
    miopy.torch.function(Moments)(x, total=total)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


REFUSED = {
    "before alpha": lambda f: f(miopy.Softmax)(leaf(3, 4), dim=1, alpha=2.0),
    "nothing to blend": lambda f: f(miopy.LogSoftmax)(leaf(3, 4).detach(), dim=1, beta=0.5),
    "the gradient of target": lambda f: f(miopy.SoftMarginLoss)(leaf(3), leaf(3)),
    "the gradient of total": lambda f: f(Moments)(leaf(3, 4), total=leaf(3) * 1),
    "a tensor as the parameter delta": lambda f: f(miopy.HuberLoss)(leaf(3), leaf(3), delta=leaf()),
    "operands of type list": lambda f: f(miopy.MSELoss)(leaf(2), [0.0, 1.0]),
    "float64": lambda f: f(miopy.MSELoss)(leaf(2).double(), leaf(2)),
}


@pytest.mark.parametrize("message", REFUSED)
@pytest.mark.parametrize("wrap", WAYS[:3])
def test_what_has_no_true_gradient_is_refused(wrap, message):
    miopy.torch.function(miopy.Softmax)(leaf(3, 4), dim=1, alpha=1.0)  # which must not be replayed
    with pytest.raises(Exception, match=message):
        REFUSED[message](lambda operator: wrap(miopy.torch.function(operator)))


def test_alpha_serves_where_no_gradient_is_asked():
    x = torch.randn(3, 4)
    result = miopy.torch.function(miopy.Softmax)(x, dim=1, alpha=2.0)
    torch.testing.assert_close(result, 2 * x.softmax(1))


def test_a_result_of_integers_needs_no_gradient(monkeypatch):
    class Positives(miopy.Operator):
        op = "test_positives"
        input: TensorDescriptor

        def default_output(self):
            return TensorDescriptor(shape=self.input.shape[:1], dtype="int32")

        reference = Moments.reference

    class Counting(miopy.Solver):
        name, operators = "test.positives", (Positives,)

        def plan(self, problem, device, config):
            buffers = ["input", None, None, miopy.Scratch.WORKSPACE, None, "output"]
            kernel, scalars = miopy.Kernel(SOURCE, "moments"), [*problem.input.shape, 1.0, 1.0]
            return miopy.Plan([miopy.Launch(kernel, 1, 64, [*buffers, None], scalars)], 64)

    monkeypatch.setitem(SOLVERS, Counting.name, Counting())
    x = leaf(3, 4)
    assert torch.equal(miopy.torch.function(Positives)(x), (x > 0).sum(1))


def test_a_backward_is_refused_if_its_graph_was_traced_from_another_declaration(monkeypatch):
    sums, _, _ = miopy.torch.function(Moments)(leaf(3, 4))
    monkeypatch.setattr(Moments, "backward_inputs", miopy.Operator.backward_inputs)
    with pytest.raises(miopy.MiopyError, match="did not keep input"):
        sums.sum().backward()


def test_a_bad_problem_gets_its_own_error():
    with pytest.raises(pydantic.ValidationError, match="expected rank 2"):
        miopy.torch.function(Moments)(leaf(3))


def test_cpu_tensors_need_no_variable(monkeypatch):
    monkeypatch.delenv("MIOPY_BACKEND")
    x, y = torch.randn(2, 5)
    with miopy.torch.report() as report:
        loss = miopy.torch.function(miopy.MSELoss)(x, y)
    assert report.served == {"mse_loss": 1}
    torch.testing.assert_close(loss, (x - y).square().mean())


def test_autocast_widens_a_loss_and_nothing_else(device):
    x = torch.randn(3, 4, device=device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        loss = miopy.torch.function(miopy.MSELoss)(x, x.cos())
        normed = miopy.torch.function(miopy.RMSNorm)(x)
    assert (loss.dtype, normed.dtype) == (torch.float32, torch.bfloat16)


def test_a_checkpoint_whose_forward_alone_is_under_a_mode(device):
    x = torch.randn(3, 4, device=device, requires_grad=True)
    with counting_flops():
        _, squares, _ = checkpoint(miopy.torch.function(Moments), x, use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(squares.sum(), x)[0], 2 * x)


@pytest.mark.full
def test_the_function_may_be_made_inside_a_compiled_one():
    class Fresh(miopy.MSELoss):
        formula = miopy.MSELoss.formula

    def loss(x, y):
        return miopy.torch.function(Fresh)(x, y) + miopy.torch.function(miopy.L1Loss)(x, y)

    x, y = torch.randn(2, 5)
    expected = (x - y).square().mean() + (x - y).abs().mean()
    torch.testing.assert_close(compiled("aot_eager")(loss)(x, y), expected)


TRAIN = """
import torch, miopy.torch
from miopy_example.normalize import Normalize
from torch._dynamo.utils import counters

x = torch.tensor([[3.0, 4.0]], requires_grad=True)
torch.compile(miopy.torch.function(Normalize), fullgraph=True)(x)[0, 0].backward()
torch.testing.assert_close(x.grad, torch.tensor([[0.128, -0.096]]))
print(counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.long
def test_the_compilers_disk_cache_serves_the_same_sources_only(tmp_path):
    def hits():
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", TRAIN]  # which imports the copies, in its own folder
        return int(subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables))

    for package in ROOT / "miopy", ROOT / "examples" / "plugin" / "miopy_example":
        shutil.copytree(package, tmp_path / package.name)
    assert [hits(), hits()] == [0, 1]
    for upgraded in "miopy/torch/autograd.py", "miopy_example/normalize.py":
        with (tmp_path / upgraded).open("a") as file:
            file.write("# a later release\n")
        assert hits() == 0


def test_a_graphs_text_changes_with_any_source_of_the_declaration(tmp_path, monkeypatch):
    def digest(text):
        (tmp_path / "sizes.py").write_text(text)
        schema._package_digest.cache_clear()
        return schema.sources_digest(operator)

    operator = type("Plugged", (miopy.Operator,), {"__module__": "plugged.declaration"})
    monkeypatch.setitem(sys.modules, "plugged", type("Package", (), {"__path__": [tmp_path]}))
    assert digest("ROWS = 1") == digest("ROWS = 1") != digest("ROWS = 2")
    graph = make_fx(lambda x: miopy.torch.function(miopy.Softmax)(x, dim=0))(leaf(3))
    assert schema.sources_digest(miopy.Softmax) in graph.code
