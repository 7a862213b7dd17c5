"""A whole run: precompile, measure case by case, and save after each."""

import contextlib
import json
import platform
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import Progress

from miopy.bench import chains
from miopy.bench.cases import Benchmark
from miopy.bench.cold import cold_times
from miopy.bench.models import MODELS
from miopy.bench.result_file import ResultFile
from miopy.bench.results import OURS, ByWay, Measured, Run, Timing
from miopy.bench.traffic import fewest_bytes
from miopy.runtime import backends
from miopy.runtime.handle import Handle

if TYPE_CHECKING:
    from miopy.bench.clock import Clock

EMULATOR_ELEMENTS = 2**21
_NO_TORCH = "there is no PyTorch for this device"
_PACKAGES = (
    "torch",
    "triton",
    "liger-kernel",
    "transformers",
    "cuda-bindings",
    "hip-python",
    "numpy",
)
_DRIVERS = (Path("/proc/driver/nvidia/version"), Path("/sys/module/amdgpu/version"))


def _versions(handle: Handle) -> dict[str, str]:
    versions = {
        "miopy": sys.modules["miopy"].__version__,
        "python": platform.python_version(),
        "kernel compiler": backends.compiler(handle.backend).version,
    }
    for path in _DRIVERS if handle.backend != "cpu" else ():
        with contextlib.suppress(OSError):
            if number := re.search(r"\d+(\.\d+)+", path.read_text()):
                versions["driver"] = number[0]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


@contextlib.contextmanager
def _clock_for(handle: Handle) -> Iterator["Clock | None"]:
    """None unless there is a PyTorch that can use the handle's device."""
    if util.find_spec("torch") is None:
        yield None
        return
    import torch

    from miopy.bench.clock import Clock, GraphClock

    if handle.backend == "cpu":
        yield Clock()
    elif torch.cuda.is_available() and bool(torch.version.hip) == (handle.backend == "hip"):
        device = torch.device("cuda", handle.device)
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):  # type: ignore[no-untyped-call]
            yield GraphClock(device)
    else:
        yield None


def _recorded(measure: Callable[..., Timing], *arguments: object) -> Timing:
    try:
        return measure(*arguments)
    except Exception as error:
        return Timing.failed(error)


@dataclass
class Runner:
    handle: Handle
    peers: Sequence[str]
    progress: Progress
    tuned: bool = False
    jobs: int = 1
    file: ResultFile | None = None

    def run(
        self,
        cases: Sequence[Benchmark],
        host: Sequence[str],
        cold: Sequence[str],
        new_shapes: Sequence[str] = (),
        models: Sequence[str] = (),
    ) -> Run:
        """The last four name the operators, or the models, for those suites."""
        device = self.handle.properties
        run = Run(
            version=1,
            device=device.name or device.arch,
            backend=self.handle.backend,
            versions=_versions(self.handle),
            tuned=self.tuned,
        )
        self._save(run)
        if cases:
            with _clock_for(self.handle) as clock:
                self._measure_all(cases, clock, run)
        if host:
            self._time_host(host, run.host, run)
        if new_shapes:
            self._time_host(new_shapes, run.new_shapes, run)
        if cold:
            for op in self.progress.track(cold, description="cold calls"):
                run.cold[op] = cold_times(op, self.handle)
                self._save(run)
        if models:
            for name in self.progress.track(models, description="training steps"):
                run.models[name] = self._time_model(name)
                self._save(run)
        return run

    def _time_model(self, name: str) -> dict[str, Timing]:
        if self.handle.backend == "cpu":
            return {OURS: Timing(skipped="the emulator is given no whole model")}
        with _clock_for(self.handle) as clock:
            if clock is None:
                return {OURS: Timing(skipped=_NO_TORCH)}
            clock.release_memory()
        from miopy.bench.training import step_times

        return step_times(MODELS[name], list(self.peers), self.handle)

    def _save(self, run: Run) -> None:
        if self.file:
            self.file.save(run)

    def _time_host(self, ops: Sequence[str], times: ByWay, run: Run) -> None:
        """Fill `times`, which is the run's `host` or its `new_shapes`."""
        with _clock_for(self.handle) as clock:  # left at once: models run on the default stream
            if clock is None:
                times.update({op: {OURS: Timing(skipped=_NO_TORCH)} for op in ops})
                return self._save(run)
        from miopy.bench.host import host_times
        from miopy.bench.new_shapes import new_shape_times

        measure = host_times if times is run.host else new_shape_times
        for op in self.progress.track(ops, description="host time"):
            times[op] = measure(op, self.handle, clock.device)
            self._save(run)

    def _too_slow(self, case: Benchmark) -> bool:
        sizes = (tensor.size for tensor in case.problem.operands.values())
        return self.handle.backend == "cpu" and max(sizes) > EMULATOR_ELEMENTS

    def _measure_all(self, cases: Sequence[Benchmark], clock: "Clock | None", run: Run) -> None:
        runnable = [case for case in cases if not self._too_slow(case)]
        for _ in self.progress.track(range(1), description="compiling kernels"):
            chains.precompile(runnable, self.handle, self.tuned, self.jobs)
        if clock and "compile" in self.peers and self.jobs > 1 and len(runnable) > self.jobs // 2:
            from miopy.bench.warming import warm

            steps = warm(runnable, clock.device, self.jobs)
            list(self.progress.track(steps, len(runnable), description="torch.compile"))
        run.ceiling_gb_s = clock.ceiling_gb_s() if clock else None
        lost = None
        for case in self.progress.track(cases, description="measuring"):
            measured = self._described(case, run.ceiling_gb_s)
            if lost:
                measured.times[OURS] = Timing(skipped=f"the device was lost at {lost}")
            elif self._too_slow(case):
                reason = f"the emulator is given at most {EMULATOR_ELEMENTS:,} elements a tensor"
                measured.times[OURS] = Timing(skipped=reason)
            else:
                try:
                    self._measure(case, measured, clock)
                except Exception as error:
                    measured.times[OURS] = Timing.failed(error)
                try:
                    self.handle.synchronize()
                except Exception as error:
                    measured.times[OURS], lost = Timing.failed(error), case.label
            run.cases.append(measured)
            self._save(run)

    def _described(self, case: Benchmark, ceiling_gb_s: float | None) -> Measured:
        moved = case.floor_bytes or sum(map(fewest_bytes, case.timed))
        return Measured(
            suite=case.suite,
            label=case.label,
            op=case.op,
            direction=case.direction,
            dtype=case.dtype,
            note=case.note,
            problem=json.loads(case.problem.key),
            bytes=moved,
            ceiling_us=moved / ceiling_gb_s / 1e3 if ceiling_gb_s else None,
        )

    def _measure(self, case: Benchmark, measured: Measured, clock: "Clock | None") -> None:
        chain = chains.chain(case, self.handle, self.tuned)
        timed = chain[-len(case.timed) :]
        measured.solvers = [solution.solver for solution in timed]
        measured.configs = [dict(solution.config) for solution in timed]
        tensors = (case.problem.operator.operands | case.problem.operands).values()
        if clock is None or any(stride < 0 for tensor in tensors for stride in tensor.strides):
            reason = "PyTorch has no negative strides" if clock else _NO_TORCH
            measured.times[OURS] = chains.time_alone(case, timed, self.handle)
            measured.times |= {peer: Timing(skipped=reason) for peer in self.peers}
            return
        from miopy.bench.comparison import Comparison

        comparison = Comparison(case, measured.bytes, clock)
        measured.times[OURS] = _recorded(comparison.ours, chain)
        for peer in self.peers:
            measured.times[peer] = _recorded(comparison.peer, peer)
