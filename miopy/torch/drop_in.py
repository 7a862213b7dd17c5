"""The base of the drop-ins, with a method for each kind of quirk that PyTorch has."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import SymFloat, SymInt, Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from miopy import settings
from miopy.arrays.torch_private import has_kernel
from miopy.problems import Operator, TensorDescriptor
from miopy.problems.declaration import function_operands
from miopy.torch import custom_ops, dispatch, functions, modes
from miopy.torch.fallback import OpWithFallback
from miopy.torch.op import Names, Options, Tensors, Values, Warn
from miopy.torch.proxies import FunctionProxy, in_place_of

DROP_INS: dict[str, "DropIn"] = {}
"""By the function's name. A variant's is among the `variants` of one of these."""

_PYTORCH_TAKES: dict[Any, tuple[type, ...]] = {
    int: (int, SymInt),
    float: (float, int, bool, SymFloat, SymInt),
    Sequence[int]: (tuple,),
    Tensor: (),
}
"""By a parameter's annotation. Any other stands for itself."""


def _types_of(annotation: Any) -> tuple[type, ...]:
    is_union = isinstance(annotation, types.UnionType)
    choices = typing.get_args(annotation) if is_union else [annotation]
    return tuple(kind for each in choices for kind in _PYTORCH_TAKES.get(each, (each,)))


class DropIn(OpWithFallback):
    """A subclass that names its `operator` is the drop-in for the function of that `op`.

    It gives that function's signature as `function`, and overrides PyTorch's quirks. Those that
    take tensors are asked once for a family, so they may depend on a size or a number only where
    the problem is then refused, or has a `caller_warning`.

    A variant's is a subclass of the drop-in whose function it shares.
    """

    operator: type[Operator]
    function: ClassVar[Callable[..., Any]]
    """Only its signature is used. An argument that is no field is for the subclass to heed."""
    modules: ClassVar[tuple[type[torch.nn.Module], ...]]
    caller: ClassVar[str] = "forward"
    """PyTorch's modules that call the function, and their method that does."""
    scripted: ClassVar[Callable[..., Any] | None] = None
    """What TorchScript is to compile, where PyTorch's function has no source."""
    run: ClassVar[Callable[..., Any]] = dispatch.run
    """A subclass may first change what is called, as no cached call can."""
    autocast_name: ClassVar[str] = ""
    """ATen's operator, where PyTorch's release or the device decides whether autocast widens it."""

    def __init_subclass__(cls) -> None:
        if "operator" in vars(cls):
            made = cls(cls.operator)
            if variant := cls.operator.variant_of:
                plain = DROP_INS[variant.of.op]
                plain.variants.append((made, variant.operand, variant.floats_only))
                made.ours = plain.ours
            else:
                made.ours = made.stand_in(cls.run, "miopy.torch.functional")
                DROP_INS[made.name] = made

    def __init__(self, operator: type[Operator]) -> None:
        self.plain = operator.variant_of.of if operator.variant_of else operator
        """The operator whose `op` names the function."""
        super().__init__(operator, inspect.unwrap(getattr(torch.nn.functional, self.plain.op)))
        self._fields = tuple(operator.model_fields)
        self._is_builtin = inspect.isbuiltin(self.original)
        self._types = [_types_of(self.signature.parameters[n].annotation) for n in self.options]
        if self.autocast_name:
            keys = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
            self.autocast_devices = tuple(
                d for d in keys if has_kernel(self.autocast_name, keys[d])
            )
        custom_ops.register(self, self.name)

    def stand_in(self, run: Callable[..., Any], module: str) -> Callable[..., Tensor]:
        """A function for `module` that is equal to PyTorch's, as a subclass's tables need."""
        made = functions.define(self, run, module)
        return in_place_of(self.original, made, module, type(self).scripted)

    def operand_names(self) -> Names:
        return function_operands(self.plain)

    def call_signature(self) -> inspect.Signature:
        return inspect.signature(type(self).function)

    # PyTorch's quirks.

    def parameters(self, options: Options) -> dict[str, Any]:
        """The problem's."""
        return {name: v for name, v in options.items() if name in self._fields}

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        """PyTorch's layout and dtype for the result of a problem that describes none."""
        result: TensorDescriptor = problem.result
        return result.model_copy(update={"dtype": "float32"}) if widens else result

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        """What PyTorch's function does for these arguments, and the operator does not."""
        return None

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        """PyTorch's warnings, in its words, since users' filters match on them."""
        return []

    def quiet_original(self, operands: Mapping[str, Tensor], options: Options) -> Tensor:
        result: Tensor = self.original(**operands, **self.parameters(options))
        return result

    # What follows from those.

    def problem(self, fields: dict[str, Any], options: Options, widens: bool) -> Operator:
        fields |= self.parameters(options)
        output = self.output(self.operator.model_validate(fields), options, widens)
        return self.operator.model_validate(fields | {"output": output})

    def obstacle(self, names: Names, tensors: Tensors, values: Values) -> str | None:
        if reason := super().obstacle(names, tensors, values):
            return reason
        for name, value, taken in zip(self.options, values, self._types, strict=True):
            items = value if type(value) is tuple else ()
            is_taken = type(value) in taken and all(type(n) in (int, SymInt) for n in items)
            if not is_taken or value != value:
                return f"this {name}"
        named = dict(zip(names, tensors, strict=True))
        return self.unserved(named, dict(zip(self.options, values, strict=True)))

    def announce(self, names: Names, tensors: Tensors, values: Values) -> Any:
        with modes.resuming(self.original, self.ours):
            return self.call_original(names, tensors, values)

    def call_original(self, names: Names, tensors: Tensors, values: Values) -> Any:
        """A builtin would give a `__torch_function__` itself, and not the patch in its place."""
        if self._is_builtin and not is_dynamo_compiling() and self.is_counted_elsewhere(tensors):
            args, kwargs = self.arguments(names, tensors, values)
            patched = getattr(torch.nn.functional, self.plain.op)
            return handle_torch_function(patched, tensors, *args, **kwargs)
        return super().call_original(names, tensors, values)

    def is_counted_elsewhere(self, tensors: Tensors) -> bool:
        """Under a patch a `__torch_function__` calls us once more, and that call is counted."""
        current = getattr(torch.nn.functional, self.plain.op)
        return has_torch_function(tensors) and isinstance(current, FunctionProxy)

    def warnings(self, tensors: Tensors, values: Values, declared: str | None) -> list[Warn]:
        options = dict(zip(self.options, values, strict=True))
        further = options.get("_stacklevel", 3) - 3
        messages = self.messages(tensors, options)
        return [partial(settings.warn, message, UserWarning, further) for message in messages]
