"""The base of the losses that are a formula of one element of each operand."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from miopy import dtypes
from miopy.accuracy import Answer, as_float32
from miopy.dtypes import Array
from miopy.problems.command import operand_names
from miopy.problems.loss import Loss
from miopy.problems.problem import Operands
from miopy.problems.tensor import TensorDescriptor, dense, expect_float


def _depth(cls: type, name: str) -> int:
    """How far up its bases a class finds an attribute."""
    return next((i for i, base in enumerate(cls.__mro__) if name in vars(base)), len(cls.__mro__))


class PointwiseLoss(Loss):
    """A loss whose operands broadcast against each other.

    A subclass declares its operands and numeric parameters as fields, in the order that its
    `formula` takes them. The built-in pointwise solvers then serve it.
    """

    formula: ClassVar[Path]
    """The .hip file that defines `struct Loss`."""
    slope_signs: ClassVar[tuple[int, ...]] = ()
    """Set where each derivative is one small integer times these signs: `save` keeps that."""

    @staticmethod
    @abstractmethod
    def value(*operands_then_parameters: Any) -> Answer:
        """The reference for the loss, on broadcast float64 operands."""

    @staticmethod
    @abstractmethod
    def derivatives(*operands_then_parameters: Any) -> Sequence[Answer]:
        """The reference for the derivative by each of `differentiable`."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if _depth(cls, "formula") < _depth(cls, "slope_signs"):
            cls.slope_signs = ()  # they were said of another formula

    @classmethod
    def formula_mismatch(cls) -> str | None:
        """Why `formula` cannot be taken to compute this class's reference, if so."""
        for name in ("value", "derivatives", "differentiable", "reference", "reference_backward"):
            if _depth(cls, name) < _depth(cls, "formula"):
                return f"{cls.__name__} has its own {name}, but not its own formula"
        return None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """A subclass's fields that are no operands, with floats as a kernel receives them."""
        others = {*PointwiseLoss.model_fields, *operand_names(type(self))}
        values = {n: getattr(self, n) for n in type(self).model_fields if n not in others}
        return {name: as_float32(v) if isinstance(v, float) else v for name, v in values.items()}

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape that the operands broadcast to."""
        shapes = {name: tensor.shape for name, tensor in self.arguments.items()}
        from_last = itertools.zip_longest(*map(reversed, shapes.values()), fillvalue=1)
        dims = [set(sizes) - {1} for sizes in from_last]
        if any(len(sizes) > 1 for sizes in dims):
            raise ValueError(f"expected shapes that broadcast, got {shapes}")
        return tuple(max(sizes, default=1) for sizes in reversed(dims))

    @property
    def order(self) -> list[int]:
        """The dim order of the first operand that is broadcast least."""
        fullest = max(self.arguments.values(), key=lambda tensor: tensor.size)
        return fullest.layout.broadcast_to(self.shape).order

    @property
    def saved(self) -> TensorDescriptor | None:
        return dense(self.shape, "int8", self.order) if self.save and self.slope_signs else None

    def check(self) -> None:
        for name, tensor in self.arguments.items():
            if name != "target":
                expect_float(name, tensor)
        dense(self.shape, "float32")  # the broadcast shape has a tensor's limits too

    def default_output(self) -> TensorDescriptor:
        floats = {t.dtype for t in self.arguments.values() if t.dtype in dtypes.FLOATS}
        dtype = floats.pop() if len(floats) == 1 else "float32"
        return (
            dense(self.shape, dtype, self.order) if self.reduction == "none" else dense((), dtype)
        )

    def may_alias(self, output: str, input: str) -> bool:
        return True

    def backward_inputs(self) -> Operands:
        saved = self.saved
        return {"saved": saved} if saved else self.arguments

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        losses = self.value(*self._broadcast(arrays), *self.parameters.values())
        return {"output": self._reduced(losses, math.prod(self.shape))}

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        upstream = arrays["grad_output"] * self._mean_factor(math.prod(self.shape))
        slopes = self.derivatives(*self._broadcast(arrays), *self.parameters.values())
        gradients = {}
        for name, slope in zip(self.differentiable, slopes, strict=True):
            value, terms = slope.scaled(upstream)
            gradient = Answer(np.where(slope.value == 0, 0.0, value), terms)
            gradients[f"grad_{name}"] = self._summed_back(gradient, self.arguments[name].shape)
        return gradients

    def _broadcast(self, arrays: Mapping[str, Array]) -> list[Array]:
        return [np.broadcast_to(arrays[name] * 1.0, self.shape) for name in self.arguments]

    def _summed_back(self, gradient: Answer, shape: tuple[int, ...]) -> Answer:
        if shape == self.shape:
            return gradient
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        summed = gradient.summed(tuple(dim for dim, size in enumerate(padded) if size == 1))
        return Answer(*(np.reshape(part, shape) for part in summed))
