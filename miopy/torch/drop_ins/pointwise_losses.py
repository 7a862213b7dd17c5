"""The losses that are a formula of one element of each operand."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

import miopy
from miopy.layout import Layout, dense_strides
from miopy.problems import TensorDescriptor
from miopy.problems.losses.pointwise_loss import BROADCAST, NOT_A_DIVERGENCE
from miopy.problems.tensor import dense
from miopy.torch.drop_ins.loss_drop_in import LossDropIn, as_numbers
from miopy.torch.op import BackwardRequest, Names, Op, Options, Tensors, Values


def dim_order(shape: tuple[int, ...], layouts: Sequence[Layout]) -> list[int]:
    """The dims, outermost first, as PyTorch lays out an elementwise result of such tensors.

    The first tensor that tells two dims apart orders them. A dim along which it is broadcast
    tells nothing.
    """
    rank, strides = len(shape), [layout.broadcast_to(shape).strides for layout in layouts]

    def excess(a: int, b: int) -> int:
        return next((s[a] - s[b] for s in strides if s[a] != 0 and s[b] != 0 and s[a] != s[b]), 0)

    order = list(range(rank))
    for start in reversed(range(rank - 1)):
        moving = start
        for other in range(start + 1, rank):
            difference = excess(order[moving], order[other])
            if difference > 0:
                break
            if difference < 0:
                order[moving], order[other] = order[other], order[moving]
                moving = other
    return order


class PointwiseDropIn(LossDropIn):
    laid_out_by: ClassVar[Names] = ("input",)
    """The operands whose layouts PyTorch's result takes after."""

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        return tuple(map(as_numbers, tensors))

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        contiguous = super().output(problem, options, widens)
        if problem.sums_elements:
            return contiguous
        first, *others = (problem.arguments[name].layout for name in self.laid_out_by)
        if self.laid_out_by[0] == "target":  # PyTorch starts from a dense function of it
            first = first._replace(
                strides=dense_strides(first.shape, dim_order(first.shape, [first]))
            )
        return dense(problem.shape, contiguous.dtype, dim_order(problem.shape, [first, *others]))

    def gradients(self, request: BackwardRequest, tensors: dict[str, Tensor]) -> Sequence[Tensor]:
        if "input" in tensors or (slopes := tensors.get("saved")) is None:
            return super().gradients(request, tensors)
        (options, _, _), _, wanted = request
        is_mean = self.parameters(dict(options))["reduction"] == "mean"
        if operand := self.operator.slope_operand:  # type: ignore[attr-defined]
            slopes = torch.where(slopes != 0, tensors[operand], 0)
        gradient = slopes * (tensors["grad_output"] / (slopes.numel() if is_mean else 1))
        signs = dict(zip(self.differentiable, self.operator.slope_signs, strict=False))  # type: ignore[attr-defined]
        return [gradient * signs[name] for name in wanted]


class RegressionDropIn(PointwiseDropIn):
    takes = "input, target, size_average, reduce, reduction, weight"
    typed_by: ClassVar[Names] = ("input", "target")
    laid_out_by: ClassVar[Names] = typed_by

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        input, target = (tensor.shape for tensor in tensors[:2])
        broadcast = [BROADCAST.format(target, input)] if input != target else []
        return broadcast + super().messages(tensors, options)

    def quiet_original(self, operands: Mapping[str, Tensor], options: Options) -> Tensor:
        input, target = torch.broadcast_tensors(operands["input"], operands["target"])  # type: ignore[no-untyped-call]
        return super().quiet_original({"input": input, "target": target}, options)


class WeightedDropIn(RegressionDropIn):
    """PyTorch computes these in several steps, each of which autocast treats on its own."""

    typed_by: ClassVar[Names] = ("input", "target", "weight")
    divides_by_weights = True

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        return "this reduction" if options["reduction"] == "elementwise_mean" else None

    def quiet_original(self, operands: Mapping[str, Tensor], options: Options) -> Tensor:
        parameters, weight = self.parameters(options), operands["weight"]
        losses = super().quiet_original(operands, parameters | {"reduction": "none"}) * weight
        if parameters["reduction"] != "mean":
            return losses if parameters["reduction"] == "none" else losses.sum()
        return losses.sum() / weight.sum() if self.divides_by_weights else losses.mean()


