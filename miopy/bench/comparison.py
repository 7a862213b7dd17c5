"""One case, run by miopy and by each peer on the same tensors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from miopy.bench import chains, peers, tensors
from miopy.bench.cases import Benchmark
from miopy.bench.clock import Clock
from miopy.bench.cudnn import cudnn
from miopy.bench.results import Timing
from miopy.bench.tensors import TensorSet
from miopy.bench.verification import verify
from miopy.errors import VerificationError
from miopy.execution.solution import Solution
from miopy.tuning.samples import reference_inputs

PEERS: dict[str, Callable[[Benchmark, list[TensorSet]], peers.Job]] = {
    "eager": peers.eager,
    "compile": peers.compiled,
    "liger": peers.liger,
    "cudnn": cudnn,
}
_FAR = 0.05


def _same_bits(a: Tensor, b: Tensor) -> Tensor:
    return ((a == b) | (a.isnan() & b.isnan())).all()


def _differs(theirs: Tensor, ours: Tensor) -> bool:
    """Loose enough for any sane rounding, to catch a peer that was given another job."""
    theirs, ours = (t.detach().float().nan_to_num(1e9, 1e9, -1e9) for t in (theirs, ours))
    return bool(torch.dist(theirs, ours) > _FAR * torch.linalg.vector_norm(ours))


class Comparison:
    def __init__(self, case: Benchmark, moved: int, clock: Clock) -> None:
        self._case = case
        self._clock = clock
        self._rotation = clock.rotation(moved)
        self._sets = tensors.random_inputs(case, clock.device, self._rotation.sets)
        self._verified: list[Tensor] = []

    def ours(self, chain: Sequence[Solution]) -> Timing:
        """The outputs that are verified are those that the timed calls wrote."""
        case, sets = self._case, self._sets
        timed = chain[-len(case.timed) :]
        updated = [name for each in case.timed for name in each.outputs if name in each.inputs]
        for solution in chain:
            for name, tensor in solution.problem.outputs.items():
                for each in sets:
                    if name not in each:
                        each[name] = tensors.poisoned(tensor, self._clock.device)
        for solution in chain[: -len(timed)]:
            for each in sets:
                solution.execute(**{name: each[name] for name in solution.problem.operands})
        calls = [[(s.execute, {n: e[n] for n in s.problem.operands}) for s in timed] for e in sets]

        def work(index: int) -> None:
            for execute, arrays in calls[index]:
                execute(**arrays)

        written = [name for problem in case.timed for name in problem.outputs if name != "saved"]
        if updated:  # each call changes the next one's input, so the first is the one to check
            before = sets[0] | {name: sets[0][name].clone() for name in updated}
            work(0)
            self._verify(before)
        else:
            work(0)
            for name in written:
                sets[0][name].fill_(torch.nan if sets[0][name].is_floating_point() else 0)
        time_us = self._clock.time_us(work, self._rotation)
        if not updated:
            self._verify(sets[0])
            for name in written:
                if not torch.stack([_same_bits(sets[0][name], e[name]) for e in sets]).all():
                    raise VerificationError(f"{name}: equal inputs gave different results")
        self._verified = [sets[0][name] for name in case.problem.outputs if name != "saved"]
        return Timing(time_us=time_us, memory_bytes=chains.memory_bytes(timed))

    def _verify(self, given: TensorSet) -> None:
        for problem in self._case.timed:
            verify(problem, {n: given[n] for n in reference_inputs(problem)}, self._sets[0])

    def peer(self, name: str) -> Timing:
        try:
            work, captures = PEERS[name](self._case, self._sets)
        except peers.Unlike as reason:
            return Timing(skipped=str(reason))
        differs = any(map(_differs, work(0), self._verified))
        return Timing(
            memory_bytes=self._clock.memory_bytes(work),
            time_us=self._clock.time_us(work, self._rotation, captures),
            differs=differs,
        )
