"""Many threads, forked processes, and very many shapes."""

import functools
import gc
import itertools
import math
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from execution.fixtures import run_python

import miopy
from miopy.execution import cache

THREADS = 6


@pytest.fixture
def in_threads():
    """Maps a function over the threads' numbers, with the interpreter switching all the time."""
    former = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(THREADS) as pool:
        yield lambda work: list(pool.map(work, range(THREADS)))
    sys.setswitchinterval(former)


@pytest.mark.parametrize("size", [48, 20_000], ids=["no_scratch", "counter_and_workspace"])
def test_threads_share_a_solution(size, in_threads):
    zeros = np.zeros(size, np.float32)
    problem = miopy.MSELoss(input=zeros, target=zeros, reduction="sum")
    solution = miopy.solutions(problem)[0]
    assert bool(solution.workspace_bytes) == (size > 48)

    def work(thread):
        arrays = {"input": zeros + thread, "target": zeros}
        by_solution = (solution.execute(**arrays) for _ in range(20))
        by_problem = (miopy.execute(problem, **arrays) for _ in range(5))
        return {float(result["output"]) for result in (*by_solution, *by_problem)}

    assert in_threads(work) == [{size * thread**2} for thread in range(THREADS)]


def test_threads_do_not_interleave_a_plans_launches(in_threads, no_solvers, tmp_path):
    (source := tmp_path / "copy.hip").write_text(
        'extern "C" __global__ void copy(const float* from, float* to) { *to = *from; }'
    )

    @miopy.register_solver
    class ByWayOfWorkspace(miopy.Solver):
        name = "relay"

        def plan(self, problem, device, config):
            stops = ["input", miopy.Scratch.WORKSPACE, "output"]
            kernel = miopy.Kernel(source, "copy")
            return miopy.Plan(
                [miopy.Launch(kernel, 1, 1, hop) for hop in itertools.pairwise(stops)], 4
            )

    def work(thread):
        x = np.float32(thread)
        solution = miopy.solutions(miopy.Softmax(input=x))[0]
        return {float(solution.execute(input=x)["output"]) for _ in range(200)}

    assert in_threads(work) == [{thread} for thread in range(THREADS)]


def test_a_bad_target_is_raised_in_its_own_thread_alone(in_threads):
    input = np.arange(8, dtype=np.float32)
    problem = miopy.NLLLoss(input=input, target=np.int64(0), reduction="none")

    def outcome(index):
        try:
            return float(miopy.execute(problem, input=input, target=np.int64(index))["output"])
        except miopy.TargetOutOfRange as error:
            return error.index

    outcomes = in_threads(lambda thread: {outcome(3 * thread) for _ in range(30)})
    assert outcomes == [{0}, {-3}, {-6}, {9}, {12}, {15}]


def test_fork_after_import_and_after_use():
    code = """
        import multiprocessing
        from execution.toys import assert_solves
        fork = multiprocessing.get_context("fork")
        for _ in range(2):
            children = [fork.Process(target=assert_solves) for _ in range(2)]
            for child in children:
                child.start()
            assert_solves()
            for child in children:
                child.join(60)
                print(child.exitcode)
                child.kill()
    """
    assert run_python(code).stdout.split() == ["0"] * 4


def small_shapes(rank, most):
    """Every shape of a rank that has at most so many elements, and no size under 2."""
    if not rank:
        yield ()
        return
    for size in range(2, most + 1):
        yield from ((size, *rest) for rest in small_shapes(rank - 1, most // size))


def resident_bytes():
    return 4096 * int(Path("/proc/self/statm").read_text().split()[1])


@pytest.mark.parametrize(
    ("count", "remembered"), [(300, 20), pytest.param(20_000, None, marks=pytest.mark.full)]
)
def test_distinct_shapes_take_bounded_memory(count, remembered, cpu, monkeypatch):
    if remembered:
        monkeypatch.setattr(
            cache, "calls", functools.lru_cache(remembered)(cache.calls.__wrapped__)
        )
    every = list(small_shapes(3, 200) if remembered else small_shapes(4, 2000))
    shapes = iter(random.Random(0).sample(every, count))
    ones, zeros = np.ones(2000, np.float32), np.zeros(2000, np.float32)

    def run(how_many):
        for shape in itertools.islice(shapes, how_many):
            size = math.prod(shape)
            arrays = {"input": ones[:size].reshape(shape), "target": zeros[:size].reshape(shape)}
            problem = miopy.MSELoss(**arrays, reduction="sum")
            assert miopy.execute(problem, **arrays) == {"output": size}
            how_many -= 1
        assert how_many == 0
        gc.collect()
        device = sum(memory.nbytes for memory in cpu._context.driver._memory.values())
        return sys.getallocatedblocks(), resident_bytes(), device, len(cpu._context._functions)

    early, late = run(count // 3), run(count - count // 3)
    blocks, resident, device, kernels = np.subtract(late, early)
    assert blocks < 5000  # the interpreter's own caches wander by some hundreds
    assert resident < 16 << 20
    assert (device, kernels) == (0, 0)
