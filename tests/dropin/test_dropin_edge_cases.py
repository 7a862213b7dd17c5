"""Every edge case, through the drop-in."""

import numpy as np
import pytest
import torch
from edge_cases import BAD_INDICES, EDGE_CASES, LAYER_EDGE_CASES
from torch_calls import OURS

import miopy

pytestmark = pytest.mark.filterwarnings("ignore:Using a target size")


def each(keep):
    cases = list(filter(keep, EDGE_CASES + LAYER_EDGE_CASES))
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def tensor(array, device):
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype == np.int64:
        return torch.tensor(array, device=device)
    return torch.tensor(array.astype(np.float32), device=device).to(
        getattr(torch, array.dtype.name)
    )


def call(case, device):
    args = [tensor(array, device) for array in case.args]
    for arg, gradient in zip(args, case.grads, strict=False):
        arg.requires_grad_(gradient is not None)
    output = OURS[case.op](*args, **{k: tensor(v, device) for k, v in case.kwargs.items()})
    miopy.synchronize()
    return args, output


def check(case, device):
    args, output = call(case, device)
    assert output.dtype == getattr(torch, case.dtype)
    case.check_output(output.detach().float().cpu().numpy())
    output.backward(tensor(case.grad_output, device))
    for index, (arg, gradient) in enumerate(zip(args, case.grads, strict=True)):
        if gradient is not None:
            case.check_grad(index, arg.grad.float().cpu().numpy())


@each(lambda case: not case.error)
def test_is_answered_by_miopy(case, device):
    check(case, device)


@each(lambda case: case.error)
def test_is_refused_with_pytorchs_type_of_error(case, device):
    with pytest.raises((IndexError, RuntimeError, ValueError)) as theirs:
        getattr(torch.nn.functional, case.op)(
            *(tensor(array, "cpu") for array in case.args),
            **{k: tensor(v, "cpu") for k, v in case.kwargs.items()},
        )
    with pytest.raises(theirs.type if device == "cpu" else Exception) as ours:
        call(case, device)
    assert "MIOPY_STRICT" not in str(ours.value)
    assert isinstance(ours.value, miopy.TargetOutOfRange) == (case.name in BAD_INDICES)
