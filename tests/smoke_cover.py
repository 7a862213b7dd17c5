"""Splits the Smoke tier for the checks that compile it all again: a cover for CI, and the rest."""

import functools

import miopy
import miopy.testing

H100 = miopy.Device("cuda", "sm_90", 32, compute_units=132)


def planned(case, device):
    return [launch for plan in case.plans(device) for launch in plan.launches]


def step_of(kernel):
    return kernel.source.stem, kernel.defines.get("PHASE") or kernel.defines.get("TASK")


def reached(case):
    """Each engine's phase, on aligned pointers or not, and each included file in a direction."""
    found = set()
    for kernel in (launch.kernel for launch in planned(case, H100)):
        found.add((step_of(kernel), any(case.offsets)))
        found |= {(path, isinstance(case.problem, miopy.Backward)) for path in kernel.includes}
    return found


@functools.cache
def split():
    """Few cases that together reach all that the tier does, and the others."""
    cases = miopy.testing.cases()
    reach = [reached(case) for case in cases]
    left, chosen = set().union(*reach), set()
    while left:
        best = max(range(len(cases)), key=lambda index: len(reach[index] & left))
        chosen.add(best)
        left -= reach[best]
    return {
        "cover": [case for index, case in enumerate(cases) if index in chosen],
        "rest": [case for index, case in enumerate(cases) if index not in chosen],
    }
