"""An ALU instruction's encodings: how its modifiers feed its definition, and take the results."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .arithmetic import DEFINITIONS
from .numerics import fma, unsigned, wide
from .operands import HALVES, TYPES, Field, is_constant, reader, registers, writer
from .waves import Fault, Waves

_SELECTS = {f"BYTE_{i}": Field(8 * i, 8) for i in range(4)}
_SELECTS |= {"WORD_0": HALVES[0], "WORD_1": HALVES[1], "DWORD": None}
_KEEPS_UNUSED = {"UNUSED_PAD": False, "UNUSED_PRESERVE": True}
_KEEPS_HIGH_HALF_ON_GFX9 = re.compile(r"v_(fma|mad|div_fixup|min3|max3|med3)_.16|v_(add|sub)_i16")
_MIXED = {"v_fma_mix_f32": None, "v_fma_mixlo_f16": HALVES[0], "v_fma_mixhi_f16": HALVES[1]}


class Operation(NamedTuple):
    readers: list[Callable]
    compute: Callable
    writers: list[Callable]


def _step(*operations):
    """All sources are read before any result is written."""

    def step(waves):
        values = [each.compute(*[read(waves) for read in each.readers]) for each in operations]
        for each, results in zip(operations, values, strict=True):
            if len(each.writers) == 1:
                each.writers[0](waves, results)
            else:
                for write, result in zip(each.writers, results, strict=True):
                    write(waves, result)

    return step


def _definition(name, line):
    if name not in DEFINITIONS:
        raise Fault(f"unknown instruction {line.mnemonic}")
    return DEFINITIONS[name]


def _clamped(compute, kind):
    """Floats go into [0, 1], and NaN to 0. Integers saturate."""
    if kind.startswith("f"):
        return lambda *sources: np.fmin(np.where((x := compute(*sources)) > 0, x, 0), 1)
    limits = np.iinfo(TYPES[kind])
    return lambda *sources: compute(*(x.astype(np.int64) for x in sources)).clip(
        limits.min, limits.max
    )


def _plain(line, is_gfx9):
    results, sources, compute = _definition(line.name, line)
    shown = iter(line.expect(sum(":" not in kind for kind in (*results, *sources))))

    def operand(kind):
        name, _, kind = kind.rpartition(":")
        return line.operands[0] if name == "result" else name or next(shown), kind

    results, sources = list(map(operand, results)), list(map(operand, sources))
    is_half = [kind.endswith("16") for _, kind in (*sources, results[0])]
    high = line.bits("op_sel", 0) if any(is_half) else [0] * len(is_half)
    readers = [
        reader(*source, line.choice(f"src{i}_sel", _SELECTS) or (HALVES[1] if high[i] else None))
        for i, source in enumerate(sources)
    ]

    field, keeps = line.choice("dst_sel", _SELECTS), line.choice("dst_unused", _KEEPS_UNUSED)
    if field:
        field = field._replace(keeps_the_rest=keeps)
    elif is_half[-1] and (not is_gfx9 or _KEEPS_HIGH_HALF_ON_GFX9.fullmatch(line.name)):
        field = HALVES[high[len(sources)]]
    elif high[len(sources)]:
        raise Fault("unknown modifier op_sel")
    store = Waves.set_every_lane if line.name == "v_writelane_b32" else None
    writers = [writer(*results[0], field, store), *(writer(*each) for each in results[1:])]
    if len(results) == 1 and results[0][1] in TYPES and line.flag("clamp"):
        compute = _clamped(compute, results[0][1])
    return Operation(readers, compute, writers)


def _part(text, kind, high, negated):
    """Reads one of the two values of a packed operand. An inline constant is only the low one."""
    if is_constant(text) and not text.startswith("0x"):
        if high and text != "0":
            raise Fault(f"unknown operand {text}, for a high half")
    elif kind.endswith("32"):
        place = registers(text, 2)
        text = f"{'v' if place.are_vectors else 's'}{place.first + high}"
    field = HALVES[1] if high and kind.endswith("16") else None
    return reader(f"neg({text})" if negated else text, kind, field)


def _packed(line):
    """v_pk_add_f32 and the like: the plain instruction, on two values at once."""
    (kind,), sources, compute = _definition(line.name.replace("_pk_", "_"), line)
    result, *given = line.expect(3 if line.name == "v_pk_mov_b32" else 1 + len(sources))
    selects = line.bits("op_sel", 0), line.bits("op_sel_hi", 1)
    negations = line.bits("neg_lo", 0), line.bits("neg_hi", 0)
    if line.name == "v_pk_mov_b32":
        parts = [[_part(text, kind, selects[0][i], False)] for i, text in enumerate(given)]
    else:
        parts = [
            [_part(text, kind, high[i], negated[i]) for i, text in enumerate(given)]
            for high, negated in zip(selects, negations, strict=True)
        ]
    count, dtype = len(parts[0]), TYPES[kind]

    def both(*values):
        low, high = (unsigned(compute(*x).astype(dtype)) for x in (values[:count], values[count:]))
        return wide(high) << 8 * dtype.itemsize | low

    return Operation([*parts[0], *parts[1]], both, [writer(result, f"b{16 * dtype.itemsize}")])


def _mixed(line):
    """A float32 fma, whose sources may each be a half."""
    result, *given = line.expect(4)
    high, is_half, field = line.bits("op_sel", 0), line.bits("op_sel_hi", 0), _MIXED[line.name]
    readers = [
        reader(text, "f16", HALVES[high[i]]) if is_half[i] else reader(text, "f32")
        for i, text in enumerate(given)
    ]

    def compute(*sources):
        return fma(*(x.astype(np.float32) for x in sources))

    return Operation(readers, compute, [writer(result, "f16" if field else "f32", field)])


def decode(lines, is_gfx9):
    """One instruction, or the two halves of a v_dual."""

    def operation(line):
        if line.name == "v_dual_cndmask_b32":
            line.operands.append("vcc_lo")
        line.name = line.name.replace("v_dual_", "v_")
        if line.name in _MIXED:
            return _mixed(line)
        return _packed(line) if line.name.startswith("v_pk_") else _plain(line, is_gfx9)

    return _step(*map(operation, lines))
