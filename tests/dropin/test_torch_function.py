"""Subclasses and modes know our functions as PyTorch's, however they ask."""

from contextlib import nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch_calls import NAMES, OURS, THEIRS, arguments

import miopy.torch

F = torch.nn.functional
with miopy.torch.patch():
    MADE_UNDER_A_PATCH = {getattr(F, name): name for name in NAMES}
MADE_BEFORE = {function: name for name, function in THEIRS.items()}


def home_of(name):
    return getattr(F, name).__module__


QUESTIONS = {
    "is": lambda func, name: func is getattr(F, name),
    "in": lambda func, name: func in (getattr(F, name),),
    "in_ours": lambda func, name: func in (OURS[name],),
    "earlier_table": lambda func, name: MADE_BEFORE.get(func) == name,
    "later_table": lambda func, name: MADE_UNDER_A_PATCH.get(func) == name,
    "name": lambda func, name: func.__name__ == name and func.__module__ == home_of(name),
}
pytestmark = [
    pytest.mark.parametrize("name", NAMES),
    pytest.mark.parametrize("patched", [False, True]),
]


def call(name, patched, *args, **kwargs):
    with miopy.torch.patch() if patched else nullcontext():
        return (getattr(F, name) if patched else OURS[name])(*args, **kwargs)


def test_a_subclass(name, patched, lenient):
    class Tenfold(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            answers.append({key for key, ask in QUESTIONS.items() if ask(func, name)})
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {})) * 10

    answers, (first, *others) = [], arguments(name)
    with miopy.torch.report() as report:
        result = call(name, patched, first.as_subclass(Tenfold), *others)
    assert answers == [set(QUESTIONS)]
    assert report.fallbacks == {(name, "operands of type Tenfold"): 1}
    torch.testing.assert_close(result, 10 * THEIRS[name](first, *others))


@pytest.mark.parametrize("modes", [1, 2])
def test_a_mode_sees_the_call_once_and_miopy_serves_it(name, patched, modes):
    class Tenfold(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            answers.append({key for key, ask in QUESTIONS.items() if ask(func, name)})
            factor = 10 if answers[-1] else None
            result = func(*args, **(kwargs or {}))
            return result * factor if factor else result

    answers, args = [], arguments(name)
    with (
        miopy.torch.report() as report,
        torch.device("cpu"),
        Tenfold(),
        Tenfold() if modes == 2 else nullcontext(),
    ):
        result = call(name, patched, *args)
    assert answers[0] == set(QUESTIONS)
    assert answers.count(set(QUESTIONS)) == modes
    assert (report.served, report.fallbacks) == ({name: 1}, {})
    torch.testing.assert_close(result, 10**modes * THEIRS[name](*args))
