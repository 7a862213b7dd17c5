"""The registers of the waves that run together."""

import functools

import numpy as np

POISON = 0x7FDE7FAD
"""NaN as a float and in each half, and far from any offset that a kernel could mean."""
VCC, M0, EXEC, SCC = 106, 124, 126, 128
"""Their places among the scalar registers."""
ACCUMULATORS = 256
"""Where a0 lies among the vector registers."""


class Fault(Exception):
    """The code has done what no kernel may, or what the interpreter does not know."""


def uniform(value, dtype=np.uint32):
    """The same in every wave and lane."""
    return np.full((1, 1), value, dtype)


def words_of(lanes):
    """A truth value for each lane, as the one or two scalar registers that hold them."""
    words = np.packbits(lanes, axis=1, bitorder="little").view(np.uint32)
    return [words[:, i : i + 1] for i in range(words.shape[1])]


class Waves:
    """Whole blocks. A register is an array that broadcasts to waves x lanes, and is never changed
    in place. Only the `active` waves are at the current instruction, so only they are written.
    """

    def __init__(self, count, size):
        self.shape = count, size
        self.lane = np.arange(size, dtype=np.uint32)[None]
        self.scalars = [uniform(POISON)] * (SCC + 1)
        self.vectors = [uniform(POISON)] * (2 * ACCUMULATORS)
        self.spaces = {}
        """The memories that they reach, by name."""
        self.pc = 0
        """The address of the next instruction."""
        self.activate(np.ones((count, 1), bool))

    def activate(self, active):
        self.active, self._all_active = active, active.all()
        self._forget_lanes()

    def _forget_lanes(self):
        for name in ("enabled", "_all_enabled", "threads"):
            vars(self).pop(name, None)

    def lanes(self, first):
        """The bits of the lane mask that starts at a scalar register."""
        words = self.scalars[first : first + self.shape[1] // 32]
        words = np.concatenate(np.broadcast_arrays(*words), axis=1) if words[1:] else words[0]
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(bool)

    @functools.cached_property
    def enabled(self):
        """The lanes that a vector instruction works on."""
        return self.lanes(EXEC) & self.active

    @functools.cached_property
    def _all_enabled(self):
        return self.enabled.all()

    @functools.cached_property
    def threads(self):
        """The enabled lanes' numbers, counting through the waves."""
        return np.flatnonzero(self.enabled)

    def gather(self, values):
        """One for each of `threads`."""
        values = np.broadcast_to(values, self.shape).ravel()
        return values if self._all_enabled else values[self.threads]

    def scatter(self, values):
        """The reverse of `gather`."""
        if self._all_enabled:
            return np.ascontiguousarray(values).reshape(self.shape)
        spread = np.zeros(self.shape, values.dtype)
        spread.ravel()[self.threads] = values
        return spread

    def set_scalar(self, index, word):
        old = self.scalars[index]
        self.scalars[index] = word if self._all_active else np.where(self.active, word, old)
        if EXEC <= index <= EXEC + 1:
            self._forget_lanes()

    def set_vector(self, index, word):
        old = self.vectors[index]
        self.vectors[index] = word if self._all_enabled else np.where(self.enabled, word, old)

    def set_every_lane(self, index, word):
        self.vectors[index] = np.where(self.active, word, self.vectors[index])
