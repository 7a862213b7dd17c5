"""Seeing what ran: the report, the log and the profiler."""

import os
import subprocess
import sys

import pytest
import torch
from torch_calls import NAMES, OURS, arguments, detached, evaluate, problem_of

import miopy.torch
from miopy.execution.choice import ranked
from miopy.torch import functional as F


def test_the_report_counts_every_call(device, lenient):
    x, y = arguments("mse_loss", device)
    evaluate(F.mse_loss, x, y), F.mse_loss(x.double(), y.double())
    with miopy.torch.report() as outer:
        for _ in range(2):
            with miopy.torch.report() as inner:
                evaluate(F.mse_loss, x, y), F.mse_loss(x.double(), y.double())
                F.softmax(x.detach(), 1)
        torch.autograd.grad(F.l1_loss(x, y), x, create_graph=True)
    F.mse_loss(x, y)
    assert inner.served == {"mse_loss": 1, "mse_loss_backward": 1, "softmax": 1}
    assert str(outer).splitlines() == [
        "operator             calls  ran on",
        "l1_loss                  1  miopy",
        "l1_loss_backward         1  PyTorch, for second derivatives",
        "mse_loss                 2  PyTorch, for input of torch.float64",
        "mse_loss                 2  miopy",
        "mse_loss_backward        2  miopy",
        "softmax                  2  miopy",
    ]


@pytest.mark.full
def test_the_first_call_of_a_process_logs_its_fallback():
    script = "import torch, miopy.torch.functional as F; F.softmax(torch.ones(2).double(), 0)"
    variables = os.environ | {"MIOPY_LOG_LEVEL": "info", "MIOPY_STRICT": "0"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert b"softmax: falling back to PyTorch for input of torch.float64" in done.stderr


@pytest.mark.parametrize("name", NAMES)
def test_kernels_carry_their_operators_name(name, cpu):
    forward = problem_of(name, (300, 4100))
    for problem, prefix in (forward, name), (forward.backward(), f"{name}_backward"):
        for choice in ranked(problem, cpu.properties):
            assert {each.kernel.name[: len(prefix) + 7] for each in choice.plan.launches} == {
                f"miopy_{prefix}_"
            }


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_profiler_names_each_operator(device):
    calls = {name: arguments(name, device) for name in NAMES}
    with torch.profiler.profile() as profile:
        for name, args in calls.items():
            evaluate(OURS[name], *args), OURS[name](*detached(args))
    events = profile.events()
    for name in NAMES:
        for label, count in (name, 2), (f"{name}_backward", 1):
            ranges = [event for event in events if event.name == f"miopy::{label}"]
            assert len(ranges) == count
            if device == "cuda":
                assert [e for e in events if e.name.startswith(f"miopy_{label}_")]
