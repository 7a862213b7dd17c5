"""Whole training runs: with DDP, and the example. As a script, this is one rank of the former."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from ranks import RANKS, joined, run_ranks

import miopy.torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "segmentation.py"


def train(functional, wrap=lambda model: model, share=slice(None)):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 5, 1)
    images, labels = torch.randn(4, 3, 6, 6)[share], torch.randint(5, (4, 6, 6))[share]
    wrapped = wrap(model)
    for _ in range(5):
        functional.cross_entropy(wrapped(images), labels).backward()
        for parameter in model.parameters():
            parameter.detach().sub_(0.5 * parameter.grad)
        model.zero_grad()
    return model.state_dict()


@pytest.mark.full
def test_two_ranks_on_one_cold_cache_match_one_process(tmp_path):
    cache = tmp_path / "cache"
    run_ranks(__file__, tmp_path, MIOPY_CACHE_DIR=str(cache))
    assert any(path.is_file() for path in cache.rglob("*"))
    for functional in miopy.torch.functional, torch.nn.functional:
        expected = train(functional)
        for rank in range(RANKS):
            torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


def test_the_example(capsys):
    main = runpy.run_path(EXAMPLE)["main"]
    assert main(["--steps", "12", "--batch", "2", "--size", "16"]) == 0
    lines = capsys.readouterr().out.splitlines()
    losses = [float(line.split()[-1]) for line in lines if line.startswith("loss at")]
    assert losses[-1] < losses[0] - 0.1
    assert [line.split(" (")[0] for line in lines[-3:-1]] == ["step time", "peak memory"]


if __name__ == "__main__":
    with joined(*sys.argv[1:]) as (rank, file):
        wrap = torch.nn.parallel.DistributedDataParallel
        torch.save(train(miopy.torch.functional, wrap, slice(rank, None, RANKS)), file)
