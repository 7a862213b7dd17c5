"""The layouts of a problem's outputs, where PyTorch's sizes may be symbolic.

The declaration runs on miopy's own symbols, which stand for example sizes. What they record is then
worked out on PyTorch's, so that each comparison becomes a guard of the graph.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from pydantic_core import SchemaValidator
from torch import SymInt, Tensor

from miopy.arrays.library import checked_dtype
from miopy.arrays.torch_private import examples_of
from miopy.layout import Layout
from miopy.problems import Problem
from miopy.symbolic import Recording, Variables
from miopy.torch import schema
from miopy.torch.op import Layouts, Names

Posed = TypeVar("Posed", bound=Problem)
Operands = tuple[tuple[str, Layout], ...]

_UNKNOWN_SIZE = 4099
"""The example for a size that depends on data: neither 0 nor 1, as PyTorch assumes too."""
_LIMIT = re.compile(r"\(-?\d{10,}\)")
"""A comparison with such a constant is left to the launch: it would bound a free size."""


def operands_of(names: Names, tensors: Sequence[Tensor]) -> Operands:
    return tuple(
        (name, Layout(tuple(tensor.shape), tensor.stride(), checked_dtype(tensor.dtype)))
        for name, tensor in zip(names, tensors, strict=True)
    )


class _Recorded(dict[str, Any]):
    """The value of each of a recording's variables, computed when it is first asked for."""

    def __init__(self, variables: Variables, inputs: dict[str, Any]) -> None:
        super().__init__(inputs)
        self._variables = variables

    def __missing__(self, name: str) -> Any:
        if name in self._variables.constants:
            constant = self._variables.constants[name]
            if isinstance(getattr(constant, "__self__", None), SchemaValidator):
                return lambda number: number  # a parameter's constraints are the launch's too
            return torch.sym_min if constant is min else constant
        text = re.sub(r"^not (.*)", r"\1 == 0", self._variables.expressions[name].text)
        return self.setdefault(name, self.evaluate(text))

    def evaluate(self, text: str) -> Any:
        return eval(text, {}, self)

    def guard(self, name: str, expected: Any) -> None:
        from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

        if not isinstance(expected, bool):
            bool(self[name] == expected)
        elif not _LIMIT.search(self._variables.expressions[name].text):
            (guard_or_true if expected else guard_or_false)(self[name])


def _pose(pose: Callable[[Any, Layouts], Posed], form: Any, integers: Any, floats: Any) -> Posed:
    request, operands = schema.filled(form, iter(integers), iter(floats))
    return pose(request, {name: Layout(*layout) for name, layout in operands})


_pose_once = functools.lru_cache(1024)(_pose)


def _examples(integers: list[Any]) -> Iterator[tuple[int, ...]]:
    """The usual ones; then others, as a size that depends on data may have to equal a known one."""
    yield (usual := tuple(examples_of(integers, _UNKNOWN_SIZE)))
    others = (tuple(examples_of(integers, unknown)) for unknown in dict.fromkeys(usual))
    yield from (each for each in others if each != usual)


class Sketch:
    """A call's problem, for `examples` of its symbolic integers."""

    def __init__(self, pose: Callable[[Any, Layouts], Any], request: Any, operands: Operands):
        self._integers: list[Any] = []
        floats: list[float] = []
        form = schema.form_of((request, operands), self._integers, floats)
        self._pose = functools.partial(_pose, pose, form, floats=floats)
        errors = []
        for examples in _examples(self._integers):
            self._examples = examples
            try:
                self.problem = _pose_once(pose, form, examples, tuple(floats))
                return
            except ValidationError as error:
                errors.append(error)
        raise errors[0]

    def outputs(self) -> dict[str, Layout]:
        inputs = {f"n{at}": n for at, n in enumerate(self._integers) if isinstance(n, SymInt)}
        if inputs:
            try:
                return self._symbolic_outputs(inputs)
            except (AttributeError, TypeError):  # a use that symbols lack: a graph for each size
                list(map(int, inputs.values()))
        return {name: tensor.layout for name, tensor in self.problem.outputs.items()}

    def _symbolic_outputs(self, inputs: dict[str, SymInt]) -> dict[str, Layout]:
        variables = Variables()
        recording = Recording(variables)
        with recording.active():
            named = ((f"n{at}", n) for at, n in enumerate(self._examples))
            symbols = [recording.symbol(name, n) if name in inputs else n for name, n in named]
            layouts = {name: t.layout for name, t in self._pose(symbols).outputs.items()}
        recorded = _Recorded(variables, inputs)
        for name, expected in recording.guards.items():
            recorded.guard(name, expected)
        return {n: recorded.evaluate(recording.spell(each, [])) for n, each in layouts.items()}
