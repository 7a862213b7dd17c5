"""A small call of each operator, and its comparison with PyTorch's."""

import re
from itertools import takewhile

import numpy as np
import pytest
import torch
from pydantic import ValidationError

import miopy
from miopy.problems import BUILT_IN
from miopy.torch import functional
from miopy.torch.drop_ins import DROP_INS

NAMES = sorted(DROP_INS)
THEIRS = {name: getattr(torch.nn.functional, name) for name in NAMES}
OURS = {name: getattr(functional, name) for name in NAMES}
LOSSES = [name for name in NAMES if "reduction" in DROP_INS[name].options]
FAMILIES = [
    "softmax",
    "cross_entropy",
    "nll_loss",
    "mse_loss",
    "hinge_embedding_loss",
    "batch_norm",
]
"""One operator for each way of keeping what its backward needs."""


def tiered(names=NAMES, smoke=FAMILIES):
    return [pytest.param(n, marks=() if n in smoke else pytest.mark.full) for n in names]


def problem_of(name, shape=(6, 5), dtype=torch.float32):
    if name == "glu":
        shape = (*shape[:-1], 2 * shape[-1])
    elif name in ("batch_norm", "group_norm", "instance_norm") and len(shape) == 2:
        shape = (*shape, 8 if name == "instance_norm" else 4)
    try:
        return BUILT_IN[name].training_case(miopy.TensorDescriptor(shape=shape, dtype=dtype))
    except ValidationError:  # it takes matrices only
        return BUILT_IN[name].training_case(miopy.TensorDescriptor(shape=shape[:2], dtype=dtype))


def options_of(problem):
    """What PyTorch's function needs to be told, to mean that problem."""
    names = {"num_groups", "training"} & set(type(problem).model_fields)
    return problem.spellings()[0] | {name: getattr(problem, name) for name in names}


def operands_of(problem, device="cpu"):
    """Random operands by name, with a gradient asked of those that have one in training."""
    rng = np.random.default_rng(torch.randint(2**31, ()).item())

    def drawn(name, shape):
        values = problem.sample(name, shape, rng)
        # At a probability of 0, PyTorch's gradient by it may be NaN.
        return values.clip(0.01) if name == "target" and is_probability else values

    is_probability = getattr(problem, "target_values", None) == "probabilities"
    return {
        name: torch.tensor(drawn(name, tensor.shape))
        .to(device, getattr(torch, tensor.dtype))
        .requires_grad_(name in problem.differentiable[:2])
        for name, tensor in problem.arguments.items()
    }


def arguments(name, device="cpu", shape=(6, 5), dtype=torch.float32):
    """The leading arguments of a function, by position."""
    problem = problem_of(name, shape, dtype)
    known = options_of(problem) | operands_of(problem, device)
    known = dict.fromkeys(DROP_INS[name].operands) | known
    args = [*map(known.get, takewhile(known.__contains__, DROP_INS[name].signature.parameters))]
    while args[-1] is None:
        args.pop()
    return tuple(args)


class MissingDerivative(list):
    """The bytes of PyTorch's words for a derivative that it lacks, in a form to compare."""


def or_missing_derivative(run):
    try:
        return run()
    except RuntimeError as error:
        if not re.search("derivative for .* is not implemented|forward AD with", str(error)):
            raise
        return MissingDerivative(str(error).encode())


def leaves(args):
    return [a for a in args if torch.is_tensor(a) and a.requires_grad]


def detached(args):
    return [a.detach() if torch.is_tensor(a) else a for a in args]


def upstream_for(output):
    ramp = torch.linspace(0.5, 1.5, output.numel(), device=output.device)
    return ramp.to(output.dtype).view(output.shape)


def evaluate(function, *args, **kwargs):
    """The result, then its gradients."""
    output = function(*args, **kwargs)
    if not output.requires_grad:
        return (output,)
    return output.detach(), *torch.autograd.grad(output, leaves(args), upstream_for(output))


def assert_like_pytorch(name, *args, function=None, **kwargs):
    ours = evaluate(function or OURS[name], *args, **kwargs)
    torch.testing.assert_close(ours, evaluate(THEIRS[name], *args, **kwargs), equal_nan=True)
