"""One instruction's text, taken apart."""

import re

from .waves import Fault


class Line:
    """Whoever understands a modifier takes it. One that is left over is an error."""

    def __init__(self, text):
        self.mnemonic, _, rest = text.partition(" ")
        self.name = re.sub(r"_(e32|e64|sdwa)$", "", self.mnemonic)
        *self.operands, last = rest.split(", ")
        self.operands += last.split()[:1]
        self._modifiers = dict(word.partition(":")[::2] for word in last.split()[1:])

    def flag(self, name):
        return self._modifiers.pop(name, None) is not None

    def number(self, name):
        return int(self._modifiers.pop(name, "0"), 0)

    def bits(self, name, default):
        """Such as op_sel:[0,1,0]. Any that are not listed have the default."""
        listed = re.findall("[01]", self._modifiers.pop(name, ""))
        return [*map(int, listed), *[default] * 4]

    def choice(self, name, meanings):
        """What the modifier's value stands for, or None if it is absent."""
        if (value := self._modifiers.pop(name, None)) is not None and value not in meanings:
            raise Fault(f"unknown modifier {name}:{value}")
        return meanings.get(value)

    def expect(self, count):
        if len(self.operands) != count:
            raise Fault(f"expected {count} operands, got {len(self.operands)}")
        return self.operands

    def finish(self):
        if self._modifiers:
            raise Fault(f"unknown modifier {next(iter(self._modifiers))}")