class L1DropIn(RegressionDropIn):
    operator, modules = miopy.L1Loss, (torch.nn.L1Loss,)
    anchors = True

    def call_original(self, names: Names, tensors: Tensors, values: Values) -> Any:
        """The original leaves out `weight` where it meets a `__torch_function__`, as in a graph."""
        if "weight" in names and is_dynamo_compiling():
            super().call_original(names, tensors, values)  # for its errors
            weighted: Any = self.meant_by(names, tensors)
            options = dict(zip(self.options, values, strict=True))
            return weighted.quiet_original(dict(zip(names, tensors, strict=True)), options)
        if "weight" in names and has_torch_function(tensors):
            return Op.announce(self, names, tensors, values)
        return super().call_original(names, tensors, values)


class WeightedL1DropIn(WeightedDropIn, L1DropIn):
    operator = miopy.WeightedL1Loss  # type: ignore[assignment]
    anchors, autocast_name = False, "aten::sum"

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        return super().output(problem, options, widens and problem.sums_elements)


class MSEDropIn(RegressionDropIn):
    operator, modules = miopy.MSELoss, (torch.nn.MSELoss,)


class WeightedMSEDropIn(WeightedDropIn, MSEDropIn):
    operator = miopy.WeightedMSELoss  # type: ignore[assignment]
    autocast_name = "aten::pow.Tensor_Scalar"


class SmoothL1DropIn(RegressionDropIn):
    operator, modules = miopy.SmoothL1Loss, (torch.nn.SmoothL1Loss,)
    takes = "input, target, size_average, reduce, reduction, beta"


class HuberDropIn(RegressionDropIn):
    operator, modules = miopy.HuberLoss, (torch.nn.HuberLoss,)
    takes = "input, target, reduction, delta, weight"
    typed_by: ClassVar[Names] = ("input",)
    laid_out_by = typed_by


class WeightedHuberDropIn(WeightedDropIn, HuberDropIn):
    operator = miopy.WeightedHuberLoss  # type: ignore[assignment]
    typed_by, divides_by_weights = ("input", "weight"), False


class MarginRankingDropIn(PointwiseDropIn):
    operator, modules = miopy.MarginRankingLoss, (torch.nn.MarginRankingLoss,)
    takes = "input1, input2, target, margin, size_average, reduce, reduction"
    typed_by = laid_out_by = ("target", "input1", "input2")


class HingeEmbeddingDropIn(PointwiseDropIn):
    operator, modules = miopy.HingeEmbeddingLoss, (torch.nn.HingeEmbeddingLoss,)
    takes = "input, target, margin, size_average, reduce, reduction"
    laid_out_by = ("target", "input")

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        input, target = super().adapted(tensors, values)
        return input, target.detach() if target.requires_grad else target  # it is only compared


class SoftMarginDropIn(PointwiseDropIn):
    operator, modules = miopy.SoftMarginLoss, (torch.nn.SoftMarginLoss,)
    takes = "input, target, size_average, reduce, reduction"


class ProbabilitiesDropIn(PointwiseDropIn):
    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        return None if tensors["target"].is_floating_point() else "integers as probabilities"


class BCEWithLogitsDropIn(ProbabilitiesDropIn):
    operator, modules = miopy.BCEWithLogitsLoss, (torch.nn.BCEWithLogitsLoss,)
    takes = "input, target, weight, size_average, reduce, reduction, pos_weight"
    typed_by = laid_out_by = ("target",)


class DivergenceDropIn(ProbabilitiesDropIn):
    typed_by = laid_out_by = ("target", "input")

    def unserved(self, tensors: Mapping[str, Tensor], options: Options) -> str | None:
        is_overruled = options["reduction"] == "batchmean" != self.parameters(options)["reduction"]
        return "two reductions" if is_overruled else super().unserved(tensors, options)

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        own = [NOT_A_DIVERGENCE] if options["reduction"] == "mean" else []
        return super().messages(tensors, options) or own

    def quiet_original(self, operands: Mapping[str, Tensor], options: Options) -> Tensor:
        if (parameters := self.parameters(options))["reduction"] != "mean":
            return super().quiet_original(operands, options)
        return super().quiet_original(operands, parameters | {"reduction": "none"}).mean()


class KLDivDropIn(DivergenceDropIn):
    operator, modules = miopy.KLDivLoss, (torch.nn.KLDivLoss,)
    takes = "input, target, size_average, reduce, reduction, log_target"
