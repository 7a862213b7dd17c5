"""The losses on the distances between rows."""

from collections.abc import Mapping

import torch
from torch import SymInt, Tensor

import miopy
from miopy.torch.drop_ins.loss_drop_in import LossDropIn, as_numbers
from miopy.torch.op import Options, Tensors, Values


def _is_one(size: int) -> bool:
    """One that depends on data is taken not to be."""
    if not (torch.compiler.is_compiling() or isinstance(size, SymInt)):
        return size == 1
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(size == 1)


def _broadcast(rows: Tensor, shapes: list[torch.Size]) -> Tensor:
    """Sizes that do not fit each other are left for the problem to refuse."""
    for dim in range(rows.dim() - 1):
        for shape in shapes:
            if _is_one(rows.shape[dim]) and not _is_one(shape[dim]):
                rows = rows.expand([shape[dim] if d == dim else -1 for d in range(rows.dim())])
    return rows


class DistanceDropIn(LossDropIn):
    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        """Rows that are broadcast become views, whose gradients autograd sums back."""
        rows, targets = tensors[: len(self.differentiable)], tensors[len(self.differentiable) :]
        targets = tuple([as_numbers(t.detach() if t.requires_grad else t) for t in targets])
        shapes = [t.shape[:-1] for t in rows] + [t.shape for t in targets]
        if all(len(shape) == len(shapes[0]) for shape in shapes):
            rows = tuple([_broadcast(t, shapes) for t in rows])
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
