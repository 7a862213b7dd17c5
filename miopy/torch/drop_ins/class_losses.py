"""The losses on a score for each class."""

from collections.abc import Mapping

import torch
from torch import Tensor

import miopy
from miopy.torch.drop_ins.loss_drop_in import LossDropIn
from miopy.torch.kinds import FLOATS
from miopy.torch.op import Options, Tensors, Values


class ClassLossDropIn(LossDropIn):
    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        input, target = tensors[:2]
        if input.dim() == 1 == target.dim() and target.dtype not in FLOATS and target.shape[0] == 1:
            return (input, target.squeeze(0), *tensors[2:])
        return tensors

    def for_pytorch(self, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        taken, dtype = dict(tensors), tensors["input"].dtype
        if taken["target"].is_floating_point():
            return taken
        if taken["target"].dtype in (torch.int8, torch.uint8, torch.int32):
            taken["target"] = taken["target"].long()
        is_cast = torch.is_autocast_enabled(taken["input"].device.type)
        if "weight" in taken and taken["weight"].dtype != dtype and not is_cast:
            taken["weight"] = taken["weight"].to(dtype)
        return taken


class NLLDropIn(ClassLossDropIn):
    operator, modules = miopy.NLLLoss, (torch.nn.NLLLoss,)
    takes = "input, target, weight, size_average, ignore_index, reduce, reduction"
    anchors = True


class CrossEntropyDropIn(ClassLossDropIn):
    operator, modules = miopy.CrossEntropyLoss, (torch.nn.CrossEntropyLoss,)
    takes = f"{NLLDropIn.takes}, label_smoothing"

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        return "this label_smoothing" if options["label_smoothing"] < 0 else None


class ProbabilityCrossEntropyDropIn(CrossEntropyDropIn):
    operator = miopy.ProbabilityCrossEntropyLoss  # type: ignore[assignment]
    typed_by = ("input", "target", "weight")

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        ignores = options["ignore_index"] >= 0
        return "this ignore_index" if ignores else super().unserved(tensors, options)


class MultiMarginDropIn(ClassLossDropIn):
    operator, modules = miopy.MultiMarginLoss, (torch.nn.MultiMarginLoss,)
    takes = "input, target, p, margin, weight, size_average, reduce, reduction"

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        input, target, *weight = tensors
        is_one_row = input.dim() < 2 or (input.dim() == 2 and input.shape[0] == 1)
        if input.dim() != target.dim() + 1 and is_one_row and target.shape in ((), (1,)):
            return input.reshape(*target.shape, input.numel()), target, *weight
        return tensors
