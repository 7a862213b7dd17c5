"""The losses on the distances between rows."""

from collections.abc import Mapping

import torch
from torch import Tensor

import miopy
from miopy.torch.drop_ins.loss_drop_in import LossDropIn, as_numbers
from miopy.torch.op import Options, Tensors, Values


class DistanceDropIn(LossDropIn):
    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        """Rows that are broadcast become views, whose gradients autograd sums back."""
        rows, targets = tensors[: len(self.differentiable)], tensors[len(self.differentiable) :]
        targets = tuple([as_numbers(t.detach() if t.requires_grad else t) for t in targets])
        shapes = [t.shape[:-1] for t in rows] + [t.shape for t in targets]
        if all(len(shape) == len(shapes[0]) for shape in shapes):
            sizes = [[n for n in each if n != 1] or [1] for each in zip(*shapes, strict=True)]
            if all(n == each[0] for each in sizes for n in each):
                common = tuple([each[0] for each in sizes])
                rows = tuple([t if t.shape[:-1] == common else t.expand(*common, -1) for t in rows])
        return rows + targets

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        first, *others = (tensors[name].shape[-1:] for name in self.differentiable)
        return None if all(each == first for each in others) else "rows of two lengths"


class CosineEmbeddingDropIn(DistanceDropIn):
    operator, modules = miopy.CosineEmbeddingLoss, (torch.nn.CosineEmbeddingLoss,)
    takes = "input1, input2, target, margin, size_average, reduce, reduction"
    typed_by = ("input1", "input2")


class TripletMarginDropIn(DistanceDropIn):
    operator, modules = miopy.TripletMarginLoss, (torch.nn.TripletMarginLoss,)
    takes = "anchor, positive, negative, margin, p, eps, swap, size_average, reduce, reduction"
    typed_by = ("anchor", "positive", "negative")
