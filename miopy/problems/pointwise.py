"""The family of operators that are a formula of one element of each operand."""

import itertools
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from miopy import dtypes
from miopy.accuracy import Answer
from miopy.dtypes import Array, as_float32
from miopy.layout import Layout
from miopy.problems.declaration import (
    Operator,
    inherited_over,
    operand_names,
    output_names,
    parameter_names,
)
from miopy.problems.problem import Operands
from miopy.problems.tensor import TensorDescriptor, dense, expect_float


class Part(NamedTuple):
    """Some elements of a tensor, from the one that lies `start` elements past its first."""

    layout: Layout
    start: int = 0


class Struct(NamedTuple):
    """A struct in a formula's file, and the values of its members in order."""

    name: str
    members: Mapping[str, Any]


class PointwiseOperator(Operator):
    """An operator whose operands broadcast against each other.

    A subclass declares its operands and numeric parameters as fields, in the order that its
    `formula` takes them. The built-in pointwise solvers then serve it.
    """

    formula: ClassVar[Path]
    """The .hip file that defines the struct: see miopy/pointwise.hip."""
    formula_struct: ClassVar[str] = "Formula"
    slope_signs: ClassVar[tuple[int, ...]] = ()
    """Set where each derivative is one small integer times these signs: `save` keeps that."""
    slope_operand: ClassVar[str | None] = None
    """If that integer is 0 or 1, and is multiplied by this operand too, whose gradient it lacks."""
    absent_values: ClassVar[Mapping[str, float]] = {}
    """What the formula takes for an optional operand that is not given. Others are left out."""
    compiled_in: ClassVar[Mapping[str, float]] = {}
    """A value of a parameter that makes the formula so much shorter that it has its own kernels."""
    _engine_fields: ClassVar[tuple[str, ...]] = ("output_dtype",)
    """The parameters that the formula does not take."""

    @staticmethod
    @abstractmethod
    def value(*operands_then_parameters: Any) -> Answer | Sequence[Answer]:
        """The reference for the output, or for each of several, on broadcast float64 operands."""

    @staticmethod
    @abstractmethod
    def derivatives(*operands_then_parameters: Any) -> Sequence[Answer]:
        """The reference for the derivative by each of `differentiable`, output by output."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if inherited_over(cls, "formula") < inherited_over(cls, "slope_signs"):
            cls.slope_signs, cls.slope_operand = (), None  # they were said of another formula

    @classmethod
    def formula_mismatch(cls) -> str | None:
        """Why `formula` cannot be taken to compute this class's reference, if so."""
        references = "value", "derivatives", "evaluate", "reference", "reference_backward"
        for name in (*references, "differentiable"):
            if inherited_over(cls, name) < inherited_over(cls, "formula"):
                return f"{cls.__name__} has its own {name}, but not its own formula"
        return None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Those that the formula takes, with floats as a kernel receives them."""
        names = [name for name in parameter_names(type(self)) if name not in self._engine_fields]
        values = {name: getattr(self, name) for name in names}
        return {name: as_float32(v) if isinstance(v, float) else v for name, v in values.items()}

    @property
    def formula_files(self) -> list[Path]:
        return [self.formula]

    @property
    def struct(self) -> Struct:
        """A subclass may let a parameter that is no number choose among several."""
        return Struct(self.formula_struct, self.parameters)

    def parts(self, name: str, layout: Layout) -> dict[str, Part]:
        """The formula's operands that the operand `name` holds, or its gradient of `layout`."""
        return {name: Part(layout)}

    @cached_property
    def given(self) -> dict[str, Layout]:
        """The formula's operands that some tensor holds."""
        held = (self.parts(name, tensor.layout) for name, tensor in self.arguments.items())
        return {name: part.layout for parts in held for name, part in parts.items()}

    @property
    def formula_operands(self) -> list[str]:
        taken = self.given.keys() | self.absent_values
        return [name for name in operand_names(type(self)) if name in taken]

    @property
    def formula_gradients(self) -> tuple[str, ...]:
        """Those of `formula_operands` by which it has derivatives."""
        return self.differentiable

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape that the operands broadcast to."""
        shapes = {name: layout.shape for name, layout in self.given.items()}
        from_last = itertools.zip_longest(*map(reversed, shapes.values()), fillvalue=1)
        dims = [[size for size in sizes if size != 1] or [1] for sizes in from_last]
        if any(size != first for first, *others in dims for size in others):
            raise ValueError(f"expected shapes that broadcast, got {shapes}")
        return tuple(first for first, *_ in reversed(dims))

    @property
    def order(self) -> list[int]:
        """The dim order of the first operand that is broadcast least."""
        fullest = max(self.given.values(), key=lambda layout: layout.size)
        return fullest.broadcast_to(self.shape).order

    @property
    def sums_elements(self) -> bool:
        """Whether "output" is the sum of its elements' values, times `output_factor`."""
        return False

    @property
    def output_factor(self) -> float:
        return 1.0

    @property
    def divides_by_weights(self) -> bool:
        """Whether that is divided by the sum of the last operand, broadcast. "saved" keeps both."""
        return False

    def check(self) -> None:
        for name, tensor in self.arguments.items():
            if name not in self.integer_operands:
                expect_float(name, tensor)
        dense(self.shape, "float32")  # the broadcast shape has a tensor's limits too

    def default_output(self) -> TensorDescriptor:
        floats = {t.dtype for t in self.arguments.values() if t.dtype in dtypes.FLOATS}
        dtype = floats.pop() if len(floats) == 1 else "float32"
        return dense((), dtype) if self.sums_elements else dense(self.shape, dtype, self.order)

    def may_alias(self, output: str, input: str) -> bool:
        return True

    def backward_inputs(self) -> Operands:
        if not (self._saved and self.slope_signs):
            return super().backward_inputs()
        return self._saved | {n: t for n, t in self.arguments.items() if n == self.slope_operand}

    def _kept_for(self, wanted: Collection[str]) -> Operands:
        return self.arguments if self.slope_operand in wanted else self.backward_inputs()

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        values = self.value(*self._broadcast(arrays), *self.parameters.values())
        first, *others = [values] if isinstance(values, Answer) else values
        if self.sums_elements:
            first = first.summed().scaled(self.output_factor)
        return dict(zip(output_names(type(self)), [first, *others], strict=True))

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        slopes = self.derivatives(*self._broadcast(arrays), *self.parameters.values())
        pairs = itertools.product(output_names(type(self)), self.formula_gradients)
        totals: dict[str, Answer] = {}
        for (output, name), slope in zip(pairs, slopes, strict=True):
            value, terms = slope.scaled(arrays[f"grad_{output}"] * self.output_factor)
            gradient = Answer(np.where(slope.value == 0, 0.0, value), terms)
            totals[name] = totals[name].plus(gradient) if name in totals else gradient
        return {
            f"grad_{name}": self._summed_back(totals[name], layout.shape)
            for name, layout in self.given.items()
            if name in totals
        }

    def _broadcast(self, arrays: Mapping[str, Array]) -> list[Any]:
        given = {n: np.broadcast_to(arrays[n] * 1.0, self.shape) for n in self.given}
        return [given.get(name, self.absent_values.get(name)) for name in self.formula_operands]

    def _summed_back(self, gradient: Answer, shape: tuple[int, ...]) -> Answer:
        if shape == self.shape:
            return gradient
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        summed = gradient.summed(tuple(dim for dim, size in enumerate(padded) if size == 1))
        return Answer(*(np.reshape(part, shape) for part in summed))
