"""The descriptor of one operand."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from miopy import arrays, dtypes, symbolic
from miopy.dtypes import DType
from miopy.layout import Layout, dense_strides

MAX_RANK = 8
MAX_BYTES = 2**62

Size = Annotated[int, Field(ge=0, lt=MAX_BYTES)]
Stride = Annotated[int, Field(gt=-MAX_BYTES, lt=MAX_BYTES)]


class Frozen(BaseModel):
    """A model that stays valid: it cannot be changed, and a changed copy is checked again."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return self.model_validate({**given, **(update or {})})

    def model_dump(self, **options: Any) -> dict[str, Any]:
        if symbolic.is_recording():  # pydantic would warn of each symbol
            raise TypeError("a dump cannot be recorded")
        return super().model_dump(**options)


class TensorDescriptor(Frozen):
    """A tensor without its data. Strides count elements, and default to contiguous.

    An array may stand wherever a descriptor is expected.
    """

    shape: Annotated[tuple[Size, ...], Field(max_length=MAX_RANK)]
    dtype: Annotated[DType, BeforeValidator(dtypes.name_of)] = "float32"
    strides: Annotated[tuple[Stride, ...], Field(max_length=MAX_RANK)] = ()

    @model_validator(mode="before")
    @classmethod
    def _describe_array(cls, data: Any) -> Any:
        if arrays.is_array(data):
            return arrays.LIBRARIES[type(data)].view(data).layout._asdict()
        if isinstance(data, dict) and data.get("strides", ()) is None:
            return {name: value for name, value in data.items() if name != "strides"}
        return data

    @field_validator("shape", "strides", mode="wrap")
    @classmethod
    def _keep_symbols(
        cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        if symbolic.is_recording() and isinstance(given, tuple | list):
            least = 0 if info.field_name == "shape" else 1 - MAX_BYTES
            if all(isinstance(n, int) and least <= n < MAX_BYTES for n in given):
                validate(symbolic.current(given))
                return tuple(given)
        return validate(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if math.prod(max(size, 1) for size in self.shape) * self.itemsize >= MAX_BYTES:
            raise ValueError(f"expected under 2^62 bytes, got shape {self.shape}")
        if "strides" not in self.model_fields_set:
            self.__dict__["strides"] = dense_strides(self.shape)
        if len(self.strides) != len(self.shape):
            raise ValueError(f"expected a stride for each dim of {self.shape}, got {self.strides}")
        if self.layout.span.size >= MAX_BYTES:
            raise ValueError(f"expected a span under 2^62 bytes, got strides {self.strides}")
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.dtype)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return dtypes.ITEMSIZES[self.dtype]

    @property
    def is_contiguous(self) -> bool:
        return self.layout.matches(self.layout._replace(strides=dense_strides(self.shape)))


def dense(
    shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None = None
) -> TensorDescriptor:
    """A gap-free tensor with its dims in `order`, outermost first."""
    return TensorDescriptor(shape=shape, dtype=dtype, strides=dense_strides(shape, order))


def dense_like(tensor: TensorDescriptor) -> TensorDescriptor:
    return dense(tensor.shape, tensor.dtype, tensor.layout.order)


def expect_float(name: str, tensor: TensorDescriptor) -> None:
    if tensor.dtype not in dtypes.FLOATS:
        raise ValueError(f"{name}: expected float16, bfloat16 or float32, got {tensor.dtype}")


def expect_shape(name: str, tensor: TensorDescriptor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name}: expected shape {shape}, got {tensor.shape}")


def expect_result(name: str, tensor: TensorDescriptor, default: TensorDescriptor) -> None:
    """A result may differ from its default in its strides, and a float one in its dtype."""
    if default.dtype in dtypes.FLOATS:
        expect_float(name, tensor)
    elif tensor.dtype != default.dtype:
        raise ValueError(f"{name}: expected {default.dtype}, got {tensor.dtype}")
    expect_shape(name, tensor, default.shape)
    if tensor.layout.overlaps_itself():
        raise ValueError(f"{name}: expected strides that do not overlap, got {tensor.strides}")
