"""An operator as PyTorch calls it, derived from its declaration."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pydantic_core
import torch
from pydantic import ValidationError
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from miopy import settings
from miopy.errors import MiopyError
from miopy.layout import Layout
from miopy.problems import Backward, Operator, TensorDescriptor
from miopy.problems.declaration import operand_names, output_names, parameter_names
from miopy.problems.losses.loss import Loss
from miopy.torch import kinds

Names = tuple[str, ...]
Tensors = tuple[Tensor, ...]
Values = tuple[Any, ...]
"""A value for each of an Op's `options`."""
Options = Mapping[str, Any]
Layouts = Mapping[str, Layout]
Warn = Callable[[], None]

_BY_POSITION = inspect.Parameter.POSITIONAL_OR_KEYWORD


class Request(NamedTuple):
    """A forward call, but for its tensors."""

    options: tuple[tuple[str, Any], ...]
    """Bytes are the JSON of a value that is no number, string, dtype or tuple of those."""
    widens: bool
    """Whether autocast asks for float32."""
    trains: bool


class BackwardRequest(NamedTuple):
    forward: Request
    operands: tuple[tuple[str, Layout], ...]
    wanted: Names


class Op:
    """A call is the `names` of the operands given, their `tensors`, and the `values` of `options`.

    The methods that take tensors may be traced by torch.compile. Those that take layouts or
    problems may be run on symbols.
    """

    anchors = False
    """Whether to link gradients that depend on no operand to the operands all the same."""
    least_elements = 0
    """A call on fewer goes to PyTorch: see small_calls.py."""
    counts_writes = True
    """Whether autograd learns that an operand is updated. Of running statistics it never does."""
    ours: Callable[..., Any]
    """The function that users call."""

    def __init__(self, operator: type[Operator]) -> None:
        self.operator = operator
        self.name = operator.op
        self.operands = self.operand_names()
        self.outputs = output_names(operator)
        self.differentiable = operator.differentiable
        self.integer_operands = operator.integer_operands
        self.variants: list[tuple[Op, str, bool]] = []
        """Each with the fields of its `VariantOf`. They have this one's signature."""
        self.updates = operator.updated_operands is not Operator.updated_operands
        self._saves = issubclass(operator, Loss)
        self.autocast_devices: Names = ("cpu", "cuda") if self._saves else ()
        """Where autocast makes the result float32."""
        self.signature = self.call_signature()
        self.options = tuple(n for n in self.signature.parameters if n not in self.operands)
        self._by_position = tuple(
            name
            for name, each in self.signature.parameters.items()
            if each.default is each.empty and each.kind is _BY_POSITION
        )
        self.forward_operator: Any = None
        self.backward_operator: Any = None
        self.sources = ""
        """These three come with its registration in `torch.ops.miopy`."""

    def operand_names(self) -> Names:
        return operand_names(self.operator)

    def call_signature(self) -> inspect.Signature:
        """The operands by position, and the parameters by keyword."""
        parameters, fields = list[inspect.Parameter](), self.operator.model_fields
        own = [n for n in parameter_names(self.operator) if not (n == "save" and self._saves)]
        for name in (*self.operands, *own):
            kind = inspect.Parameter.KEYWORD_ONLY if name in own else _BY_POSITION
            default = fields[name].get_default(call_default_factory=True)
            if fields[name].is_required():
                follows = name not in own and any(p.default is not p.empty for p in parameters)
                default = None if follows else inspect.Parameter.empty
            parameters.append(inspect.Parameter(name, kind, default=default))
        return inspect.Signature(parameters)

    def arguments(self, names: Names, tensors: Tensors, values: Values) -> tuple[Any, Any]:
        """The positional and the keyword arguments, as a caller would pass them."""
        keywords = dict(zip((*names, *self.options), (*tensors, *values), strict=True))
        return [keywords.pop(name, None) for name in self._by_position], keywords

    def meant_by(self, names: Names, tensors: Tensors) -> "Op":
        """The variant that takes this call, or else itself."""
        for variant, operand, floats_only in self.variants:
            given = tensors[names.index(operand)] if operand in names else None
            if given is not None and (not floats_only or given.dtype in kinds.FLOATS):
                return variant
        return self

    def is_widened(self, first: Tensor) -> bool:
        """Whether autocast gives a call on this tensor a float32 result."""
        device = first.device.type
        return device in self.autocast_devices and torch.is_autocast_enabled(device)

    def request(self, tensors: Tensors, values: Values, trains: bool) -> Request:
        widens = self.is_widened(tensors[0])
        return Request(tuple(zip(self.options, values, strict=True)), widens, trains)

    def forward(self, request: Request, layouts: Layouts) -> Operator:
        options, widens, trains = request
        fields: dict[str, Any] = {name: layout._asdict() for name, layout in layouts.items()}
        fields |= {"save": trains} if self._saves else {}
        problem = self.problem(fields, dict(options), widens)
        if problem.updates_result:
            raise MiopyError(f"{self.name}: a new tensor holds nothing to blend the result into")
        if trains:  # autograd asks these of one problem, which a recording then stands for
            problem.backward_inputs(), problem.gradient_mismatch()
        return problem

    def backward(self, request: BackwardRequest, layouts: Layouts) -> Backward:
        """Of `layouts`, only those of upstream gradients count."""
        forward_request, operands, wanted = request
        forward = self.forward(forward_request, {name: Layout(*each) for name, each in operands})
        upstream = [f"grad_{name}" for name in self.outputs if f"grad_{name}" in layouts]
        described: dict[str, Any] = {name: layouts[name]._asdict() for name in upstream}
        described |= {f"grad_{name}": self.gradient(forward.arguments[name]) for name in wanted}
        return forward.backward(wanted=(), **described)

    # What a drop-in does in its own way.

    def problem(self, fields: dict[str, Any], options: Options, widens: bool) -> Operator:
        for name, value in options.items():
            fields[name] = pydantic_core.from_json(value) if type(value) is bytes else value
        if widens and fields.get("output_dtype") is None:
            fields["output_dtype"] = "float32"
        return self.operator.model_validate(fields)

    def gradient(self, operand: TensorDescriptor) -> TensorDescriptor | None:
        """The layout of an operand's gradient, unless it is the default."""
        return None

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        """The tensors in a form that the problem takes: as a rule, themselves."""
        return tensors

    def obstacle_in_kind(self, tensors: Sequence[Any]) -> str | None:
        """Why the kernels are not to run, as far as the call cache could not tell."""
        return kinds.obstacle(tensors)

    def obstacle(self, names: Names, tensors: Tensors, values: Values) -> str | None:
        """Any other reason."""
        for name, value in zip(self.options, values, strict=True):
            if isinstance(value, Tensor):
                return f"a tensor as the parameter {name}"
        return None

    def warnings(self, tensors: Tensors, values: Values, declared: str | None) -> list[Warn]:
        return [partial(settings.warn, declared)] if declared else []

    def announce(self, names: Names, tensors: Tensors, values: Values) -> Any:
        """Give the call to whatever has a `__torch_function__`, which may call `ours` again."""
        args, kwargs = self.arguments(names, tensors, values)
        return handle_torch_function(self.ours, tensors, *args, **kwargs)

    def fall_back(self, reason: str, names: Names, tensors: Tensors, values: Values) -> Any:
        """The result without the kernels."""
        if not all(isinstance(t, Tensor) for t in tensors) and has_torch_function(tensors):
            return self.announce(names, tensors, values)  # torch.fx is tracing
        raise self.refusal(reason)

    def fallback(self, reason: str, names: Names, values: Values) -> Callable[..., Any]:
        """The same as a function of tensors, for calls like one that has fallen back."""
        raise self.refusal(reason)

    def rejected(self, error: ValidationError) -> str:
        """The reason to fall back from a problem that is not valid."""
        raise error

    def fall_back_gradients(
        self, reason: str, request: BackwardRequest, tensors: Mapping[str, Tensor]
    ) -> Sequence[Tensor]:
        """The wanted gradients without the kernels, from the backward's inputs."""
        raise self.refusal(reason)

    def refusal(self, reason: str) -> MiopyError:
        return MiopyError(f"{self.name}: miopy.torch.function cannot serve {reason}")


def wanted_of(names: Names, tensors: Sequence[Tensor]) -> Names:
    """The operands whose gradients autograd will ask for."""
    if not torch.is_grad_enabled():
        return ()
    return tuple(name for name, tensor in zip(names, tensors, strict=True) if tensor.requires_grad)
