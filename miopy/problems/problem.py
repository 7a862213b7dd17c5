"""What every problem has: its operands by name, its reference, and its JSON."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import (
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from miopy import symbolic
from miopy.accuracy import Answer
from miopy.arrays import LIBRARIES, is_array
from miopy.dtypes import Array
from miopy.problems.tensor import Frozen, TensorDescriptor

if TYPE_CHECKING:
    from miopy.problems.declaration import Operator

FORMAT_VERSION = 1
SAVED = "saved"
"""The opaque output that a forward leaves for its backward."""

Operands = dict[str, TensorDescriptor]
Derived = TypeVar("Derived")


class Problem(Frozen):
    """Something to compute: an operator, or the backward of one."""

    op: ClassVar[str]
    stored_name: ClassVar[str]
    """What JSON and logged commands call the class: see names.py."""

    @property
    @abstractmethod
    def operator(self) -> "Operator":
        """The forward problem: this one, or the one that this is the backward of."""

    @property
    @abstractmethod
    def inputs(self) -> Operands:
        """The operands that are read. One that is also among `outputs` is updated in place."""

    @property
    @abstractmethod
    def outputs(self) -> Operands:
        """The operands that are written."""

    @abstractmethod
    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        """The exact outputs for float64 or int64 `arrays`, by name. "saved" is not among them."""

    @property
    def operands(self) -> Operands:
        return self.inputs | self.outputs

    def may_alias(self, output: str, input: str) -> bool:
        """Whether these two may be the very same array."""
        return False

    @cached_property
    def key(self) -> str:
        """The problem as JSON, which is quicker to hash and compare than the model."""
        return self.model_dump_json()

    @cached_property
    def _identity(self) -> tuple[type, str]:
        """Two classes may have one name, and so one JSON."""
        return type(self.operator), self.key

    def __getstate__(self) -> dict[Any, Any]:
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": fields}

    @model_serializer(mode="wrap")
    def _add_header(self, fields: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "op": self.stored_name, **fields(self)}

    @model_validator(mode="before")
    @classmethod
    def _check_header(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = dict(data)
        if (version := fields.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"version: expected {FORMAT_VERSION}, got {version!r}")
        if (op := fields.pop("op", cls.stored_name)) != cls.stored_name:
            raise ValueError(f"op: expected {cls.stored_name!r}, got {op!r}")
        return fields

    @field_validator("*", mode="wrap")
    @classmethod
    def _check_number(
        cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        if symbolic.is_recording() and symbolic.holds_symbols(given):
            value = symbolic.unpacked(symbolic.call(_validator(cls, info.field_name), given))
        else:
            value = validate(given)
        if isinstance(value, float):
            if value != value:
                raise ValueError("expected a number, got NaN")
            if is_array(given) and LIBRARIES[type(given)].needs_gradient(given):
                raise ValueError("a parameter gets no gradient, and this one requires it: detach()")
        return value


@functools.lru_cache(1024)
def _validator(model: type[Problem], field: str) -> Callable[[Any], Any]:
    """A field's type and constraints, for a recording to apply to each new value."""
    annotation = model.model_fields[field].rebuild_annotation()
    config = model.model_config | {"defer_build": False}
    return TypeAdapter(annotation, config=config).validator.validate_python


def once_for_each_problem(derive: Callable[[Problem], Derived]) -> Callable[[Problem], Derived]:
    """As `functools.cache`, but the result goes when the problem does, and nothing is hashed."""
    name = f"_{derive.__module__}.{derive.__qualname__}"

    def cached(problem: Problem) -> Derived:
        if name not in vars(problem):
            vars(problem)[name] = derive(problem)
        return vars(problem)[name]  # type: ignore[no-any-return]

    return cached
