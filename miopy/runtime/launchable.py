"""Holding launches against a compiled kernel, with no device."""

import math
from collections.abc import Sequence

from miopy.errors import BackendError
from miopy.plan import Device, Launch
from miopy.runtime import arguments, backends, signature


def expect_launchable(launches: Sequence[Launch], code: bytes, device: Device) -> None:
    """Raise what one of a kernel's launches would, on any device of the arch."""
    parameters, name = signature.parameters_of(code), launches[0].kernel.name
    room = backends.compiler(device.backend).room(code, name, device.arch)
    for launch in launches:
        _, block, shared_bytes, _ = arguments.packed(launch)
        dtypes = arguments.dtypes_of(launch.arguments)
        signature.expect_match(name, parameters, tuple(launch.buffers), dtypes)
        if math.prod(block) > room.threads:
            raise BackendError(
                f"{name}: expected at most the {room.threads} threads of its "
                f"__launch_bounds__, got a block of {launch.block}"
            )
        if shared_bytes > room.dynamic_shared_bytes:
            raise BackendError(
                f"{name}: expected at most {room.dynamic_shared_bytes} bytes of dynamic "
                f"shared memory, got {shared_bytes}"
            )
