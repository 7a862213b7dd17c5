"""The user's choice of backend, device and stream."""

import sys
from typing import Any

from miopy import settings
from miopy.arrays import Place
from miopy.errors import BackendError
from miopy.plan import Device
from miopy.runtime import backends
from miopy.runtime.context import CONTEXTS, context_of


def _address(stream: Any) -> int | None:
    if stream is None or (isinstance(stream, int) and 0 <= stream < 2**64):
        return stream
    torch = sys.modules.get("torch")
    if torch and type(stream) is torch.Stream and stream.device.type == "cuda":
        names = ("stream_id", "device_index", "device_type")
        stream = torch.cuda.Stream(**{name: getattr(stream, name) for name in names})
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "ptr"):  # CuPy has the protocol from release 14
        return int(stream.ptr)
    raise BackendError(f"stream: expected an address, or a GPU's stream, got {stream!r}")


def _check_device(stream: Any, device: int) -> None:
    # PyTorch's name, then CuPy's, whose -1 means any device. A bare address does not say.
    owner = getattr(stream, "device_index", getattr(stream, "device_id", -1))
    if owner not in (-1, None, device):
        raise BackendError(
            f"stream: expected one of the handle's device {device}, got one of device {owner}"
        )


class Handle:
    """Where to run. With no stream, a call goes on the current one of its arrays' library."""

    def __init__(self, backend: str | None = None, device: int = 0, stream: Any = None) -> None:
        settings.configure_logging()
        if not isinstance(device, int):
            raise BackendError(f"device: expected an index, got {device!r}")
        _check_device(stream, device)
        name = backends.default() if backend is None else str(backend).lower()
        self._context = context_of(Place(name, device))
        self._stream = _address(stream)
        self._stream_owner = stream

    @property
    def backend(self) -> str:
        return self._context.place.backend

    @property
    def device(self) -> int:
        return self._context.place.device

    @property
    def stream(self) -> int | None:
        return self._stream

    @property
    def properties(self) -> Device:
        """The device as solvers see it."""
        return self._context.device

    def synchronize(self) -> None:
        """Wait for the stream, or the whole device, and raise any pending TargetOutOfRange."""
        self._context.synchronize(self._stream)
        self._context.raise_pending()

    def __repr__(self) -> str:
        return f"Handle(backend={self.backend!r}, device={self.device}, stream={self.stream})"


def synchronize() -> None:
    """Wait for every device that miopy has used, and raise any pending TargetOutOfRange."""
    contexts = list(CONTEXTS.values())
    for context in contexts:
        context.synchronize()
    for context in contexts:
        context.raise_pending()
