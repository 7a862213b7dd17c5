"""Running a test's own file as two processes that meet over gloo."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import torch

RANKS = 2


def run_ranks(script, folder, **variables):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
    ranks = [
        subprocess.Popen([sys.executable, script, str(rank), str(folder)], env=environment)
        for rank in range(RANKS)
    ]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


@contextmanager
def joined(rank, folder):
    """From a rank's command line: its number, and the file for its results."""
    store = (Path(folder) / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=int(rank), world_size=RANKS)
    yield int(rank), Path(folder) / f"{rank}.pt"
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
