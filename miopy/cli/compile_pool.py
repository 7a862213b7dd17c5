"""Compiling many kernels at once."""

import multiprocessing
import shlex
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import NamedTuple

from miopy.errors import CompileError
from miopy.plan import Device
from miopy.runtime import backends, kernel_cache
from miopy.runtime.one_file import one_file
from miopy.runtime.source import Source


class Variant(NamedTuple):
    """One file of a kernel cache."""

    source: Source
    device: Device
    aligned: bool


class Built(NamedTuple):
    result: bytes | CompileError
    texts: dict[str, str]
    """What `--dump` writes, by each file's suffix."""


def _build(variant: Variant, dumps: bool) -> Built:
    attempt, result = kernel_cache.build(variant.source, variant.device)
    if not dumps:
        return Built(result, {})
    texts = {".hip": one_file(attempt.source), ".options": f"{shlex.join(attempt.options)}\n"}
    if isinstance(result, CompileError):
        return Built(result, texts | {".log": f"{result}\n"})
    return Built(
        result, texts | backends.compiler(variant.device.backend).listings(attempt, result)
    )


def built(variants: Sequence[Variant], jobs: int, dumps: bool) -> Generator[Built, None, None]:
    build = partial(_build, dumps=dumps)
    if min(jobs, len(variants)) < 2:
        yield from map(build, variants)
        return
    # Not threads, since hiprtc may take a lock for a whole compile; and not forks, since this
    # process has loaded the compilers.
    pool = ProcessPoolExecutor(min(jobs, len(variants)), multiprocessing.get_context("spawn"))
    try:
        # The workers inherit this mask, so Ctrl-C is this process's alone, from their very start.
        former = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            results = pool.map(build, variants)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, former)
        yield from results
    except BrokenProcessPool:
        raise CompileError("a compiler crashed or was killed; try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)
