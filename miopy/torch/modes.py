"""Showing a call to `TorchFunctionMode`s as PyTorch's own, and serving it all the same."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

from miopy.arrays.torch_private import (
    DeviceContext,
    function_modes,
    has_function_modes,
    pop_function_mode,
    push_function_mode,
)

Function = Callable[..., Any]


class _Resuming(TorchFunctionMode):
    """The last of the modes: it takes back a call that the others have passed on."""

    def __init__(self, original: Function, ours: Function) -> None:
        self._original, self._ours = original, ours

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return (self._ours if func is self._original else func)(*args, **(kwargs or {}))


def has_observers() -> bool:
    """Whether a mode is on that may care about our calls, as a default device's does not."""
    return has_function_modes() and any(
        type(mode) not in (DeviceContext, _Resuming) for mode in function_modes()
    )


def _replace_modes(modes: Sequence[TorchFunctionMode]) -> None:
    for _ in function_modes():
        pop_function_mode()
    for mode in modes:
        push_function_mode(mode)


@contextmanager
def resuming(original: Function, ours: Function) -> Iterator[None]:
    """Have `ours` take a call of `original` that gets past all the modes."""
    modes = function_modes()
    _replace_modes([_Resuming(original, ours), *modes])
    try:
        yield
    finally:
        _replace_modes(modes)
