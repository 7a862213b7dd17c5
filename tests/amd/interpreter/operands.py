"""From an operand's text and type to a function that reads or writes it.

A type is one of TYPES, or `mask`: scalar registers with a bit for each lane.
"""

import re
from typing import NamedTuple

import numpy as np

from .spaces import APERTURES
from .waves import ACCUMULATORS, EXEC, M0, SCC, VCC, Fault, Waves, uniform, words_of

TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in zip("buif", "uuif", strict=True)
    for bits in (16, 32, 64)
}
_NAMED = {"vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "m0": (M0, 1)}
_NAMED |= {"exec": (EXEC, 2), "exec_lo": (EXEC, 1), "exec_hi": (EXEC + 1, 1), "scc": (SCC, 1)}


class Field(NamedTuple):
    """Some of a register's bits."""

    shift: int
    bits: int
    keeps_the_rest: bool = True
    """When written. Otherwise the rest becomes zero."""

    def of(self, word, signed=False):
        top = word << (32 - self.bits - self.shift)
        return ((top.view(np.int32) if signed else top) >> (32 - self.bits)).view(np.uint32)

    def placed(self, value, old):
        mask = ((1 << self.bits) - 1) << self.shift
        word = value << self.shift & mask
        return word | old & (mask ^ 0xFFFFFFFF) if self.keeps_the_rest else word


HALVES = Field(0, 16), Field(16, 16)


class Registers(NamedTuple):
    are_vectors: bool
    first: int
    count: int

    def words(self, waves):
        file = waves.vectors if self.are_vectors else waves.scalars
        return file[self.first : self.first + self.count]


def registers(text, count=None):
    if text in _NAMED:
        found = Registers(False, *_NAMED[text])
    elif match := re.fullmatch(r"([sva])(?:(\d+)|\[(\d+):(\d+)\])", text):
        first, last = int(match[2] or match[3]), int(match[2] or match[4])
        found = Registers(
            match[1] != "s", first + ACCUMULATORS * (match[1] == "a"), last - first + 1
        )
    else:
        raise Fault(f"unknown operand {text}")
    if count not in (None, found.count):
        raise Fault(f"expected {count} registers, got the operand {text}")
    return found


def _constant(text, dtype):
    """Its bits, or None if the text is no constant."""
    if text in ("null", "off"):
        return 0
    if match := re.fullmatch(r"src_(shared|private)_base", text):
        return APERTURES[match[1]] << 32
    if re.fullmatch(r"-?\d+\.\d+", text) and (dtype.kind == "f" or dtype.itemsize > 2):
        return int(np.dtype(f"f{dtype.itemsize}").type(text).view(f"u{dtype.itemsize}"))
    if re.fullmatch(r"-?(\d+|0x[0-9a-f]+)", text):
        value = int(text, 0)
        if text.startswith("0x") and dtype.itemsize == 8:  # a literal has only 32 bits
            value = {"f": value << 32, "i": (value ^ 2**31) - 2**31, "u": value}[dtype.kind]
        return value % 2 ** max(32, 8 * dtype.itemsize)
    return None


def is_constant(text):
    return _constant(text, TYPES["b32"]) is not None


def _bits(text, dtype):
    """Reads an operand's one or two whole words."""
    if (constant := _constant(text, dtype)) is not None:
        value = uniform(constant, np.uint64 if dtype.itemsize == 8 else np.uint32)
        return lambda waves: value
    if text == "lane":
        return lambda waves: waves.lane
    are_vectors, first, count = place = registers(text, 2 if dtype.itemsize == 8 else 1)
    if count == 1:
        return (lambda w: w.vectors[first]) if are_vectors else (lambda w: w.scalars[first])

    def pair(waves):
        low, high = place.words(waves)
        return high.astype(np.uint64) << 32 | low

    return pair


def _then(read, change):
    return lambda waves: change(read(waves))


def reader(text, kind, field=None):
    if kind == "mask":
        if text in ("0", "-1"):
            return lambda waves: np.full(waves.lane.shape, text == "-1")
        first = registers(text).first
        return lambda waves: waves.lanes(first)

    dtype, negated, extends = TYPES[kind], False, False
    if match := re.fullmatch(r"neg\((.*)\)|-([|sv].*)", text):
        text, negated = match[1] or match[2], True
    if absolute := re.fullmatch(r"\|(.*)\|", text):
        text = absolute[1]
    if match := re.fullmatch(r"sext\((.*)\)", text):
        text, extends = match[1], True
    read, sign = _bits(text, dtype), 1 << (8 * dtype.itemsize - 1)
    if field:
        read = _then(read, lambda word: field.of(word, extends))
    if dtype.itemsize == 2:
        read = _then(read, lambda word: word.astype(np.uint16))
    if absolute:
        read = _then(read, lambda bits: bits & (sign - 1))
    if negated:
        read = _then(read, lambda bits: bits ^ sign)
    return read if dtype.kind == "u" else lambda waves: read(waves).view(dtype)


def writer(text, kind, field=None, store=None):
    if text == "null":
        return lambda waves, value: None
    if kind == "mask":
        first = registers(text).first

        def write_mask(waves, lanes):
            for index, word in enumerate(words_of(lanes & waves.enabled), first):
                waves.set_scalar(index, word)

        return write_mask

    dtype = TYPES[kind]
    are_vectors, first, count = place = registers(text, 2 if dtype.itemsize == 8 else 1)
    store = store or (Waves.set_vector if are_vectors else Waves.set_scalar)
    unsigned = np.dtype(f"u{dtype.itemsize}")

    def write(waves, value):
        bits = value.astype(dtype, copy=False).view(unsigned)
        word = bits.astype(np.uint32, copy=False)
        store(waves, first, field.placed(word, *place.words(waves)) if field else word)
        if count == 2:
            store(waves, first + 1, (bits >> 32).astype(np.uint32))

    return write
