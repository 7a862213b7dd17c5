"""A dictionary that forgets, for the caches that a repeated call looks in."""

import threading
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """Drops its oldest entry when full. Reading costs what a plain dict's does."""

    def __init__(self, limit: int = 1024) -> None:
        super().__init__()
        self._limit = limit
        self._lock = threading.Lock()

    def remember(self, key: Key, value: Value) -> Value:
        with self._lock:
            if len(self) >= self._limit:
                del self[next(iter(self))]
            self[key] = value
        return value

    def clear(self) -> None:
        with self._lock:
            super().clear()
