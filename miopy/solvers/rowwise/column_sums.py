"""The launches that sum each column's terms over all rows, in a fixed order.

The rows are cut into parts. A walk that can sums a part as it goes; else `terms_walk` reads the
inputs again. Then `sums_walk` adds up the parts.
"""

from miopy.plan import Device
from miopy.solvers.indexing import THREADS_PER_UNIT, ceil_div
from miopy.solvers.rowwise.work import Walk, Work

MAX_TERMS = 256
"""A thread adds at most so many terms in a row, which bounds the rounding error."""
MAX_PARTS = 65535
_TERMS_BLOCK, _MEMBERS = 256, 8


def terms_walk(work: Work, device: Device) -> tuple[Walk, int]:
    """The walk, and into how many parts it cuts the rows."""
    vector = work.vector if work.has_contiguous_rows and work.length >= work.vector else 1
    across = abs(work.kept[0].strides[0]) < abs(work.along[0].strides[0]) and vector == 1
    members = 32 if across else _MEMBERS
    tiles = ceil_div(work.length, _TERMS_BLOCK // members * vector)
    filling = ceil_div(device.compute_units * THREADS_PER_UNIT // _TERMS_BLOCK, tiles)
    terms = min(max(ceil_div(work.count, members * filling), 4), MAX_TERMS)
    part_rows = max(members * terms, ceil_div(work.count, MAX_PARTS))
    defines = {
        "BLOCK": _TERMS_BLOCK,
        "MEMBERS": members,
        "VECTOR": vector,
        "ACROSS": across,
        "ALIGNED_ROWS": vector > 1 and not work.is_ragged,
    }
    walk = Walk("column_terms", defines, work.kept, tiles, arguments=[part_rows])
    return walk, max(ceil_div(work.count, part_rows), 1)


def sums_walk(work: Work, parts: int) -> Walk:
    # Few rows, and long ones, make few parts. No figure of the device may decide the kernel.
    block, width = (256, 128) if work.count <= 64 or work.length > 2**14 else (512, 16)
    defines, tiles = {"BLOCK": block, "WIDTH": width}, ceil_div(work.length, width)
    return Walk("column_sums", defines, work.kept, tiles, arguments=[parts])
