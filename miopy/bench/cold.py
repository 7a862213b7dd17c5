"""A first call in a new process, with an empty kernel cache."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from miopy.bench import cases, chains
from miopy.bench.results import Timing
from miopy.errors import BackendError
from miopy.execution.immediate import execute
from miopy.runtime import backends, kernel_cache
from miopy.runtime.handle import Handle
from miopy.runtime.source import assemble
from miopy.tuning import samples

AMD_ARCH = "gfx942"


def _first_call(op: str, backend: str, device: int) -> Timing:
    handle = Handle(backend, device)
    problem = cases.small(op).problem.operator
    data = samples.sample(problem)
    start = time.perf_counter()
    results = execute(problem, handle=handle, solver=None, **data)
    seconds = time.perf_counter() - start
    samples.verify(results, samples.expected(problem, data))
    return Timing(time_us=1e6 * seconds)


def _hiprtc_compile(op: str, backend: str, device: int) -> Timing:
    problem = cases.small(op).problem.operator
    start = time.perf_counter()
    try:
        target = backends.target(AMD_ARCH)
    except BackendError as error:
        return Timing(skipped=str(error))
    for launch in chains.heuristic(problem, target).plan.launches:
        kernel_cache.compile_now(assemble(launch.kernel, target, aligned=True), target)
    return Timing(time_us=1e6 * (time.perf_counter() - start))


def _forget_caches(folder: str) -> None:
    """The compilers have caches of their own."""
    os.environ.pop("MIOPY_SYSTEM_CACHE", None)
    os.environ.update(MIOPY_CACHE_DIR=folder, CUDA_CACHE_DISABLE="1", AMD_COMGR_CACHE="0")
    os.environ.update(
        TRITON_CACHE_DIR=f"{folder}/triton", TORCHINDUCTOR_CACHE_DIR=f"{folder}/torch"
    )


def in_new_process(measure: Callable[..., Timing], *arguments: object) -> Timing:
    spawn = multiprocessing.get_context("spawn")
    try:
        with (
            tempfile.TemporaryDirectory(prefix="miopy-") as folder,
            ProcessPoolExecutor(1, spawn, _forget_caches, (folder,)) as pool,
        ):
            return pool.submit(measure, *arguments).result()
    except Exception as error:
        return Timing.failed(error)


def cold_times(op: str, handle: Handle) -> dict[str, Timing]:
    """Both include loading the compiler. Neither includes making the device's context."""
    where = handle.backend, handle.device
    return {
        f"miopy first call on {handle.backend}": in_new_process(_first_call, op, *where),
        f"miopy hiprtc compile for {AMD_ARCH}": in_new_process(_hiprtc_compile, op, *where),
    }
