"""The two things that a backend is: a compiler and a driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

from miopy.errors import BackendError, CompileError
from miopy.plan import Device
from miopy.runtime.arguments import PackedLaunch
from miopy.runtime.source import Source


class UnusableGpu(BackendError):
    """A backend has found its GPU's driver, and cannot work with it."""


class Launcher(NamedTuple):
    configure: Callable[[PackedLaunch], None]
    """Takes a launch's grid, block and shared memory."""
    submit: Callable[[int], None]
    """Launches so on a stream, with the arguments that its buffer holds at that moment."""


class Attempt(NamedTuple):
    """All that a compiler is given."""

    source: Source
    arch: str
    options: tuple[str, ...]


class Room(NamedTuple):
    """The most that a launch of a compiled kernel can have, on any device of its arch."""

    threads: int
    dynamic_shared_bytes: int


class Compiler(ABC):
    """Works without a device. Making one raises BackendError if its library is missing."""

    version: str
    options: ClassVar[tuple[str, ...]]
    support: tuple[Source, ...] = ()
    """What the driver needs compiled, once for all kernels."""

    @abstractmethod
    def target(self, arch: str) -> Device:
        """A stand-in for any device of `arch`. Raises CompileError if the arch is unknown."""

    @abstractmethod
    def attempts(self, source: Source, arch: str) -> Iterator[Attempt]:
        """The ways to compile it. The quickest comes first, and the last takes the most kernels."""

    @abstractmethod
    def run(self, attempt: Attempt) -> bytes:
        """The code, or else CompileError."""

    def check(self, attempt: Attempt, code: bytes) -> None:  # noqa: B027
        """Raise CompileError if code that has compiled must not be used."""

    @abstractmethod
    def room(self, code: bytes, entry: str, arch: str) -> Room: ...

    @abstractmethod
    def listings(self, attempt: Attempt, code: bytes) -> dict[str, str]:
        """The code as assembly, by the suffix of a file for it."""

    def build(self, source: Source, arch: str) -> tuple[Attempt, bytes | CompileError]:
        """The attempt that compiles, with its code; or else the last, with its error."""
        for attempt in self.attempts(source, arch):
            try:
                code = self.run(attempt)
            except CompileError as error:
                failure = attempt, error
                continue
            try:
                self.check(attempt, code)
            except CompileError as error:
                return attempt, error
            return attempt, code
        return failure


class Driver(ABC):
    """A backend's devices. Making one raises BackendError if it has none.

    Calls go to the current device: wrap them in `on`. Addresses and streams are plain ints.
    """

    devices: list[Device]
    shares_host_memory: ClassVar[bool] = False

    def on(self, device: int) -> AbstractContextManager[None]:
        """Make `device` current for a while, and allow set-up calls during a graph capture."""
        return nullcontext()

    def check_set_up(self, stream: int) -> None:  # noqa: B027
        """Raise BackendError if loading or allocating now could spoil the stream's capture."""

    def test_of_current(self, device: int) -> Callable[[], bool]:
        """A quick test of whether `device` is the thread's current one."""
        return lambda: True

    @abstractmethod
    def load(self, code: bytes, entry: str) -> Any:
        """A launchable function. It is never unloaded, since a graph may have captured it."""

    @abstractmethod
    def allow_shared(self, function: Any, limit: int) -> int:
        """Let a function have all the dynamic shared memory that `limit` leaves it: so much."""

    @abstractmethod
    def launcher(self, function: Any, arguments: Any) -> Launcher:
        """`arguments` is the ctypes buffer that will hold the kernel's parameters."""

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def allocate_shared(self, size: int) -> int:
        """Host memory that kernels can write through the same address. It is never freed."""

    @abstractmethod
    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        """Copy between any two memories, in stream order."""

    def reordered(self, turn: int) -> AbstractContextManager[None]:
        """If it can, run this thread's launches in another order of threads for each `turn`."""
        return nullcontext()

    def private_stream(self) -> AbstractContextManager[int]:
        """A stream that waits for no other."""
        return nullcontext(0)

    def synchronize(self, stream: int | None = None) -> None:  # noqa: B027
        """Wait for a stream, or for the whole device."""

    def capture_id(self, stream: int) -> int:
        """What identifies the graph that `stream` is capturing, or 0 if there is none."""
        return 0

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        """A test, true once, that the graph which `stream` is capturing can never run again."""
        return lambda: False

    @abstractmethod
    def measure(self, work: Callable[[int], None], repeats: int) -> list[float]:
        """The microseconds that each of some runs of `work`, which takes a stream, lasts."""
