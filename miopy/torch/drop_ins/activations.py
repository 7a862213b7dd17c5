"""`gelu`, `silu`, `glu` and `prelu`."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

import miopy
from miopy.torch import dispatch, in_place, kinds, modes
from miopy.torch.drop_in import DropIn
from miopy.torch.op import Names, Tensors, Values


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return torch.ops.aten.gelu(input, approximate=approximate)  # type: ignore[no-any-return]


def _prelu(input: Tensor, weight: Tensor) -> Tensor:
    return torch.prelu(input, weight)


class ActivationDropIn(DropIn):
    least_elements = 2**24


class GELUDropIn(ActivationDropIn):
    operator, modules = miopy.GELU, (torch.nn.GELU,)
    scripted = _gelu

    @staticmethod
    def function(
        input: Tensor, *, approximate: str = "none", out: Tensor | None = None
    ) -> None: ...

    def arguments(self, names: Names, tensors: Tensors, values: Values) -> tuple[Any, Any]:
        """A `__torch_function__` need not know of `out`."""
        args, kwargs = super().arguments(names, tensors, values)
        return args, {name: v for name, v in kwargs.items() if name != "out" or v is not None}


class SiLUDropIn(ActivationDropIn):
    operator, modules = miopy.SiLU, (torch.nn.SiLU,)

    @staticmethod
    def function(input: Tensor, inplace: bool = False) -> None: ...

    def run(self, names: Names, tensors: Tensors, values: Values) -> Any:
        if not values[0]:
            return dispatch.run(self, names, tensors, (False,))
        if reason := self.obstacle_in_kind(tensors) or self.obstacle(names, tensors, (False,)):
            return self.fall_back(reason, names, tensors, values)
        if not is_dynamo_compiling() and modes.has_observers():
            return self.announce(names, tensors, values)
        return in_place.overwrite(self, tensors[0], (False,))


class GLUDropIn(ActivationDropIn):
    operator, modules = miopy.GLU, (torch.nn.GLU,)

    @staticmethod
    def function(input: Tensor, dim: int = -1) -> None: ...


class PReLUDropIn(ActivationDropIn):
    operator, modules = miopy.PReLU, (torch.nn.PReLU,)
    scripted = _prelu

    @staticmethod
    def function(input: Tensor, weight: Tensor) -> None: ...

    def run(self, names: Names, tensors: Tensors, values: Values) -> Any:
        """Autocast narrows both operands, as it does a matrix product's."""
        may_cast = torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")
        if may_cast and kinds.are_plain(tensors):
            tensors = tuple([each.to(kinds.product_dtype(each)) for each in tensors])
        return dispatch.run(self, names, tensors, values)
