"""AMD's archs: their names, and what HIP does not report of them."""

from typing import NamedTuple


def of_target(target: str) -> str:
    """gfx942:xnack- for amdgcn-amd-amdhsa--gfx942:xnack-, however LLVM spells the triple."""
    _, prefix, rest = target.partition("gfx")
    return prefix + rest


def base(arch: str) -> str:
    """gfx942 for gfx942:sramecc+:xnack-. Code for the base arch runs under any such features."""
    return arch.partition(":")[0]


def wave_size(arch: str) -> int:
    """64 on gfx9 (GCN and CDNA), and HIP's 32 from gfx10 on."""
    return 64 if arch.startswith("gfx9") else 32


def infinity_cache_bytes(arch: str) -> int:
    """The most that any GPU of the arch has of the cache behind L2."""
    if arch.startswith(("gfx94", "gfx95")):
        return 256 << 20
    return 128 << 20 if arch.startswith(("gfx103", "gfx11", "gfx12")) else 0


def block_shared_bytes(arch: str) -> int:
    """The most shared memory that one block can have."""
    return (160 if arch.startswith("gfx95") else 64) << 10


class ComputeUnit(NamedTuple):
    """What the blocks on one unit share. On RDNA it is a workgroup processor, at wave size 32."""

    waves: int
    """On each SIMD, as are the registers."""
    vector_registers: int
    vector_granule: int
    scalar_registers: int = 0
    """0 where each wave has its own."""
    shared_bytes: int = 128 << 10
    barriers: int = 32
    simds: int = 4


_GCN = ComputeUnit(10, 256, 4, scalar_registers=800, shared_bytes=64 << 10, barriers=16)
_CDNA_2 = _GCN._replace(waves=8, vector_registers=512, vector_granule=8)
_UNITS = (  # the first that matches
    (("gfx95",), _CDNA_2._replace(shared_bytes=160 << 10)),
    (("gfx90a", "gfx94"), _CDNA_2),
    (("gfx9",), _GCN),
    (("gfx101",), ComputeUnit(20, 1024, 8)),
    (("gfx1100", "gfx1101", "gfx1151", "gfx120"), ComputeUnit(16, 1536, 24)),
    (("",), ComputeUnit(16, 1024, 16)),
)


def compute_unit(arch: str) -> ComputeUnit:
    return next(unit for prefixes, unit in _UNITS if arch.startswith(prefixes))
