"""What the drop-ins for all losses share, such as the deprecated ways to name a reduction."""

import inspect
from typing import Any, ClassVar

import torch
from torch import Tensor

from miopy import dtypes
from miopy.problems import TensorDescriptor
from miopy.problems.tensor import dense
from miopy.torch.drop_in import DropIn
from miopy.torch.op import Names, Options, Tensors

_LEGACY = ("size_average", "reduce")


def as_numbers(tensor: Tensor) -> Tensor:
    """A target or a weight, in a dtype that the kernels take."""
    if tensor.dtype == torch.bool:
        return tensor.view(torch.uint8)
    return tensor.int() if tensor.dtype == torch.int16 else tensor


def _legacy_reduction(options: Options) -> str | None:
    size_average, reduce = options.get("size_average"), options.get("reduce")
    if size_average is None and reduce is None:
        return None
    return "none" if reduce is False else "sum" if size_average is False else "mean"


class LossDropIn(DropIn):
    takes: ClassVar[str]
    """The function's parameters. Their types and defaults are those of the operator's fields."""
    typed_by: ClassVar[Names] = ("input",)
    """The operands whose dtypes PyTorch's result takes after."""

    def call_signature(self) -> inspect.Signature:
        return inspect.Signature([*map(self._parameter, self.takes.split(", "))])

    def _parameter(self, name: str) -> inspect.Parameter:
        field = self.plain.model_fields.get(name)
        default = (
            None if not field else inspect.Parameter.empty if field.is_required() else field.default
        )
        kind: Any = Tensor if name in self.operands else bool if name in _LEGACY else type(default)
        annotation = kind | None if default is None else kind
        return inspect.Parameter(
            name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
        )

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        given = {t.dtype for name, t in problem.arguments.items() if name in self.typed_by}
        floats = given.intersection(dtypes.FLOATS)
        dtype: Any = floats.pop() if len(floats) == 1 and not widens else "float32"
        return dense(problem.result.shape, dtype)

    def parameters(self, options: Options) -> dict[str, Any]:
        named = "mean" if options["reduction"] == "elementwise_mean" else options["reduction"]
        return super().parameters(options) | {"reduction": _legacy_reduction(options) or named}

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        if reduction := _legacy_reduction(options):
            return [
                "size_average and reduce args will be deprecated, "
                f"please use reduction='{reduction}' instead."
            ]
        if options["reduction"] == "elementwise_mean":
            return [
                "reduction='elementwise_mean' is deprecated. Please use reduction='mean' instead."
            ]
        return []
