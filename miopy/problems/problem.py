"""What every problem declares, and the backward problem that every operator shares."""

import math
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import (
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from miopy import dtypes, settings
from miopy.accuracy import Answer
from miopy.arrays import LIBRARIES, is_array
from miopy.dtypes import Array, FloatDType
from miopy.errors import MiopyError
from miopy.problems.tensor import (
    Frozen,
    TensorDescriptor,
    dense,
    expect_float,
    expect_result,
    expect_shape,
)

FORMAT_VERSION = 1
OPERATORS: dict[str, type["Operator"]] = {}
"""Each operator by its `op`, as far as plugins have been loaded."""
_unregistered: dict[str, weakref.WeakSet[type["Operator"]]] = {}

Operands = dict[str, TensorDescriptor]


class Problem(Frozen):
    """Something to compute: an operator, or the backward of one."""

    op: ClassVar[str]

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

    @model_serializer(mode="wrap")
    def _add_header(self, fields: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "op": self.op, **fields(self)}

    @model_validator(mode="before")
    @classmethod
    def _check_header(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = dict(data)
        if (version := fields.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"version: expected {FORMAT_VERSION}, got {version!r}")
        if (op := fields.pop("op", cls.op)) != cls.op:
            raise ValueError(f"op: expected {cls.op!r}, got {op!r}")
        return fields

    @field_validator("*", mode="wrap")
    @classmethod
    def _check_float(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(given)
        if isinstance(value, float):
            if math.isnan(value):
                raise ValueError("expected a number, got NaN")
            if is_array(given) and LIBRARIES[type(given)].needs_gradient(given):
                raise ValueError("a parameter gets no gradient, and this one requires it: detach()")
        return value


class Operator(Problem):
    """A forward problem. Its descriptor fields are its operands; the others are parameters.

    Defining a subclass with an `op` registers it. One that inherits an `op`, or repeats another's,
    goes by its module and name instead.
    """

    beta_api: ClassVar[bool] = False
    """Whether MIOPY_BETA_API=0 refuses this operator."""
    differentiable: ClassVar[tuple[str, ...]] = ()
    """The operands that have a gradient."""

    output: TensorDescriptor | None = Field(None, description="The result's layout and dtype.")
    output_dtype: FloatDType | None = Field(None, description="The result's dtype.")

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        for name, field in cls.model_fields.items():
            if name == "version" or field.exclude:
                raise MiopyError(
                    f"{cls.__name__}.{name}: a problem is cached and stored by its JSON, so no "
                    'field may be excluded from that or be named "version"'
                )
        if not hasattr(cls, "op"):
            return
        path = f"{cls.__module__}.{cls.__qualname__}"
        if "op" in vars(cls):
            if OPERATORS.setdefault(cls.op, cls) is cls:
                return
            settings.warn(
                f"{path} is not registered: "
                f"{OPERATORS[cls.op].__module__} already has an operator named {cls.op!r}"
            )
        # Under another class's name, its JSON and its tuning records would be taken for that one's.
        cls.op = path
        _unregistered.setdefault(path, weakref.WeakSet()).add(cls)

    @field_validator("output_dtype", mode="before")
    @classmethod
    def _name_dtype(cls, dtype: object) -> str | None:
        return None if dtype is None else dtypes.name_of(dtype)

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        """The usual operands around a first one, for the command line and generated tests."""
        fields = cls.model_fields.items()
        return {name: first for name, field in fields if field.annotation is TensorDescriptor}

    def check(self) -> None:
        """Raise ValueError if the operands do not fit together."""

    def default_output(self) -> TensorDescriptor:
        """The result unless it is described: by default, like the first operand."""
        first = next(iter(self.arguments.values()))
        return dense(first.shape, first.dtype, first.layout.order)

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Valid random values for the operand `name`, of the forward or the backward."""
        return rng.standard_normal(shape, dtype=np.float32)

    def is_undefined(self, arrays: Mapping[str, Array]) -> bool:
        """Whether NaN is the right result for these valid operands, as for a mean of nothing."""
        return not all(tensor.size for tensor in self.arguments.values())

    def backward_inputs(self) -> Operands:
        """What the backward reads besides `grad_output`: operands or outputs of this problem."""
        return self.arguments

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        """The exact gradient of each differentiable operand, named "grad_" and the operand."""
        raise NotImplementedError(f"{self.op} has no backward")

    @property
    def operator(self) -> "Operator":
        return self

    @property
    def arguments(self) -> Operands:
        """The descriptor fields, `output` aside."""
        fields = {name: getattr(self, name) for name in type(self).model_fields if name != "output"}
        return {name: v for name, v in fields.items() if isinstance(v, TensorDescriptor)}

    @cached_property
    def result(self) -> TensorDescriptor:
        """The descriptor of "output", whether it was given or not."""
        if self.output is not None:
            return self.output
        default = self.default_output()
        if self.output_dtype in (None, default.dtype):
            return default
        return default.model_copy(update={"dtype": self.output_dtype})

    @property
    def inputs(self) -> Operands:
        return self.arguments

    @property
    def outputs(self) -> Operands:
        return {"output": self.result}

    @property
    def updates_result(self) -> bool:
        """Whether results, gradients too, are blended into what their arrays held."""
        return False

    def backward(
        self, grad_output: Any = None, wanted: Iterable[str] | None = None, **gradients: Any
    ) -> "Backward":
        """The problem of this one's gradients.

        `grad_output` describes the upstream gradient, by default like the output. `wanted` names
        the operands that need a gradient, by default all the float ones that have one. A keyword
        such as `grad_input=` describes one of them, by default dense in its operand's dim order.
        """
        operands = self.arguments
        if wanted is None:
            wanted = [n for n in self.differentiable if operands[n].dtype in dtypes.FLOATS]
        names = [wanted] if isinstance(wanted, str) else wanted
        described = {f"grad_{name.removeprefix('grad_')}": None for name in names} | gradients
        upstream = self.result if grad_output is None else grad_output
        return Backward.model_validate(
            {"forward": self, "grad_output": upstream, "gradients": described}
        )

    @model_validator(mode="after")
    def _check_operands(self) -> Self:
        self.check()
        if self.output is not None:
            expect_result("output", self.output, self.default_output().shape)
            if self.output_dtype not in (None, self.output.dtype):
                raise ValueError(f"output: expected {self.output_dtype}, got {self.output.dtype}")
        return self


class Backward(Problem):
    """The gradients of `forward`. Make one with `Operator.backward`."""

    op: ClassVar[str] = "backward"

    forward: SerializeAsAny[Operator]
    grad_output: TensorDescriptor
    gradients: tuple[tuple[str, TensorDescriptor | None], ...]
    """The name of each gradient wanted, and its descriptor unless that is the default."""

    @field_validator("forward", mode="before")
    @classmethod
    def _pick_operator(cls, data: Any) -> Any:
        return data if isinstance(data, Operator) else operator_of(data).model_validate(data)

    @field_validator("gradients", mode="before")
    @classmethod
    def _as_pairs(cls, data: Any) -> Any:
        return tuple(sorted(data.items())) if isinstance(data, dict) else data

    @field_serializer("gradients")
    def _as_mapping(self, gradients: Any) -> dict[str, TensorDescriptor | None]:
        return dict(gradients)

    @model_validator(mode="after")
    def _check_gradients(self) -> Self:
        expect_float("grad_output", self.grad_output)
        expect_shape("grad_output", self.grad_output, self.forward.result.shape)
        known = {f"grad_{name}": name for name in self.forward.differentiable}
        if not self.gradients:
            raise ValueError(f"wanted: expected some of {list(known.values())}, got none")
        for name, described in self.gradients:
            if name not in known:
                raise ValueError(f"{name}: {self.forward.op} has the gradients {list(known)}")
            operand = self.forward.arguments[known[name]]
            expect_float(known[name], operand)
            if described is not None:
                expect_result(name, described, operand.shape)
        return self

    @property
    def operator(self) -> Operator:
        return self.forward

    @property
    def inputs(self) -> Operands:
        updated = self.outputs if self.forward.updates_result else {}
        return {**self.forward.backward_inputs(), "grad_output": self.grad_output, **updated}

    @property
    def outputs(self) -> Operands:
        described = dict(self.gradients)
        return {
            f"grad_{name}": described[f"grad_{name}"]
            or dense(operand.shape, operand.dtype, operand.layout.order)
            for name, operand in self.forward.arguments.items()
            if f"grad_{name}" in described
        }

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        answers = self.forward.reference_backward(arrays)
        return {name: answers[name] for name in self.outputs}

    def may_alias(self, output: str, input: str) -> bool:
        # A broadcast operand's gradient takes a launch of its own, which reads the inputs again.
        shapes = {tensor.shape for tensor in self.forward.arguments.values()}
        return len(shapes) == 1 and self.forward.may_alias(output, input)


def operator_of(data: Any) -> type[Operator]:
    """The class of the operator that `data`, a dumped problem, describes."""
    op = data.get("op") if isinstance(data, dict) else None
    if isinstance(op, str) and op in OPERATORS:
        return OPERATORS[op]
    classes = list(_unregistered.get(op, ())) if isinstance(op, str) else []
    if len(classes) > 1:
        raise ValueError(f"op: several classes are named {op!r}; give each an op of its own")
    if not classes:
        raise ValueError(f"op: expected one of {', '.join(OPERATORS)}, got {op!r}")
    return classes[0]
