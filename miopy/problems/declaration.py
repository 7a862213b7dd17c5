"""The declaration of an operator, from which all else about it is derived."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self, get_args

import numpy as np
from pydantic import Field, field_validator, model_validator

from miopy import dtypes
from miopy.accuracy import Answer
from miopy.dtypes import Array, FloatDType
from miopy.errors import MiopyError
from miopy.problems import names
from miopy.problems.problem import SAVED, Operands, Problem
from miopy.problems.tensor import TensorDescriptor, dense_like, expect_result

if TYPE_CHECKING:
    from miopy.problems.backward import Backward
    from miopy.problems.sample_case import SampleCase

_IS_OUTPUT = "an output"
Output = Annotated[TensorDescriptor | None, _IS_OUTPUT]
"""The type of a field that names an output, and may describe it. Its default is None."""


class VariantOf(NamedTuple):
    """The calls of another operator's function that mean new mathematics: those with `operand`."""

    of: type["Operator"]
    operand: str
    floats_only: bool = False


class Operator(Problem):
    """A forward problem. Its descriptor fields are its operands; the others are parameters.

    Defining a subclass with an `op` registers it.
    """

    beta_api: ClassVar[bool] = False
    """Whether MIOPY_BETA_API=0 refuses this operator."""
    differentiable: ClassVar[tuple[str, ...]] = ()
    """The operands that have a gradient."""
    integer_operands: ClassVar[tuple[str, ...]] = ("target",)
    """Those that need not be floats."""
    variant_of: ClassVar[VariantOf | None] = None
    """Set where PyTorch has one function for this operator and another."""
    call_signature: ClassVar[str] = ""
    """The fields that its function takes, as in "input, dim, *, dtype=output_dtype"."""
    peer: ClassVar[str | Callable[..., Any] | None] = None
    """The PyTorch function that `miopy bench` compares it with, or its dotted name."""
    broadcasts: ClassVar[bool] = True
    """Whether operands of different shapes are taken to be broadcast against each other."""
    sampled_on: ClassVar[tuple[str, ...]] = ()
    """If set in a family, the members that share its sample cases among them in miopy's tests."""

    output: Output = Field(None, description="The result's layout and dtype.")
    output_dtype: FloatDType | None = Field(None, description="The result's dtype.")

    # What a subclass may define.

    @classmethod
    def operands_for(cls, first: TensorDescriptor) -> Operands:
        """The usual operands around a first one, for the command line and generated tests."""
        fields = cls.model_fields.items()
        return {name: first for name, field in fields if field.annotation is TensorDescriptor}

    @classmethod
    def sample_cases(cls) -> Iterable["SampleCase"]:
        """Cases for the conformance suite, such as a kernel's edges, besides those of the bases."""
        return ()

    @classmethod
    def training_case(cls, first: TensorDescriptor) -> Self:
        """The problem as a model would pose it, for the benchmark."""
        saving = {"save": True} if "save" in cls.model_fields else {}
        return cls.model_validate({**cls.operands_for(first), **saving})

    def check(self) -> None:
        """Raise ValueError if the operands do not fit together."""

    def caller_warning(self) -> str | None:
        """What its function warns of, at each call."""
        return None

    def spellings(self) -> list[dict[str, Any]]:
        """Each way to give some parameters that means this very problem, the plainest first."""
        return [{}]

    def default_output(self) -> TensorDescriptor:
        """The result unless it is described: by default, like the first operand."""
        return dense_like(next(iter(self.arguments.values())))

    def default_outputs(self) -> Operands:
        """The same for each `Output` field. One that is left out is not computed."""
        return dict.fromkeys(output_names(type(self)), self.default_output())

    def default_saved(self) -> TensorDescriptor | None:
        """What the forward leaves for the backward, if anything."""
        return None

    def updated_operands(self) -> tuple[str, ...]:
        """The operands that the forward reads and then overwrites."""
        return ()

    def sample(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Valid random values for the operand `name`, of the forward or the backward."""
        return rng.standard_normal(shape, dtype=np.float32)

    def is_undefined(self, arrays: Mapping[str, Array]) -> bool:
        """Whether NaN is the right result for these valid operands, as for a mean of nothing."""
        return not all(tensor.size for tensor in self.arguments.values())

    def backward_inputs(self) -> Operands:
        """What the backward reads besides upstream gradients: operands or outputs of this one."""
        updated = self.updated_operands()
        return {n: t for n, t in self.arguments.items() if n not in updated} | self._saved

    def backward_remakes(self) -> Operands:
        """The outputs that the backward writes again, so that nobody has to keep them."""
        return {}

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        """The exact gradient of each differentiable operand, named "grad_" and the operand."""
        raise NotImplementedError(f"{self.op} has no backward")

    def twin_gradients(self) -> dict[str, str]:
        """Each operand whose gradient is the same as an earlier one's, with that one."""
        return {}

    def gradient_mismatch(self) -> str | None:
        """Why the backward is not the gradient of this forward, if so."""
        return None

    @property
    def updates_result(self) -> bool:
        """Whether results, gradients too, are blended into what their arrays held."""
        return False

    # What follows from that.

    @property
    def operator(self) -> "Operator":
        return self

    def _kept_for(self, wanted: Collection[str]) -> Operands:
        """What a backward reads that gives these operands' gradients."""
        return self.backward_inputs()

    @property
    def arguments(self) -> Operands:
        """The descriptor fields that are given, outputs aside."""
        return dict(self._arguments)

    @cached_property
    def _arguments(self) -> Operands:
        outputs, fields = output_names(type(self)), type(self).model_fields
        values = {name: getattr(self, name) for name in fields if name not in outputs}
        return {name: v for name, v in values.items() if isinstance(v, TensorDescriptor)}

    @cached_property
    def declared_outputs(self) -> Operands:
        """The descriptor of each `Output` field, whether it was given or not."""
        outputs = {n: getattr(self, n) or usual for n, usual in self.default_outputs().items()}
        if self.output_dtype not in (None, outputs["output"].dtype):
            outputs["output"] = outputs["output"].model_copy(update={"dtype": self.output_dtype})
        return outputs

    @cached_property
    def _saved(self) -> Operands:
        return {SAVED: saved} if (saved := self.default_saved()) else {}

    @property
    def result(self) -> TensorDescriptor:
        return self.declared_outputs["output"]

    @property
    def inputs(self) -> Operands:
        return self._arguments | (self.declared_outputs if self.updates_result else {})

    @property
    def outputs(self) -> Operands:
        updated = {n: self._arguments[n] for n in self.updated_operands() if n in self._arguments}
        return self.declared_outputs | updated | self._saved

    def backward(
        self, grad_output: Any = None, wanted: Iterable[str] | None = None, **gradients: Any
    ) -> "Backward":
        """The problem of this one's gradients.

        `grad_output` describes the upstream gradient, by default like the output. `wanted` names
        the operands that need a gradient, by default all the float ones that have one. A keyword
        such as `grad_input=` describes one of them, by default dense in its operand's dim order;
        or the upstream gradient of a further output.
        """
        from miopy.problems.backward import Backward

        if wanted is None:
            floats = {n for n, tensor in self._arguments.items() if tensor.dtype in dtypes.FLOATS}
            wanted = [name for name in self.differentiable if name in floats]
        named = [wanted] if isinstance(wanted, str) else wanted
        described = {f"grad_{name.removeprefix('grad_')}": None for name in named} | gradients
        upstream = self.result if grad_output is None else grad_output
        return Backward.model_validate(
            {"forward": self, "grad_output": upstream, "gradients": described}
        )

    def _meaning(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields} | self.spellings()[0]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(tuple(self._meaning().values()))

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        for name, field in cls.model_fields.items():
            if name == "version" or field.exclude:
                raise MiopyError(
                    f"{cls.__name__}.{name}: a problem is cached and stored by its JSON, so no "
                    'field may be excluded from that or be named "version"'
                )
        if hasattr(cls, "op"):
            names.register(cls)

    @field_validator("output_dtype", mode="before")
    @classmethod
    def _name_dtype(cls, dtype: object) -> str | None:
        return None if dtype is None else dtypes.name_of(dtype)

    @model_validator(mode="after")
    def _check_operands(self) -> Self:
        self.check()
        for name in self.updated_operands():
            if tensor := self._arguments.get(name):
                expect_result(name, tensor, tensor)
        for name in output_names(type(self)):
            if described := getattr(self, name):
                if name not in (defaults := self.default_outputs()):
                    raise ValueError(f"{name}: this {self.op} has no such output")
                expect_result(name, described, defaults[name])
        if self.output and self.output_dtype not in (None, self.output.dtype):
            raise ValueError(f"output: expected {self.output_dtype}, got {self.output.dtype}")
        if (
            self.output_dtype
            and (own := self.default_outputs()["output"].dtype) not in dtypes.FLOATS
        ):
            raise ValueError(f"output_dtype: expected none, since the output is {own}")
        return self


@functools.lru_cache(1024)
def output_names(operator: type[Operator]) -> tuple[str, ...]:
    fields = operator.model_fields.items()
    return tuple(n for n, field in fields if n == "output" or _IS_OUTPUT in field.metadata)


@functools.lru_cache(1024)
def operand_names(operator: type[Operator]) -> tuple[str, ...]:
    """The descriptor fields, optional ones too, outputs aside."""
    return tuple(
        name
        for name, field in operator.model_fields.items()
        if TensorDescriptor in (field.annotation, *get_args(field.annotation))
        and name not in output_names(operator)
    )


def parameter_names(operator: type[Operator]) -> list[str]:
    tensors = (*operand_names(operator), *output_names(operator))
    return [name for name in operator.model_fields if name not in tensors]


def own_parameter_names(operator: type[Operator]) -> list[str]:
    """Those of its mathematics, which a function of it takes."""
    return [name for name in parameter_names(operator) if name not in ("output_dtype", "save")]


def variants(operator: type[Operator]) -> dict[type[Operator], VariantOf]:
    """The built-in operators that some calls of this one's function mean."""
    declared = ((each, each.variant_of) for each in names.BUILT_IN.values())
    return {each: variant for each, variant in declared if variant and variant.of is operator}


def function_operands(operator: type[Operator]) -> tuple[str, ...]:
    """Its operands, and then those that only its variants have."""
    further = (variant.operand for variant in variants(operator).values())
    return tuple(dict.fromkeys([*operand_names(operator), *further]))


def inherited_over(cls: type, name: str) -> int:
    """How far up its bases a class finds an attribute."""
    return next((i for i, base in enumerate(cls.__mro__) if name in vars(base)), len(cls.__mro__))


def is_written_for(operator: type[Operator], formula: str) -> bool:
    """A formula says nothing of a subclass of the concrete operator that it was written for."""
    heirs = operator.__mro__[1 : inherited_over(operator, formula) + 1]
    return not any(hasattr(base, "op") for base in heirs)
