"""Loads, stores and atomics."""

import operator
import re

import numpy as np

from .operands import HALVES, TYPES, reader, registers, writer
from .waves import Fault

# What a mnemonic's ending moves. CDNA 3 has the words, RDNA 3 and both archs' ds_ the numbers.
_NARROW = {"ubyte": "u1", "sbyte": "i1", "byte": "u1", "u8": "u1", "i8": "i1", "b8": "u1"}
_NARROW |= {"ushort": "u2", "sshort": "i2", "short": "u2", "u16": "u2", "i16": "i2", "b16": "u2"}
_WORDS = {"dword": 1} | {f"dwordx{n}": n for n in (2, 3, 4, 8, 16)}
_WORDS |= {f"b{32 * n}": n for n in (1, 2, 3, 4, 8, 16)}

_ATOMICS = {"add": operator.add, "sub": operator.sub, "min": np.minimum, "max": np.maximum}
_ATOMICS |= {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ATOMICS |= {"swap": lambda old, new: new}
_CACHE_POLICIES = ("sc0", "sc1", "nt", "glc", "slc", "dlc")
_SPACES = {"global": "global", "flat": "flat", "scratch": "private", "ds": "shared"}


def _address(parts, offset, kind):
    """Reads the sum of some operands and an offset."""
    readers = [reader(*part) for part in parts]
    start = np.full((1, 1), offset).astype(TYPES[kind])
    return lambda waves: sum((read(waves) for read in readers), start)


def _vector_address(line, prefix, vector, scalar):
    offset = line.number("offset")
    if prefix in ("ds", "scratch"):
        return _address([(text, "u32") for text in (vector, *scalar)], offset, "u32")
    if scalar in ([], ["off"]):
        return _address([(vector, "u64")], offset, "u64")
    return _address([(vector, "u32"), (*scalar, "u64")], offset, "u64")


def _unit(line, ending):
    """The dtype and number of what each lane moves, and which half of a register a d16 takes."""
    half = HALVES["d16_hi" in ending] if "d16" in ending else None
    ending = re.sub(r"_?d16(_hi)?_?", "", ending)
    if ending not in _NARROW | _WORDS:
        raise Fault(f"unknown instruction {line.mnemonic}")
    return np.dtype(_NARROW.get(ending, "u4")), _WORDS.get(ending, 1), half


def _load(space, addresses, text, dtype, count, half):
    first = registers(text, count * len(addresses)).first
    writers = [writer(f"v{first + i}", "b32", half) for i in range(count * len(addresses))]

    def step(waves):
        size, read = count * dtype.itemsize, waves.spaces[space].read
        loaded = [read(waves.gather(each(waves)), waves.threads, size) for each in addresses]
        columns = (column for each in loaded for column in each.view(dtype).reshape(-1, count).T)
        for write, column in zip(writers, columns, strict=True):
            write(waves, waves.scatter(column))

    return step


def _store(space, addresses, texts, dtype, count, half):
    places = [registers(text, count) for text in texts]

    def step(waves):
        for address, place in zip(addresses, places, strict=True):
            words = [waves.gather(half.of(word) if half else word) for word in place.words(waves)]
            values = np.stack(words, 1).astype(dtype).view(f"V{count * dtype.itemsize}").ravel()
            waves.spaces[space].write(waves.gather(address(waves)), waves.threads, values)

    return step


def _atomic(line, prefix, name, kind, returns):
    """One lane after another."""
    result = line.operands.pop(0) if returns else "null"
    vector, data, *scalar = line.expect(2 + (prefix == "global"))
    address, combine = _vector_address(line, prefix, vector, scalar), _ATOMICS[name]
    read, write, dtype = reader(data, kind), writer(result, kind), TYPES[kind]

    def step(waves):
        space, cell = waves.spaces[_SPACES[prefix]], f"V{dtype.itemsize}"
        addresses, values = waves.gather(address(waves)), waves.gather(read(waves))
        olds = np.empty_like(values)
        for i in range(values.size):
            place = addresses[i : i + 1], waves.threads[i : i + 1]
            old = olds[i : i + 1] = space.read(*place, dtype.itemsize).view(dtype)
            space.write(*place, combine(old, values[i : i + 1]).view(cell))
        write(waves, waves.scatter(olds))

    return step


def _scalar_load(line, count):
    result, base, offset = line.expect(3)
    first, parts, extra = registers(result, count).first, [(base, "u64")], line.number("offset")
    if offset.startswith(("0x", "-0x")):
        extra += int(offset, 0)
    else:
        parts.append((offset, "u32"))
    address = _address(parts, extra, "u64")

    def step(waves):
        addresses = address(waves) >> 2 << 2
        if addresses.size > 1:  # a wave that is elsewhere may hold anything
            addresses = np.where(waves.active, addresses, addresses[waves.active][0])
        loaded = waves.spaces["global"].read(addresses.ravel(), None, 4 * count)
        words = loaded.view(np.uint32).reshape(-1, count)
        for i in range(count):
            waves.set_scalar(first + i, words[:, i : i + 1].copy())

    return step


def _permute(line):
    """Each lane takes the data of the one that it addresses, or 0 if that one is disabled."""
    result, vector, data = line.expect(3)
    address = _vector_address(line, "ds", vector, [])
    read, write = reader(data, "b32"), writer(result, "b32")

    def step(waves):
        lanes = np.broadcast_to(address(waves) // 4 % waves.lane.size, waves.shape)
        write(waves, np.take_along_axis(np.where(waves.enabled, read(waves), 0), lanes, 1))

    return step


def _move(line, prefix, loads, stride, ending):
    """`stride` is 0, or what ds_read2 and its like multiply their two offsets by."""
    unit = dtype, count, _ = _unit(line, ending)
    values = 2 if stride and not loads else 1
    operands = line.expect(1 + values + (prefix in ("global", "scratch")))
    data = [operands[0]] if loads else operands[1 : 1 + values]
    vector, scalar = operands[loads], operands[1 + values :]
    if stride:
        offsets = (line.number(f"offset{i}") * stride * count * dtype.itemsize for i in (0, 1))
        addresses = [_address([(vector, "u32")], offset, "u32") for offset in offsets]
    else:
        addresses = [_vector_address(line, prefix, vector, scalar)]
    if loads:
        return _load(_SPACES[prefix], addresses, *data, *unit)
    return _store(_SPACES[prefix], addresses, data, *unit)


def _vector(line, policies):
    name, atomics = line.name, "|".join(_ATOMICS)
    if name == "ds_bpermute_b32":
        return _permute(line)
    if m := re.fullmatch(rf"ds_({atomics})(_rtn)?_([iubf](?:32|64))", name):
        return _atomic(line, "ds", m[1], m[3], bool(m[2]))
    if m := re.fullmatch(rf"(global|flat)_atomic_([su]?)({atomics})(_x2|_[iubf](?:32|64))?", name):
        sign = "i" if m[2] == "s" else "u"
        kind = {None: f"{sign}32", "_x2": f"{sign}64"}.get(m[4]) or m[4][1:]
        return _atomic(line, m[1], m[3], kind, "sc0" in policies or "glc" in policies)
    if m := re.fullmatch(r"(\w+?)_(load|read|store|write)(2|_2addr)?(st64|_stride64)?_(\w+)", name):
        return _move(line, m[1], m[2] in ("load", "read"), 64 if m[4] else bool(m[3]), m[5])
    raise Fault(f"unknown instruction {line.mnemonic}")


def is_transfer(line):
    return line.name.startswith("s_load_") or line.name.partition("_")[0] in _SPACES


def decode(line):
    policies = [name for name in _CACHE_POLICIES if line.flag(name)]
    if line.name.startswith("s_load_"):
        return _scalar_load(line, _unit(line, line.name.removeprefix("s_load_"))[1])
    step = _vector(line, policies)
    return lambda waves: step(waves) if waves.threads.size else None
