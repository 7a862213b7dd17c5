"""AMD GPUs: the HIP module API, through hip-python."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from miopy.errors import BackendError
from miopy.plan import Device
from miopy.runtime import archs, rocm
from miopy.runtime.backend import Launcher
from miopy.runtime.code_object import resources
from miopy.runtime.gpu import PORTABLE_AND_MAPPED, GpuDriver
from miopy.runtime.hip_compiler import HipCompiler

# isort: split
# The bindings come after miopy.runtime.rocm, which tells them where their libraries are.
from rocm.bindings import hip

_COHERENT = 0x40000000
_ROCM_6_1_2, _ROCM_6_3 = 60140093, 60300000
"""As hipRuntimeGetVersion gives them."""
_NO_SET_UP_IN_CAPTURE = (
    "this call must load a kernel or allocate memory, which during a graph capture is only safe "
    "from ROCm 6.1.2: upgrade ROCm, or make the call once before the capture and give it its "
    "outputs and workspace"
)


@functools.cache
def _parameter_bytes(code: bytes, entry: str) -> int:
    """Each new plan asks, and reading the code object takes a millisecond."""
    return max((each.offset + each.size for each in resources(code, entry).parameters), default=0)


class HipDriver(GpuDriver):
    prefix = "hip"
    remedy = "the hip backend needs an AMD GPU and ROCm"
    cure = "see what rocminfo says of the driver"
    end_of_extra = 3
    status_type = hip.hipError_t
    shared_memory_flags = PORTABLE_AND_MAPPED | _COHERENT  # whatever HIP_HOST_COHERENT says
    renamed = {  # noqa: RUF012
        "CtxSynchronize": "DeviceSynchronize",
        "DeviceGetCount": "GetDeviceCount",
        "EventCreate": "EventCreateWithFlags",
        "LaunchKernel": "ModuleLaunchKernel",
        "MemAlloc": "Malloc",
        "MemFree": "Free",
        "MemHostAlloc": "HostMalloc",
        "StreamCreate": "StreamCreateWithFlags",
    }

    def __init__(self) -> None:
        super().__init__(hip)
        self._version = self._call("RuntimeGetVersion")

    def _open(self) -> ctypes.CDLL:
        return rocm.library("amdhip64")

    def _describe(self, device: int) -> Device:
        properties = self._call("GetDeviceProperties", device)
        arch = archs.base(properties.gcnArchName)
        return Device(
            backend="hip",
            arch=arch,
            wave_size=archs.wave_size(arch),  # the code's, since RDNA runs either size
            name=properties.name,
            compute_units=properties.multiProcessorCount,
            shared_bytes=properties.sharedMemPerBlock,
            cache_bytes=max(properties.l2CacheSize, archs.infinity_cache_bytes(arch)),
            max_shared_bytes=properties.sharedMemPerBlock,
        )

    @contextmanager
    def _activate(self, device: int) -> Iterator[None]:
        former = self._call("GetDevice")
        self._call("SetDevice", device)
        try:
            yield
        finally:
            self._call("SetDevice", former)

    def test_of_current(self, device: int) -> Callable[[], bool]:
        def is_current() -> bool:
            status, current = self._api.hipGetDevice()
            return not status and bool(current == device)

        return is_current

    def _error(self, name: str, status: Any) -> BackendError:
        # From ROCm 7 an error stays until it is read, and PyTorch would raise it as its own.
        self._api.hipGetLastError()
        error = super()._error(name, status)
        if status.name.startswith("hipErrorStreamCapture") and self._version < _ROCM_6_1_2:
            return BackendError(f"{error}: {_NO_SET_UP_IN_CAPTURE}")  # on a stream not the call's
        return error

    def check_set_up(self, stream: int) -> None:
        # Until then, relaxed mode did not cover every call.
        if self._version < _ROCM_6_1_2 and self.capture_id(stream):
            raise BackendError(_NO_SET_UP_IN_CAPTURE)

    def _captured_graph(self, stream: int) -> int:
        status, graph = ctypes.c_int(), ctypes.c_void_p()
        wanted = ctypes.byref(status), None, ctypes.byref(graph), None, None
        self._call_directly("StreamGetCaptureInfo_v2", ctypes.c_void_p(stream), *wanted)
        return graph.value or 0

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        # Until then, HIP did not promise to keep a user object for a launch that is in flight.
        return super().watch_capture(stream) if self._version >= _ROCM_6_3 else lambda: False

    def allow_shared(self, function: Any, limit: int) -> int:
        return limit - resources(function.code, function.entry).shared_bytes

    def launcher(self, function: Any, arguments: Any) -> Launcher:
        # HIP reads as many bytes as the kernel declares, whatever size it is given.
        expected = _parameter_bytes(function.code, function.entry)
        if expected != len(arguments):
            raise BackendError(
                f"{function.entry}: expected {expected} bytes of arguments, got {len(arguments)}"
            )
        return super().launcher(function, arguments)

    def _wrap_stream(self, stream: int) -> Any:
        return stream

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        kind = hip.hipMemcpyKind.hipMemcpyDefault
        self._call("MemcpyAsync", destination, source, size, kind, stream)


COMPILER, DRIVER = HipCompiler, HipDriver
