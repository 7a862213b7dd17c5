"""What the hip and cuda drivers share: HIP's module API mirrors CUDA's driver API."""

import ctypes
import functools
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

from miopy.errors import BackendError, OutOfMemoryError
from miopy.plan import Device
from miopy.runtime.arguments import PackedLaunch
from miopy.runtime.backend import Driver, Launcher, UnusableGpu

# These have the same values in both APIs.
_OUT_OF_MEMORY = 2
_NO_GPU = (34, 100, 101)  # a stub for a library, no device, and HIP's word for that
_NON_BLOCKING = 1
PORTABLE_AND_MAPPED = 1 | 2
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2
_RELAXED_CAPTURE = 2

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _TRIES = 0.002, 1.0, 3
_NO_DESTRUCTOR_SYNC = 1
_SEMAPHORE_BYTES = 32
_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


class LoadedKernel(NamedTuple):
    handle: Any
    entry: str
    code: bytes
    """Kept alive, since HIP may not read it until the function is first launched."""


class GpuDriver(Driver):
    """Calls go by CUDA's names without the prefix; `renamed` has those that an API words anew."""

    prefix: ClassVar[str]
    renamed: ClassVar[Mapping[str, str]] = {}
    remedy: ClassVar[str]
    cure: ClassVar[str]
    """Where to start, if a GPU is there and its driver fails."""
    end_of_extra: ClassVar[int]
    status_type: ClassVar[type]
    shared_memory_flags: ClassVar[int] = PORTABLE_AND_MAPPED

    def __init__(self, api: Any) -> None:
        self._api = api
        self._stream = functools.lru_cache(256)(self._wrap_stream)
        try:
            self._library = self._open()  # first, since the bindings garble the loader's message
            (status,) = self._function("Init")(0)
            if status:
                error = self._error("Init", status)
                raise error if status in _NO_GPU else UnusableGpu(f"{error}: {self.cure}")
            self.devices = [self._describe(i) for i in range(self._call("DeviceGetCount"))]
        except UnusableGpu:
            raise
        except (RuntimeError, OSError) as error:
            raise BackendError(f"no usable GPU ({error}): {self.remedy}") from error
        if not self.devices:
            raise BackendError(f"no GPU was found: {self.remedy}")

    @abstractmethod
    def _describe(self, device: int) -> Device: ...

    @abstractmethod
    def _activate(self, device: int) -> AbstractContextManager[None]:
        """Make `device` current, and restore the former one afterwards."""

    @abstractmethod
    def _open(self) -> ctypes.CDLL:
        """The library behind the bindings."""

    @abstractmethod
    def _wrap_stream(self, stream: int) -> Any:
        """The form of a stream that the bindings take fastest."""

    def _function(self, name: str) -> Any:
        return getattr(self._api, self.prefix + self.renamed.get(name, name))

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = self._function(name)(*arguments)
        if status:
            raise self._error(name, status)
        return results[0] if len(results) == 1 else results

    def _call_directly(self, name: str, *arguments: Any) -> None:
        """Past the bindings, which hold the GIL in a callback and may drop an in-out parameter."""
        if status := getattr(self._library, self.prefix + name)(*arguments):
            raise self._error(name, self.status_type(status))

    def _error(self, name: str, status: Any) -> BackendError:
        message = f"{self.prefix}{self.renamed.get(name, name)} failed with {status.name}"
        if status == _OUT_OF_MEMORY:
            return OutOfMemoryError(f"the GPU is out of memory: {message}")
        return BackendError(message)

    @contextmanager
    def on(self, device: int) -> Iterator[None]:
        with self._activate(device):
            former = self._exchange_capture_mode(_RELAXED_CAPTURE)
            try:
                yield
            finally:
                self._exchange_capture_mode(former)

    def _exchange_capture_mode(self, mode: int) -> int:
        exchanged = ctypes.c_int(mode)
        self._call_directly("ThreadExchangeStreamCaptureMode", ctypes.byref(exchanged))
        return exchanged.value

    def load(self, code: bytes, entry: str) -> LoadedKernel:
        module = self._call("ModuleLoadData", code)
        return LoadedKernel(self._call("ModuleGetFunction", module, entry.encode()), entry, code)

    def _extra(self, arguments: Any) -> tuple[int, object]:
        """The address of a launch's `extra` array, and what must stay alive for it to be valid.

        Both bindings take the address of a ready array far faster than any Python value.
        """
        size = ctypes.c_size_t(len(arguments))
        pointers = ctypes.addressof(arguments), ctypes.addressof(size)
        extra = (ctypes.c_void_p * 5)(
            _BUFFER_POINTER, pointers[0], _BUFFER_SIZE, pointers[1], self.end_of_extra
        )
        return ctypes.addressof(extra) if size.value else 0, (arguments, size, extra)

    def launcher(self, function: Any, arguments: Any) -> Launcher:
        address, alive = self._extra(arguments)
        launch_kernel, wrap = self._function("LaunchKernel"), self._stream
        call = launch_kernel

        def configure(launch: PackedLaunch) -> None:
            nonlocal call
            geometry = *launch.grid, *launch.block, launch.shared_bytes
            call = functools.partial(launch_kernel, function.handle, *geometry)

        def submit(stream: int, _alive: object = alive) -> None:
            (status,) = call(wrap(stream), 0, address)
            if status:
                raise self._error("LaunchKernel", status)

        return Launcher(configure, submit)

    def allocate(self, size: int) -> int:
        try:
            return int(self._call("MemAlloc", size))
        except OutOfMemoryError as error:
            raise OutOfMemoryError(f"{error}, asking for {size:,} bytes") from None

    def free(self, address: int) -> None:
        self._call("MemFree", address)

    def allocate_shared(self, size: int) -> int:
        return int(self._call("MemHostAlloc", size, self.shared_memory_flags))

    @contextmanager
    def private_stream(self) -> Iterator[int]:
        stream = self._call("StreamCreate", _NON_BLOCKING)
        try:
            yield int(stream)
        finally:
            self._call("StreamDestroy", stream)

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self._call("CtxSynchronize")
        else:
            self._call("StreamSynchronize", self._stream(stream))

    def capture_id(self, stream: int) -> int:
        if not stream:  # the null stream cannot capture
            return 0
        status, identity, *_ = self._call("StreamGetCaptureInfo", self._stream(stream))
        return int(identity) + 1 if status else 0

    @abstractmethod
    def _captured_graph(self, stream: int) -> int: ...

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        # The graph and its instances own a user object, whose destructor posts a semaphore. That
        # may run on any thread, even as the process exits, so Python has no part in it.
        graph, owned = ctypes.c_void_p(self._captured_graph(stream)), ctypes.c_void_p()
        semaphore = ctypes.c_void_p(_libc.malloc(_SEMAPHORE_BYTES))
        _libc.sem_init(semaphore, 0, 0)
        destructor = semaphore, _libc.sem_post
        self._call_directly(
            "UserObjectCreate", ctypes.byref(owned), *destructor, 1, _NO_DESTRUCTOR_SYNC
        )
        self._call_directly("GraphRetainUserObject", graph, owned, 1, 0)
        self._call_directly("UserObjectRelease", owned, 1)

        def has_ended() -> bool:
            if _libc.sem_trywait(semaphore):
                return False
            _libc.free(semaphore)
            return True

        return has_ended

    def measure(self, work: Callable[[int], None], repeats: int) -> list[float]:
        # The stream is paused while the host queues the work, which leaves the host out of the
        # time. A graph would too, but in HIP any thread's copy spoils a capture, or fails for it.
        with ExitStack() as cleanup:
            stream = cleanup.enter_context(self.private_stream())
            events = []
            for _ in range(repeats + 1):  # the first run only warms up
                events.append(self._call("EventCreate", 0))
                cleanup.callback(self._call, "EventDestroy", events[-1])
            pause = _FIRST_PAUSE_SECONDS
            for _ in range(_TRIES):
                start = time.perf_counter()
                self._pause(stream, pause)
                for event in events:
                    work(stream)
                    self._call("EventRecord", event, self._stream(stream))
                needed = time.perf_counter() - start
                self.synchronize(stream)
                if needed < pause:
                    break
                pause = min(2 * needed, _LONGEST_PAUSE_SECONDS)
            return [1e3 * self._call("EventElapsedTime", *pair) for pair in pairwise(events)]

    def _pause(self, stream: int, seconds: float) -> None:
        """A wait for a signal could deadlock with a thread that frees memory, so this is timed."""
        microseconds = ctypes.c_void_p(int(1e6 * seconds))
        self._call_directly("LaunchHostFunc", ctypes.c_void_p(stream), _libc.usleep, microseconds)
