"""Runs the machine code of gfx942 and gfx1100, with NumPy's arrays for the lanes.

`arithmetic`, `transfers` and `control` define the instructions, after AMD's ISA manuals for CDNA 3
and RDNA 3. `dispatch` sets a kernel's waves up as LLVM's AMDGPU guide describes. Every instruction
is complete before the next begins, and there are no caches: a missing wait or fence does not show.
"""

from .dispatch import Kernel
from .program import Program
from .waves import Fault

__all__ = ["Fault", "Kernel", "Program"]
