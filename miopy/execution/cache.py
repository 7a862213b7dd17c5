"""The one call cache, and behind it the recordings that make a call for new sizes and scalars."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from miopy.arrays import guard_of
from miopy.execution.traces import Traces

Prepared = TypeVar("Prepared")
Calls = list[tuple[Callable[..., bool], Any]]
"""What has been prepared, the latest first, each after the test of which arrays it serves."""

_MOST_ALIKE = 32
_SERVES_NONE = (lambda *arrays: False, None)


@functools.lru_cache(2048, typed=True)
def calls(*key: Hashable) -> Calls:
    """The calls for a key, which says what is to be done and need not tell all arrays apart.

    The quickest callers go through the list themselves: a frame would cost as much as that.
    """
    return []


def find(known: Calls, arrays: Sequence[Any]) -> Any:
    """What serves these arrays, or None: for a caller that can spare the frame."""
    for serves, prepared in known:
        if serves(*arrays):
            return prepared
    return None


def insert(known: Calls, serves: Callable[..., bool], prepared: object) -> None:
    known.insert(0, (serves, prepared))
    del known[_MOST_ALIKE:]


def remember(known: Calls, arrays: Sequence[Any], prepared: Prepared) -> Prepared:
    insert(known, guard_of(arrays), prepared)
    return prepared


def remember_if_repeated(known: Calls, arrays: Sequence[Any], prepared: Prepared) -> Prepared:
    """For what is quick to prepare again: keeping each size would set off Python's collector."""
    if known:
        return remember(known, arrays, prepared)
    known.append(_SERVES_NONE)
    return prepared


@functools.lru_cache(256)
def recordings(family: Hashable) -> Traces[Any]:
    return Traces()


def forget_choices() -> None:
    """Make each problem's next call choose again, by the database and variables as they are."""
    calls.cache_clear()
    recordings.cache_clear()
