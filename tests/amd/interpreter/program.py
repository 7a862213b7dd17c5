"""Running waves through a list of instructions."""

import functools

import numpy as np

from . import alu, control, transfers
from .line import Line
from .waves import Fault


@functools.lru_cache(1 << 16)
def _decode(text, is_gfx9):
    """A function that does to some waves what the instruction does."""
    lines = [Line(part) for part in text.split(" :: ")]
    if step := control.decode(lines[0], text):
        return step
    is_transfer = transfers.is_transfer(lines[0])
    step = transfers.decode(lines[0]) if is_transfer else alu.decode(lines, is_gfx9)
    for line in lines:
        line.finish()
    return step


class Program:
    """`instructions` maps an address to its text and size. Each is decoded when it is reached."""

    def __init__(self, instructions, arch):
        self._instructions = instructions
        self._is_gfx9 = arch.startswith("gfx9")

    def run(self, waves, entry, waves_a_block):
        """The waves that are furthest behind go first, so that those that parted meet again."""
        places = np.full(waves.active.shape, entry)
        ended, waiting = np.zeros((2, *places.shape), bool)
        while not ended.all():
            arrived = (ended | waiting).reshape(-1, waves_a_block).all(1, keepdims=True)
            waiting &= ~arrived.repeat(waves_a_block, 0)
            ready = ~(ended | waiting)
            waves.pc = int(places[ready].min())
            active = ready & (places == waves.pc)
            if not np.array_equal(active, waves.active):
                waves.activate(active)
            outcome = self._advance(waves, set(places[ready & ~active].tolist()))
            if outcome is control.BARRIER:
                waiting |= active
            elif outcome is control.END:
                ended |= active
            places = np.where(
                active, outcome if isinstance(outcome, np.ndarray) else waves.pc, places
            )

    @np.errstate(all="ignore")
    def _advance(self, waves, others):
        """Up to a branch, a barrier or the end, or to where other waves are."""
        outcome = None
        while outcome is None and waves.pc not in others:
            if waves.pc not in self._instructions:
                raise Fault(f"no instruction starts at {waves.pc:#x}")
            text, size = self._instructions[waves.pc]
            waves.pc += size
            try:
                outcome = _decode(text, self._is_gfx9)(waves)
            except Fault as fault:
                raise Fault(f"{fault}, in `{text}`") from None
        return outcome
