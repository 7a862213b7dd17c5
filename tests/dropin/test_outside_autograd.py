"""`execute` and `miopy.functional` never change a derivative without a word."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import miopy
import miopy.functional
import miopy.torch.functional

ZEROS = torch.zeros(3)
PROBLEM = miopy.MSELoss(input=ZEROS, target=ZEROS, reduction="sum")


@pytest.fixture(params=["functional", "execute", "Solution.execute"])
def mse(request):
    solution = miopy.solutions(PROBLEM)[0]
    return {
        "functional": lambda x, y: miopy.functional.mse_loss(x, y, reduction="sum"),
        "execute": lambda x, y: miopy.execute(PROBLEM, input=x, target=y)["output"],
        "Solution.execute": lambda x, y: solution.execute(input=x, target=y)["output"],
    }[request.param]


def test_a_tensor_that_requires_grad_is_refused_in_grad_mode(mse, device):
    w, zeros = torch.ones(3, device=device, requires_grad=True), ZEROS.to(device)
    for _ in range(2):
        assert mse(w.detach(), zeros) == 3
        with torch.no_grad():
            assert mse(w, zeros) == 3
        with pytest.raises(miopy.OperandError, match=r"^input: .*detach\(\).*miopy\.torch"):
            mse(w, zeros)
        with pytest.raises(miopy.OperandError, match=r"^target: .* requires grad"):
            mse(zeros, 2 * w)


def test_it_is_refused_among_arrays_of_another_library(mse):
    with pytest.raises(miopy.OperandError, match=r"^target: .* requires grad"):
        mse(ZEROS.numpy(), torch.ones(3, requires_grad=True))


def test_a_tensor_with_a_tangent_is_refused(mse):
    with forward_ad.dual_level():
        assert mse(torch.ones(3), ZEROS) == 3
        with pytest.raises(miopy.OperandError, match=r"^input: .* tangent"):
            mse(forward_ad.make_dual(torch.ones(3), torch.ones(3)), ZEROS)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_that_would_miss_the_call_is_refused(mse):
    mse(torch.ones(3), ZEROS)
    with pytest.raises(miopy.OperandError, match=r"torch\.jit\.trace"):
        torch.jit.trace(mse, (torch.ones(3), ZEROS))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_so_is_make_fx_which_records_the_drop_in(mse, device, pre_dispatch):
    ones, zeros = torch.ones(3, device=device), ZEROS.to(device)
    with FlopCounterMode(display=False):  # a mode that records no graph
        assert mse(ones, zeros) == 3
    with pytest.raises(miopy.OperandError, match="make_fx"):
        make_fx(mse, pre_dispatch=pre_dispatch)(ones, zeros)
    graph = make_fx(lambda x, y: miopy.torch.functional.mse_loss(x, y))(ones, zeros)
    assert graph(2 * ones, zeros) == 4


def test_an_output_that_requires_grad_is_refused_and_left_alone():
    output = torch.ones((), requires_grad=True)
    with pytest.raises(miopy.OperandError, match=r"^output: .* requires grad"):
        miopy.execute(PROBLEM, input=ZEROS, target=ZEROS, output=output)
    assert output == 1


def test_a_backward_that_saved_what_we_overwrite_raises(device):
    x = torch.tensor([[4.0, 5, 6]], device=device)
    w, softmax = torch.ones_like(x, requires_grad=True), miopy.Softmax(input=x, dim=1)
    for _ in range(2):
        y = (w * x).sum()
        miopy.execute(softmax, input=x)
        assert torch.equal(*torch.autograd.grad(y, w, retain_graph=True), x)
        miopy.execute(softmax, input=x, output=x[:])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()


def test_a_workspace_counts_as_written_and_inference_tensors_have_no_count():
    workspace = torch.zeros(64)
    with torch.inference_mode():
        output = torch.ones(())
    miopy.execute(PROBLEM, input=ZEROS, target=ZEROS, output=output, workspace=workspace)
    assert (output, workspace._version, ZEROS._version) == (0, 1, 0)


class Knob:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return self.value

    def __imul__(self, factor):
        self.value *= factor
        return self


@pytest.mark.parametrize("make", [torch.tensor, np.array, Knob])
def test_a_parameter_counts_by_its_value_at_each_call(make):
    x, zeros, beta = np.array([1, 2], np.float32), np.zeros(2, np.float32), make(0.75)
    assert miopy.functional.smooth_l1_loss(x, zeros, beta=beta) == 1.125
    beta *= 4
    assert miopy.functional.smooth_l1_loss(x, zeros, beta=beta) == pytest.approx(5 / 12)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_parameter_that_requires_grad_is_refused():
    with pytest.raises(ValueError, match=r"(?s)margin.*gets no gradient"):
        miopy.functional.hinge_embedding_loss(ZEROS, ZEROS, torch.ones((), requires_grad=True))


def test_the_drop_in_follows_a_tensor_parameter_and_lets_it_go(lenient):
    x, beta = torch.tensor([1.0, 2]), torch.tensor(0.75)
    assert miopy.torch.functional.smooth_l1_loss(x, 0 * x, beta=beta) == 1.125
    loss = miopy.torch.functional.smooth_l1_loss(x, 0 * x, beta=beta.mul_(4))
    assert loss.item() == pytest.approx(5 / 12)
    beta = weakref.ref(beta)
    gc.collect()
    assert beta() is None
