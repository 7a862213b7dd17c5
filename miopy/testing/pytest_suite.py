"""The conformance suite as a pytest test."""

from collections.abc import Callable, Iterator
from typing import Any

from miopy.errors import MiopyError
from miopy.runtime import backends
from miopy.runtime.handle import Handle
from miopy.testing.tiers import Case, Subject, cases

_WAVE_SIZES = (32, 64)


def _emulator(case: Case) -> Handle:
    return Handle("cpu", _WAVE_SIZES.index(case.wave_size))


def suite(*subjects: Subject, full: bool = True) -> Callable[..., None]:
    """A test of each of `cases(*subjects)`, on the emulator and on the GPU. Bind it to `test_...`.

    The Full tier is marked `full`. The GPU's cases are marked `gpu`, and skip if there is none.
    An operator's cases that all of its solvers decline skip as not covered.
    """
    import pytest  # only here: the rest of miopy.testing works without it

    has_gpu = backends.default() != "cpu"
    on_gpu = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu, reason="no GPU")]

    def parameters(case: Case) -> Iterator[tuple[bool, Any]]:
        marks = [pytest.mark.full] * (case.tier == "Full")
        choices = "".join(f"-{word}" for word in (case.solver, any(case.offsets) and "off") if word)
        emulator = _emulator(case)
        device = Handle() if has_gpu else emulator
        for handle, name, more in (
            (emulator, f"{case.name('CPU')}{choices}-wave{case.wave_size}", []),
            (device, case.name("GPU") + choices, on_gpu),
        ):
            if not (reason := case.not_covered(handle.properties)):
                yield True, pytest.param(case, handle, id=name, marks=marks + more)
            elif not case.solver:  # a solver is not expected to serve all of its operators' cases
                skip = pytest.mark.skip(reason=f"not covered: {reason}")
                yield False, pytest.param(case, handle, id=name, marks=[skip, *marks, *more])

    made = [each for case in cases(*subjects, full=full) for each in parameters(case)]
    if not any(is_covered for is_covered, _ in made):
        raise MiopyError("the solver declines every generated case: pass some problems it serves")
    every = [parameter for _, parameter in made]

    @pytest.mark.filterwarnings("error::miopy.MiopyWarning")
    @pytest.mark.parametrize(("case", "handle"), every)
    def test(case: Case, handle: Handle) -> None:
        case.check(handle)

    return test
