"""NVIDIA GPUs: NVRTC and the CUDA driver API, through cuda-bindings."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver, nvrtc

from miopy.plan import Device
from miopy.runtime.arguments import PackedLaunch
from miopy.runtime.backend import Launcher, UnusableGpu
from miopy.runtime.cuda_compiler import OLDER_CUDA, CudaCompiler
from miopy.runtime.gpu import GpuDriver

_AWAITS_STREAM = b"miopy_awaits_stream"
"""A symbol that kernels/early_launch.hip leaves in the code."""
_FIRST_DRIVERS = {12: 525, 13: 580}
"""Of each major release of CUDA."""


def _compilers_release() -> int:
    try:
        return int(nvrtc.nvrtcVersion()[1])
    except (RuntimeError, OSError):  # the first compile says that it is missing
        return 0


def _expect_driver_for(what: str, cuda: int, version: int) -> None:
    """A driver takes the calls and the code of any CUDA up to its own major release."""
    if 0 < version // 1000 < cuda:
        needed = (
            f"driver {_FIRST_DRIVERS[cuda]} or later" if cuda in _FIRST_DRIVERS else "a newer one"
        )
        cure = f", or {OLDER_CUDA}" if version // 1000 == 12 else ""
        raise UnusableGpu(
            f"the NVIDIA driver is of CUDA {version // 1000}.{version % 1000 // 10}, and the "
            f"installed {what}, of CUDA {cuda}, needs {needed}: upgrade the driver{cure}"
        )


class CudaDriver(GpuDriver):
    prefix = "cu"
    remedy = "the cuda backend needs an NVIDIA GPU and its driver"
    cure = "see what nvidia-smi says of the driver"
    end_of_extra = 0
    status_type = driver.CUresult

    def __init__(self) -> None:
        super().__init__(driver)
        self._contexts: dict[int, int] = {}

    def _open(self) -> ctypes.CDLL:
        library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        library.cuDriverGetVersion(ctypes.byref(version))
        _expect_driver_for("cuda-bindings", driver.CUDA_VERSION // 1000, version.value)
        _expect_driver_for("NVRTC", _compilers_release(), version.value)
        return library

    def _describe(self, device: int) -> Device:
        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._call("DeviceGetAttribute", which, device))

        return Device(
            backend="cuda",
            arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
            wave_size=attribute("WARP_SIZE"),
            name=self._call("DeviceGetName", 256, device).partition(b"\0")[0].decode(),
            compute_units=attribute("MULTIPROCESSOR_COUNT"),
            shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            cache_bytes=attribute("L2_CACHE_SIZE"),
            max_shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def _primary(self, device: int) -> int:
        """The context that the runtime API, and so every array library, uses."""
        if device not in self._contexts:
            self._contexts[device] = int(self._call("DevicePrimaryCtxRetain", device))
        return self._contexts[device]

    @contextmanager
    def _activate(self, device: int) -> Iterator[None]:
        self._call("CtxPushCurrent", driver.CUcontext(self._primary(device)))
        try:
            yield
        finally:
            self._call("CtxPopCurrent")

    def test_of_current(self, device: int) -> Callable[[], bool]:
        # cuCtxGetDevice fails where no context is current, which compute-sanitizer reports.
        current, primary = driver.cuCtxGetCurrent, self._primary(device)

        def is_current() -> bool:
            status, context = current()
            return not status and int(context) == primary

        return is_current

    def _wrap_stream(self, stream: int) -> Any:
        return driver.CUstream(stream)

    def _captured_graph(self, stream: int) -> int:
        return int(self._call("StreamGetCaptureInfo", self._stream(stream))[2])

    def allow_shared(self, function: Any, limit: int) -> int:
        attributes = driver.CUfunction_attribute
        static = attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        room = limit - int(self._call("FuncGetAttribute", static, function.handle))
        dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call("FuncSetAttribute", function.handle, dynamic, room)
        return room

    def launcher(self, function: Any, arguments: Any) -> Launcher:
        if _AWAITS_STREAM not in function.code:
            return super().launcher(function, arguments)
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config = driver.CUlaunchConfig()
        config.attrs, config.numAttrs = [early], 1
        address, alive = self._extra(arguments)
        call = functools.partial(driver.cuLaunchKernelEx, config, function.handle, 0, address)
        configured = 0

        def configure(launch: PackedLaunch) -> None:
            grid, block, config.sharedMemBytes, _ = launch
            config.gridDimX, config.gridDimY, config.gridDimZ = grid
            config.blockDimX, config.blockDimY, config.blockDimZ = block

        def submit(stream: int, _alive: object = alive) -> None:
            nonlocal configured
            if stream != configured:
                config.hStream, configured = self._stream(stream), stream
            (status,) = call()
            if status:
                raise self._error("LaunchKernelEx", status)

        return Launcher(configure, submit)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        self._call("MemcpyAsync", destination, source, size, self._stream(stream))


COMPILER, DRIVER = CudaCompiler, CudaDriver
