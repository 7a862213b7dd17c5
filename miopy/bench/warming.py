"""Filling torch.compile's cache on disk from several processes, before anything is timed."""

import multiprocessing
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch

from miopy import settings
from miopy.bench import peers, tensors
from miopy.bench.cases import Benchmark


def _compile(case: Benchmark, device: torch.device) -> None:
    warnings.simplefilter("ignore")  # the run itself shows each one once
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        peers.compiled(case, tensors.random_inputs(case, device, 1)).work(0)
    finally:
        torch.cuda.empty_cache()


def _give_up(error: BaseException) -> None:
    settings.warn_once("warming", f"a peer was not compiled ahead, so the run is slower: {error!r}")


def warm(cases: Sequence[Benchmark], device: torch.device, jobs: int) -> Iterator[None]:
    """Yields as each case is done. What a worker fails to compile is left to the run itself."""
    pool = ProcessPoolExecutor(min(jobs, len(cases)), multiprocessing.get_context("spawn"))
    try:
        for done in as_completed([pool.submit(_compile, case, device) for case in cases]):
            if (error := done.exception()) and not isinstance(error, peers.Unlike):
                _give_up(error)
            yield
    except (OSError, RuntimeError) as error:
        _give_up(error)
    finally:
        pool.shutdown(cancel_futures=True)
