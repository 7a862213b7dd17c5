"""Whether a machine has a GPU that a backend which failed should have found."""

import os
from pathlib import Path
from typing import NamedTuple

from miopy.errors import BackendError
from miopy.runtime.backend import UnusableGpu

ROOT = Path("/")
_ACCELERATORS = "0x03", "0x12"
"""PCI's classes of display controllers, and of processing accelerators such as an MI300."""


class _Vendor(NamedTuple):
    name: str
    pci_id: str
    node: str
    """The file through which its driver is reached."""
    selectors: tuple[str, ...]
    """The variables that hide its GPUs."""


_VENDORS = {
    "hip": _Vendor(
        "AMD",
        "0x1002",
        "dev/kfd",
        ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    ),
    "cuda": _Vendor("NVIDIA", "0x10de", "dev/nvidiactl", ("CUDA_VISIBLE_DEVICES",)),
}


def _is_on_the_bus(vendor: _Vendor) -> bool:
    for device in ROOT.glob("sys/bus/pci/devices/*"):
        try:
            maker, kind = ((device / name).read_text() for name in ("vendor", "class"))
        except OSError:
            continue
        if maker.strip() == vendor.pci_id and kind.startswith(_ACCELERATORS):
            return True
    return False


def why_unusable(backend: str, error: BackendError) -> str | None:
    """None if there is no such GPU, or if the user has hidden them all."""
    vendor = _VENDORS[backend]
    node = ROOT / vendor.node
    selectors = {name: os.environ[name] for name in vendor.selectors if name in os.environ}
    if any(value.strip() in ("", "-1") for value in selectors.values()):
        return None
    if not (isinstance(error, UnusableGpu) or node.exists() or _is_on_the_bus(vendor)):
        return None
    causes = [str(error), *(f"{name} is {value!r}" for name, value in selectors.items())]
    if node.exists() and not os.access(node, os.R_OK | os.W_OK):
        causes.append(f"this user may not open {node}: join the group that owns it")
    elif not node.exists() and not isinstance(error, UnusableGpu):
        causes.append(f"there is no {node}: load the driver, or pass the GPU to this container")
    return f"this machine's {vendor.name} GPU cannot be used: {'; '.join(causes)}"
