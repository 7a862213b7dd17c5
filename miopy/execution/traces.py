"""Recordings of one computation, compiled to straight-line functions and joined in a tree.

A trace checks its guards in turn and returns its result. Where a guard fails, the value that it met
picks the next trace, which checks only what is not yet known.
"""

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from miopy import settings
from miopy.symbolic import Recording, Variables

Result = TypeVar("Result")
Exit = tuple[str, Hashable]
"""A guard's variable, and the value that it had."""

_MAX_EXITS = 1024
_EAGER_EXITS = 8
"""A guard with more has pinned a size, and is worth recording only for a value that comes again."""


class _Trace:
    def __init__(
        self, run: Callable[..., Any], guards: dict[str, Hashable], known: dict[str, Hashable]
    ) -> None:
        self.run = run
        self.exits: dict[Exit, _Trace | None] = {}
        """None where recording has failed."""
        self.visited: set[Exit] = set()
        self._guards = guards
        self._known = known

    def known_at(self, exit: Exit) -> dict[str, Hashable]:
        passed = itertools.takewhile(lambda guard: guard[0] != exit[0], self._guards.items())
        return self._known | dict([*passed, exit])


class Traces(Generic[Result]):
    """Stands in for a function of some numbers, wherever it has been recorded."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._reset()

    def _reset(self) -> None:
        self._root = _Trace(lambda *_: (("", None), None), {}, {})
        self._variables = Variables()
        self._exits = 0

    def _walk(self, numbers: Sequence[Any]) -> tuple[_Trace, Exit | None, Any]:
        trace = self._root
        while True:
            exit, result = trace.run(*numbers)
            if exit is None or (following := trace.exits.get(exit)) is None:
                return trace, exit, result
            trace = following

    def replay(self, numbers: Sequence[Any]) -> Result | None:
        try:
            return self._walk(numbers)[2]  # type: ignore[no-any-return]
        except Exception:  # so will the function itself, and say why
            return None

    def record(
        self, numbers: Sequence[Any], function: Callable[[list[Any]], Result], expected: Result
    ) -> None:
        """Learn `function` around `numbers`, for which it has given `expected`."""
        with self._lock:
            if self._exits >= _MAX_EXITS:
                self._reset()
            try:
                parent, exit, _ = self._walk(numbers)
                if exit is None or exit in parent.exits:
                    return
                self._exits += 1
                siblings = sum(name == exit[0] for name, _ in parent.exits)
                if siblings >= _EAGER_EXITS and exit not in parent.visited:
                    return parent.visited.add(exit)
                parent.exits[exit] = None
                trace = self._traced(numbers, function, parent.known_at(exit))
                if trace.run(*numbers) != (None, expected):
                    raise ValueError("its recording gives another result")
                parent.exits[exit] = trace
            except Exception as error:
                settings.logger.info("calls like this one are planned in full: %r", error)

    def _traced(
        self, numbers: Sequence[Any], function: Callable[[list[Any]], Result], known: dict[str, Any]
    ) -> _Trace:
        variables, recording = self._variables, Recording(self._variables)
        names = [f"n{index}" for index in range(len(numbers))]
        with recording.active():
            result = function(list(map(recording.symbol, names, numbers)))
        lines, defined = [f"def run({', '.join(names)}):"], set(names)

        def define(name: str) -> None:
            if name not in defined:
                defined.add(name)
                text, reads = variables.expressions[name]
                for each in reads:
                    define(each)
                lines.append(f" {name} = {text}")

        guards = {name: value for name, value in recording.guards.items() if name not in known}
        for name, value in guards.items():
            if isinstance(value, bool):  # nearly all are, and need no variable
                text, needed = variables.expressions[name]
                for each in needed:
                    define(each)
                test, met = f"{'not ' * value}({text})", str(not value)
            else:
                define(name)
                test, met = f"{name} != {variables.constant(value)}", name
            lines.append(f" if {test}: return ({name!r}, {met}), None")
        reads: list[str] = []
        returned = recording.spell(result, reads)
        for name in reads:
            define(name)
        made: dict[str, Any] = {}
        exec("\n".join([*lines, f" return None, {returned}"]), variables.constants, made)
        return _Trace(made["run"], guards, known)
