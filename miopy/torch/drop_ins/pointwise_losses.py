"""The losses that are a formula of one element of each operand."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

import miopy
from miopy import dtypes
from miopy.layout import Layout, dense_strides
from miopy.problems import TensorDescriptor
from miopy.problems.losses.pointwise_loss import BROADCAST
from miopy.problems.tensor import dense
from miopy.torch.drop_ins.reductions import LossDropIn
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
    typed_by: ClassVar[Names] = ("input",)
    """The operands whose dtypes PyTorch's result takes after."""
    laid_out_by: ClassVar[Names] = ("input",)
    """And those whose layouts it does."""

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        target = tensors[-1]
        if target.dtype == torch.bool:
            return (*tensors[:-1], target.view(torch.uint8))
        return (*tensors[:-1], target.int()) if target.dtype == torch.int16 else tensors

    def output(self, problem: Any, options: Options, widens: bool) -> TensorDescriptor:
        operands = problem.arguments
        floats = {operands[name].dtype for name in self.typed_by}.intersection(dtypes.FLOATS)
        dtype: Any = floats.pop() if len(floats) == 1 and not widens else "float32"
        if problem.sums_elements:
            return dense((), dtype)
        first, *others = (operands[name].layout for name in self.laid_out_by)
        if self.laid_out_by[0] == "target":  # PyTorch starts from a dense function of it
            first = first._replace(
                strides=dense_strides(first.shape, dim_order(first.shape, [first]))
            )
        return dense(problem.shape, dtype, dim_order(problem.shape, [first, *others]))

    def gradients(self, request: BackwardRequest, tensors: dict[str, Tensor]) -> Sequence[Tensor]:
        if (slopes := tensors.get("saved")) is None:
            return super().gradients(request, tensors)
        (options, _, _), _, wanted = request
        is_mean = self.parameters(dict(options))["reduction"] == "mean"
        gradient = slopes * (tensors["grad_output"] / (slopes.numel() if is_mean else 1))
        signs = dict(zip(self.differentiable, self.operator.slope_signs, strict=True))  # type: ignore[attr-defined]
        return [gradient * signs[name] for name in wanted]


class RegressionDropIn(PointwiseDropIn):
    typed_by: ClassVar[Names] = ("input", "target")
    laid_out_by: ClassVar[Names] = typed_by

    @staticmethod
    def function(
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
    ) -> None: ...

    def obstacle_in_option(self, name: str) -> str:
        return "element weights" if name == "weight" else super().obstacle_in_option(name)

    def messages(self, tensors: Tensors, options: Options) -> list[str]:
        input, target = (tensor.shape for tensor in tensors)
        broadcast = [BROADCAST.format(target, input)] if input != target else []
        return broadcast + super().messages(tensors, options)

    def quiet_original(self, operands: Mapping[str, Tensor], options: Options) -> Tensor:
        input, target = torch.broadcast_tensors(*operands.values())  # type: ignore[no-untyped-call]
        return super().quiet_original({"input": input, "target": target}, options)


class L1DropIn(RegressionDropIn):
    operator, modules = miopy.L1Loss, (torch.nn.L1Loss,)
    anchors = True

    def call_original(self, names: Names, tensors: Tensors, values: Values) -> Any:
        if values[-1] is None or is_dynamo_compiling() or not has_torch_function(tensors):
            return super().call_original(names, tensors, values)
        return Op.announce(self, names, tensors, values)  # the original would leave out `weight`


class MSEDropIn(RegressionDropIn):
    operator, modules = miopy.MSELoss, (torch.nn.MSELoss,)


class SmoothL1DropIn(RegressionDropIn):
    operator, modules = miopy.SmoothL1Loss, (torch.nn.SmoothL1Loss,)

    @staticmethod
    def function(  # type: ignore[override]
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        beta: float = 1.0,
    ) -> None: ...


class HuberDropIn(RegressionDropIn):
    operator, modules = miopy.HuberLoss, (torch.nn.HuberLoss,)
    typed_by = laid_out_by = ("input",)

    @staticmethod
    def function(  # type: ignore[override]
        input: Tensor,
        target: Tensor,
        reduction: str = "mean",
        delta: float = 1.0,
        weight: Tensor | None = None,
    ) -> None: ...


class MarginRankingDropIn(PointwiseDropIn):
    operator, modules = miopy.MarginRankingLoss, (torch.nn.MarginRankingLoss,)
    typed_by = laid_out_by = ("target", "input1", "input2")

    @staticmethod
    def function(
        input1: Tensor,
        input2: Tensor,
        target: Tensor,
        margin: float = 0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None: ...


class HingeEmbeddingDropIn(PointwiseDropIn):
    operator, modules = miopy.HingeEmbeddingLoss, (torch.nn.HingeEmbeddingLoss,)
    laid_out_by = ("target", "input")

    @staticmethod
    def function(
        input: Tensor,
        target: Tensor,
        margin: float = 1.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None: ...

    def adapted(self, tensors: Tensors, values: Values) -> Tensors:
        input, target = super().adapted(tensors, values)
        return input, target.detach() if target.requires_grad else target  # it is only compared


class SoftMarginDropIn(PointwiseDropIn):
    operator, modules = miopy.SoftMarginLoss, (torch.nn.SoftMarginLoss,)

    @staticmethod
    def function(
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None: ...
