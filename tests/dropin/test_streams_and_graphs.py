import subprocess
import sys

import pytest
import torch
from torch_calls import FAMILIES, OURS, THEIRS, arguments, evaluate, leaves

from miopy.torch import functional as F

pytestmark = pytest.mark.gpu


def assert_theirs(ours, name, args):
    """The gradient of a norm's weight sums 2,048 terms that cancel."""
    room = {"rtol": 2e-5, "atol": 1e-3} if name == "batch_norm" else {}
    torch.testing.assert_close(ours, evaluate(THEIRS[name], *args), **room)


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_are_ordered_on_the_current_stream(name):
    evaluate(OURS[name], *arguments(name, "cuda", (512, 300)))  # compiles, which takes its time
    args = arguments(name, "cuda", (512, 300))
    fresh = torch.randn_like(args[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        args[0].detach().copy_(fresh)  # a launch on another stream would overtake this
        ours = evaluate(OURS[name], *args)
    torch.cuda.synchronize()
    assert_theirs(ours, name, args)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_first_call_inside_a_graph_capture(name):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # PyTorch's own kernels and its autograd thread need a start
        evaluate(THEIRS[name], *arguments(name, "cuda", (512, 300)))
    args = arguments(name, "cuda", (512, 300))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        ours = evaluate(OURS[name], *args)
    for _ in range(3):
        for leaf in leaves(args):
            leaf.detach().normal_()
        graph.replay()
        assert_theirs(ours, name, args)


def test_cross_entropy_allocates_only_its_gradient():
    args = arguments("cross_entropy", "cuda", (8, 21, 256, 256), torch.float16)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.autocast("cuda"):
        loss = F.cross_entropy(*args)
    assert loss.dtype == torch.float32
    assert torch.cuda.max_memory_allocated() - before < 0.01 * args[0].nbytes
    loss.backward()
    assert torch.cuda.max_memory_allocated() - before < 1.1 * args[0].nbytes


def test_results_are_on_the_tensors_device():
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    args = arguments("cross_entropy", last)
    torch.testing.assert_close(
        evaluate(F.cross_entropy, *args), evaluate(THEIRS["cross_entropy"], *args)
    )
    assert torch.cuda.current_device() == 0


FIRST_BACKWARD = """
import torch, miopy.torch
x = torch.randn(8, 8, device="cuda", requires_grad=True)
loss = miopy.torch.functional.mse_loss(x @ x, x.detach())
loss.backward()
"""


def test_cublas_finds_a_context_where_a_backward_begins_with_miopy():
    done = subprocess.run([sys.executable, "-c", FIRST_BACKWARD], capture_output=True, text=True)
    assert done.returncode == 0 and "context" not in done.stderr, done.stderr
