"""`softmax` and `log_softmax`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import miopy
from miopy import dtypes
from miopy.problems import TensorDescriptor
from miopy.problems.activations.softmax_operator import IMPLICIT_DIM, default_dim
from miopy.problems.tensor import dense
from miopy.torch.drop_in import DropIn
from miopy.torch.kinds import FLOATS
from miopy.torch.op import BackwardRequest, Options, Tensors, Values


class SoftmaxFamilyDropIn(DropIn):
    autocast_name = "aten::softmax.int"

    @staticmethod
    def function(
        input: Tensor,
        dim: int | None = None,
        _stacklevel: int = 3,
        dtype: torch.dtype | None = None,
    ) -> None: ...

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        # PyTorch converts first. Widening to float32 changes no value, so it needs no copy.
        (input,), dtype = tensors, values[-1]
        if dtype not in FLOATS or (dtype == torch.float32 and input.dtype in FLOATS):
            return tensors
        return tensors if dtype == input.dtype else (input.to(dtype),)

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        dtype = options["dtype"]
        return None if dtype is None or dtype in FLOATS else f"dtype of {dtype}"

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        return [IMPLICIT_DIM.format(self.name)] * (options["dim"] is None)

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        dtype: Any = dtypes.name_of(
            options["dtype"] or ("float32" if widens else problem.input.dtype)
        )
        return dense(problem.input.shape, dtype)

    def gradient(self, operand: TensorDescriptor) -> TensorDescriptor:
        return dense(operand.shape, operand.dtype)

    def gradients(self, request: BackwardRequest, tensors: dict[str, Tensor]) -> Sequence[Tensor]:
        (options, _, _), _, _ = request
        output, upstream, dim = tensors["output"], tensors["grad_output"], dict(options)["dim"]
        if dim is None:
            dim = default_dim(output.dim())
        if self.operator is miopy.LogSoftmax:
            return [upstream - output.exp() * upstream.sum(dim, keepdim=True)]
        return [output * (upstream - (output * upstream).sum(dim, keepdim=True))]


class SoftmaxDropIn(SoftmaxFamilyDropIn):
    operator, modules = miopy.Softmax, (torch.nn.Softmax,)


class LogSoftmaxDropIn(SoftmaxFamilyDropIn):
    operator, modules = miopy.LogSoftmax, (torch.nn.LogSoftmax,)
