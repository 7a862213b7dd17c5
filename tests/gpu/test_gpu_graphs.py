"""Calls inside a captured graph. As a script, this makes a process's first call inside one."""

import gc
import subprocess
import sys

import pytest
import torch

import miopy
from miopy.execution.cache import forget_choices

pytestmark = pytest.mark.gpu


class Step:
    """A captured forward and backward, which between them use a counter and a workspace."""

    def __init__(self):
        self.x = torch.zeros(4, 200_000, device="cuda")
        self.target = torch.tensor([0, 77, 199_999, 5], device="cuda")
        self.upstream, self.zeros = torch.ones((), device="cuda"), torch.zeros_like(self.x)
        arrays, pair = {"input": self.x, "target": self.target}, {"target": self.zeros}
        forward = miopy.CrossEntropyLoss(**arrays, save=True)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            results = miopy.execute(forward, **arrays)
            self.loss, saved = results["output"], results["saved"]
            self.gradient = miopy.execute(
                forward.backward(), **arrays, saved=saved, grad_output=self.upstream
            )["grad_input"]
            square = miopy.MSELoss(input=self.x, **pair)
            self.square = miopy.execute(square, input=self.x, **pair)["output"]

    def verify(self):
        x = self.x.double().requires_grad_()
        loss = torch.nn.functional.cross_entropy(x, self.target)
        expected = (loss, *torch.autograd.grad(loss, x), x.square().mean())
        for found, exact in zip((self.loss, self.gradient, self.square), expected, strict=True):
            torch.testing.assert_close(found.double(), exact.detach(), rtol=2e-5, atol=1e-12)

    def replay_and_verify(self):
        self.x.normal_()
        self.graph.replay()
        self.verify()


def test_a_first_call_inside_a_capture(tmp_path, monkeypatch):
    monkeypatch.setenv("MIOPY_CACHE_DIR", str(tmp_path / "cold"))
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "replayed\n"), done.stderr


def test_replays_outlive_the_caches():
    step = Step()
    step.replay_and_verify()
    x = torch.ones(1 << 24, device="cuda")
    for size in [*range(1, 1500), x.numel()]:
        part = x[:size]
        miopy.execute(miopy.MSELoss(input=part, target=part), input=part, target=part)
    step.replay_and_verify()
    forget_choices()
    gc.collect()
    torch.cuda.empty_cache()
    step.replay_and_verify()


def test_two_graphs_replay_side_by_side():
    steps, streams = [Step(), Step()], [torch.cuda.Stream(), torch.cuda.Stream()]
    for scale, step in enumerate(steps, 1):
        step.x.normal_(std=scale)
    torch.cuda.synchronize()
    for turn in range(50):
        for step, stream in zip(steps, streams, strict=True):
            with torch.cuda.stream(stream):
                if not turn:
                    torch.cuda._sleep(20_000_000)
                step.graph.replay()
    torch.cuda.synchronize()
    for step in steps:
        step.verify()


def test_destroyed_graphs_keep_no_memory():
    problem = miopy.RMSNorm.training_case(miopy.TensorDescriptor(shape=(512, 4096))).backward()
    arrays = {n: torch.randn(t.shape, device="cuda") for n, t in problem.operands.items()}
    assert miopy.solutions(problem)[0].workspace_bytes > 1 << 20
    expected = miopy.execute(problem, **arrays)["grad_weight"].clone()
    pool, held = miopy.Handle()._context.scratch, set()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(500):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            miopy.execute(problem, **arrays)
            held.add(pool.lease(stream.cuda_stream).workspace)
            graph.capture_end()
            arrays["grad_weight"].zero_()
            graph.replay()
            del graph  # while it may still be running
            assert torch.equal(arrays["grad_weight"], expected)
    assert len(held) <= 25


if __name__ == "__main__":
    first = Step()
    first.replay_and_verify()
    first.replay_and_verify()
    print("replayed")
