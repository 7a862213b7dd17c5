"""Branches, barriers, and what only bears on timing and caches.

Such a step returns where each wave goes next, or BARRIER or END. Any other returns None.
"""

import re

import numpy as np

from .operands import reader, writer
from .waves import EXEC, SCC, VCC, Fault, uniform

BARRIER, END = object(), object()

_NUMBER = r"(\d+|0x[0-9a-f]+)"
_WITHOUT_EFFECT = re.compile(
    "|".join(
        (
            rf"s_(nop|clause|sleep|setprio|set_inst_prefetch_distance|waitcnt_depctr) {_NUMBER}",
            r"s_waitcnt( (vm|exp|lgkm)cnt\(\d+\))+",
            rf"s_waitcnt_vscnt null, {_NUMBER}",
            r"s_delay_alu( \|| inst(id0|id1|skip)\(\w+\))+",
            r"s_sendmsg sendmsg\(MSG_DEALLOC_VGPRS\)",
            r"buffer_(wbl2|inv)( sc0)?( sc1)?",
            r"buffer_gl[01]_inv",
        )
    )
)


def _any_lane(waves, first):
    low, high = waves.scalars[first : first + 2]
    return (low | high if waves.lane.size == 64 else low) != 0


_CONDITIONS = {
    "s_branch": lambda waves: True,
    "s_cbranch_scc0": lambda waves: waves.scalars[SCC] == 0,
    "s_cbranch_scc1": lambda waves: waves.scalars[SCC] != 0,
    "s_cbranch_vccz": lambda waves: ~_any_lane(waves, VCC),
    "s_cbranch_vccnz": lambda waves: _any_lane(waves, VCC),
    "s_cbranch_execz": lambda waves: ~_any_lane(waves, EXEC),
    "s_cbranch_execnz": lambda waves: _any_lane(waves, EXEC),
}


def _branch(line):
    (words,), is_taken = line.expect(1), _CONDITIONS[line.name]
    distance = 4 * ((int(words) ^ 0x8000) - 0x8000)
    return lambda waves: np.where(is_taken(waves), waves.pc + distance, waves.pc)


def _call(result, target):
    """Saves the address of the next instruction, and goes to `target` if there is one."""
    save, read = writer(result, "u64"), target and reader(target, "i64")

    def step(waves):
        address = read and read(waves)
        save(waves, uniform(waves.pc, np.uint64))
        return address

    return step


def _trap(waves):
    raise Fault("the kernel trapped")


def decode(line, text):
    """None if the instruction is of another kind."""
    if _WITHOUT_EFFECT.fullmatch(text):
        return lambda waves: None
    match line.name, *line.operands:
        case ("s_barrier",):
            step = lambda waves: BARRIER  # noqa: E731
        case ("s_endpgm",):
            step = lambda waves: END  # noqa: E731
        case ("s_trap", _):
            step = _trap
        case ("s_getpc_b64", result):
            step = _call(result, None)
        case ("s_setpc_b64", target):
            step = _call("null", target)
        case ("s_swappc_b64", result, target):
            step = _call(result, target)
        case (name, _) if name in _CONDITIONS:
            step = _branch(line)
        case _:
            return None
    line.finish()
    return step
