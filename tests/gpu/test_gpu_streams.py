"""Calls are ordered on the right stream, wait for nothing, and do not disturb one another."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import miopy

pytestmark = pytest.mark.gpu

CYCLES = 500_000_000
"""A wait on the device that is far longer than any call takes on the host."""


def mean_of(x):
    """A reduction over many blocks, which takes a workspace and a counter."""
    zeros = torch.zeros_like(x)
    problem = miopy.L1Loss(input=x, target=zeros)
    return lambda **more: miopy.execute(problem, input=x, target=zeros, **more)["output"]


@pytest.mark.parametrize("through", ["the current stream", "a handle"])
def test_a_call_queues_behind_its_streams_work_without_waiting(through):
    side, x = torch.cuda.Stream(), torch.zeros(1 << 20, device="cuda")
    mean, result = mean_of(x), torch.zeros((), device="cuda")
    handle = miopy.Handle(stream=side) if through == "a handle" else None

    def call():
        with torch.cuda.stream(None if handle else side):
            mean(handle=handle, output=result)

    torch.cuda.synchronize()
    call()
    with torch.cuda.stream(side):
        x.fill_(1)  # loading a kernel may itself wait for the device
        torch.cuda._sleep(CYCLES)
        x.fill_(3)
    call()
    assert not side.query()
    (handle or side).synchronize()
    assert side.query()
    assert result.item() == 3


def test_cross_entropy_does_not_wait_to_check_its_targets():
    arrays = {"input": torch.randn(512, 100).cuda(), "target": torch.arange(512).cuda() % 100}
    problem = miopy.CrossEntropyLoss(**arrays)
    result = miopy.execute(problem, **arrays)
    torch.cuda._sleep(CYCLES)
    miopy.execute(problem, **arrays, **result)
    assert not torch.cuda.current_stream().query()
    torch.testing.assert_close(result["output"], torch.nn.functional.cross_entropy(**arrays))


@pytest.mark.parametrize("own_streams", [True, False])
def test_threads_share_solutions(own_streams):
    """Both problems pass partial results through a workspace."""
    inputs = [torch.randn(2, 1 << 20, device="cuda") * (1 + n) for n in range(4)]
    zeros = torch.zeros_like(inputs[0])
    softmax = miopy.solutions(miopy.LogSoftmax(input=zeros, dim=1))[0]
    loss = miopy.solutions(miopy.MSELoss(input=zeros, target=zeros))[0]

    def once(x):
        logs = softmax.execute(input=x)["output"]
        return logs[:, ::4099].clone(), loss.execute(input=x, target=zeros)["output"]

    def often(x):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            torch.cuda._sleep(CYCLES // 10)  # so that the streams' work piles up and then overlaps
            return [once(x) for _ in range(50)]

    alone = [once(x) for x in inputs]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(len(inputs)) as pool:
        together = list(pool.map(often, inputs))
    torch.cuda.synchronize()
    for x, expected, runs in zip(inputs, alone, together, strict=True):
        torch.testing.assert_close(expected[1], x.square().mean(), rtol=2e-5, atol=0)
        for run in runs:
            assert all(map(torch.equal, run, expected))


def test_find_and_another_threads_copies_leave_each_other_alone():
    x, found = torch.randn(64, 1000), threading.Event()

    def copy():
        while not found.is_set():
            assert torch.equal(x.cuda().cpu(), x)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    with ThreadPoolExecutor(1) as pool:
        copying = pool.submit(copy)
        try:
            timed = miopy.find(miopy.Softmax(input=x, dim=1))
        finally:
            found.set()
        copying.result()
    assert len(timed) == len(miopy.solutions(miopy.Softmax(input=x, dim=1)))
    assert all(solution.time_us > 0 for solution in timed)


@pytest.mark.parametrize("operator", [miopy.NLLLoss, miopy.CrossEntropyLoss])
def test_the_context_survives_an_index_out_of_range(operator):
    arrays = {"input": torch.randn(64, 10).cuda(), "target": torch.arange(64).cuda() % 10}
    problem = operator(**arrays, reduction="none")
    arrays["target"][7] = 2**40
    losses = miopy.execute(problem, **arrays)["output"]
    with pytest.raises(miopy.TargetOutOfRange, match=f"{2**40} .* 10 classes"):
        miopy.synchronize()
    assert losses.isnan().nonzero().tolist() == [[7]]

    arrays["target"][7] = 0
    losses = miopy.execute(problem, **arrays)["output"]
    miopy.synchronize()
    peer = getattr(torch.nn.functional, operator.op)
    torch.testing.assert_close(losses, peer(**arrays, reduction="none"))


TRAINING = """
import torch, miopy.torch
w = torch.zeros(8, 10, device="cuda", requires_grad=True)
with miopy.torch.patch():
    for step in range({steps}):
        loss = torch.nn.functional.cross_entropy(w, torch.full((8,), 12, device="cuda"))
        print("step", step, {shown})
"""


@pytest.mark.parametrize(("steps", "shown", "status"), [(3, "loss.item()", 1), (1, "", 0)])
def test_an_unchanged_script_hears_of_an_index_out_of_range(steps, shown, status):
    code = TRAINING.format(steps=steps, shown=shown)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("step")) == (status, 1)
    assert done.stderr.count("class index 12 is out of range for 10 classes") == 1
