"""The backward problem, which every operator shares."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import SerializeAsAny, field_serializer, field_validator, model_validator

from miopy import dtypes
from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems import names
from miopy.problems.declaration import Operator
from miopy.problems.problem import Operands, Problem
from miopy.problems.tensor import (
    TensorDescriptor,
    dense_like,
    expect_float,
    expect_result,
    expect_shape,
)


def operator_of(data: Any) -> type[Operator]:
    """The class of the operator that `data`, a dumped problem, describes."""
    return names.stored_as(data.get("op") if isinstance(data, dict) else None)


class Backward(Problem):
    """The gradients of `forward`. Make one with `Operator.backward`."""

    op: ClassVar[str] = "backward"
    stored_name: ClassVar[str] = op

    forward: SerializeAsAny[Operator]
    grad_output: TensorDescriptor
    gradients: tuple[tuple[str, TensorDescriptor | None], ...]
    """The name of each gradient wanted, and its descriptor unless that is the default. Those of
    further outputs are upstream gradients, and are here only to be described."""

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
        forward, upstream = self.forward, self.upstream
        for name, tensor in upstream.items():
            expect_float(name, tensor)
            expect_shape(name, tensor, forward.declared_outputs[name.removeprefix("grad_")].shape)
        operands = forward.arguments
        known = {f"grad_{name}": name for name in forward.differentiable if name in operands}
        wanted = {name: tensor for name, tensor in self.gradients if name not in upstream}
        if not wanted:
            raise ValueError(f"wanted: expected some of {list(known.values())}, got none")
        for name, described in wanted.items():
            if name not in known:
                raise ValueError(f"{name}: {forward.op} has the gradients {list(known)}")
            expect_float(known[name], operands[known[name]])
            if described is not None:
                expect_result(name, described, operands[known[name]])
        return self

    @property
    def operator(self) -> Operator:
        return self.forward

    @property
    def upstream(self) -> Operands:
        """The gradient of each float output."""
        described = dict(self.gradients) | {"grad_output": self.grad_output}
        return {
            f"grad_{name}": described.get(f"grad_{name}") or tensor
            for name, tensor in self.forward.declared_outputs.items()
            if tensor.dtype in dtypes.FLOATS
        }

    @property
    def wanted(self) -> list[str]:
        """The operands whose gradients it computes."""
        return [name for name in self.forward.arguments if f"grad_{name}" in self._outputs]

    @property
    def inputs(self) -> Operands:
        updated = self.outputs if self.forward.updates_result else {}
        return self.forward._kept_for(self.wanted) | self.upstream | updated

    @property
    def outputs(self) -> Operands:
        return dict(self._outputs)

    @cached_property
    def _outputs(self) -> Operands:
        described = dict(self.gradients)
        return {
            f"grad_{name}": described[f"grad_{name}"] or dense_like(operand)
            for name, operand in self.forward.arguments.items()
            if f"grad_{name}" in described
        } | self.forward.backward_remakes()

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        answers = self.forward.reference_backward(arrays)
        if self.forward.backward_remakes():
            answers |= self.forward.reference(arrays)
        return {name: answers[name] for name in self.outputs}

    def may_alias(self, output: str, input: str) -> bool:
        # A broadcast operand's gradient takes a launch of its own, which reads the inputs again.
        first, *others = (tensor.shape for tensor in self.forward.arguments.values())
        is_broadcast = self.forward.broadcasts and any(shape != first for shape in others)
        return not is_broadcast and self.forward.may_alias(output, input)
