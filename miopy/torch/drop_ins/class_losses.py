"""`nll_loss` and `cross_entropy`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import miopy
from miopy.problems import TensorDescriptor
from miopy.problems.tensor import dense
from miopy.torch.drop_ins.reductions import LossDropIn
from miopy.torch.kinds import FLOATS
from miopy.torch.op import Options, Tensors, Values


class ClassLossDropIn(LossDropIn):
    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        input, target = tensors[:2]
        if input.dim() == 1 == target.dim() and target.dtype not in FLOATS and target.shape[0] == 1:
            return (input, target.squeeze(0), *tensors[2:])
        return tensors

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        return dense(problem.result.shape, "float32" if widens else problem.input.dtype)

    def for_pytorch(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        taken, dtype = dict(tensors), tensors["input"].dtype
        if taken["target"].dtype in (torch.int8, torch.uint8, torch.int32):
            taken["target"] = taken["target"].long()
        is_cast = torch.is_autocast_enabled(taken["input"].device.type)
        if "weight" in taken and taken["weight"].dtype != dtype and not is_cast:
            taken["weight"] = taken["weight"].to(dtype)
        return taken


class NLLDropIn(ClassLossDropIn):
    operator, modules = miopy.NLLLoss, (torch.nn.NLLLoss,)
    anchors = True

    @staticmethod
    def function(
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None: ...


class CrossEntropyDropIn(ClassLossDropIn):
    operator, modules = miopy.CrossEntropyLoss, (torch.nn.CrossEntropyLoss,)

    @staticmethod
    def function(
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None: ...

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        if tensors["target"].dtype in FLOATS and tensors["target"].dim() == tensors["input"].dim():
            return "probability targets"
        return "this label_smoothing" if options["label_smoothing"] < 0 else None
