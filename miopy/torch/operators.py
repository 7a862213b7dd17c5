"""PyTorch's view of each operator: its arguments, and the dtype and layout of its results.

Whatever is here may be traced by `torch.compile`, or be given tensors of symbolic sizes.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

import miopy
from miopy.layout import dense_strides
from miopy.problems import Backward, Operator
from miopy.problems.declaration import operand_names
from miopy.problems.losses import cross_entropy
from miopy.problems.losses.pointwise_loss import RegressionLoss

Tensors = tuple[Tensor, ...]
OptionValues = tuple[Any, ...]
Shape = Sequence[int]
Result = TypeVar("Result")

FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def dim_order(shape: Shape, tensors: Sequence[Tensor]) -> list[int]:
    """The dims, outermost first, as PyTorch lays out an elementwise result of `tensors`.

    The first tensor that tells two dims apart orders them. A dim along which it is broadcast
    tells nothing.
    """
    rank = len(shape)
    strides = [
        [0] * (rank - t.dim())
        + [s if n != 1 else 0 for n, s in zip(t.shape, t.stride(), strict=True)]
        for t in tensors
    ]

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


def _describe(shape: Shape, order: Sequence[int], dtype: torch.dtype) -> dict[str, Any]:
    return {"shape": tuple(shape), "strides": dense_strides(shape, order), "dtype": dtype}


class Op:
    """An operator as `torch.nn.functional` has it.

    A call is a tuple of tensors, in the order of `operands`, and one of `options`.
    """

    def __init__(self, problem: type[Operator], *options: str) -> None:
        self.problem = problem
        self.name = problem.op
        self.original: Callable[..., Tensor] = getattr(torch.nn.functional, self.name)
        self.operands = operand_names(problem)
        self.options = options
        self.parameters = [name for name in options if name in problem.model_fields]
        """The leading options, which the problem takes as they are."""
        self.differentiable = problem.differentiable
        self.can_save = "save" in problem.model_fields
        self.warns_of_broadcast = False

    def named(self, tensors: Sequence[Result]) -> dict[str, Result]:
        return dict(zip(self.operands[: len(tensors)], tensors, strict=True))

    def keywords(self, options: OptionValues) -> dict[str, Any]:
        return dict(zip(self.options[: len(options)], options, strict=True))

    def adapted(self, tensors: Tensors, options: OptionValues) -> Tensors:
        """The tensors in a form that the problem takes: as a rule, themselves."""
        return tensors

    def wanted(self, tensors: Tensors) -> list[str]:
        """The operands whose gradients autograd will ask for."""
        if not torch.is_grad_enabled():
            return []
        named = self.named(tensors).items()
        return [name for name, t in named if t.requires_grad and name in self.differentiable]

    def dtype(self, tensors: Tensors, options: OptionValues) -> torch.dtype:
        first = tensors[0]
        return torch.float32 if torch.is_autocast_enabled(first.device.type) else first.dtype

    def layout(self, tensors: Tensors, options: OptionValues) -> tuple[Shape, Sequence[int]]:
        """The shape of the result, and its dims from outermost to innermost."""
        return tensors[0].shape, range(tensors[0].dim())

    def gradient_order(self, operand: Tensor) -> Sequence[int]:
        return dim_order(operand.shape, [operand])

    def saved_size(self, tensors: Tensors, options: OptionValues) -> int:
        """The float32 elements of "saved" in a traced graph, where 0 does without it."""
        return 0

    def forward(
        self, tensors: Tensors, options: OptionValues, dtype: torch.dtype, save: bool
    ) -> Operator:
        fields = self.named(tensors) | dict(zip(self.parameters, options, strict=False))
        fields["output"] = _describe(*self.layout(tensors, options), dtype)
        return self.problem.model_validate(fields | ({"save": save} if self.can_save else {}))

    def gradients(self, tensors: Tensors, wanted: Sequence[str]) -> dict[str, dict[str, Any]]:
        """The descriptions of the wanted gradients, by their names in the backward problem."""
        return {
            f"grad_{name}": _describe(t.shape, self.gradient_order(t), t.dtype)
            for name, t in self.named(tensors).items()
            if name in wanted
        }

    @staticmethod
    def backward(forward: Operator, upstream: Tensor, gradients: Mapping[str, Any]) -> Backward:
        return forward.backward(upstream, wanted=(), **gradients)


class PointwiseOp(Op):
    """`typed_by` and `laid_out_by` index the operands that PyTorch's result takes after."""

    def __init__(
        self,
        problem: type[Operator],
        *options: str,
        typed_by: Sequence[int] = (0, 1),
        laid_out_by: Sequence[int] = (0, 1),
    ) -> None:
        super().__init__(problem, "reduction", *options)
        self.warns_of_broadcast = issubclass(problem, RegressionLoss)
        self._typed_by = typed_by
        self._laid_out_by = laid_out_by

    def adapted(self, tensors: Tensors, options: OptionValues) -> Tensors:
        target = tensors[-1]
        if target.dtype == torch.bool:
            return (*tensors[:-1], target.view(torch.uint8))
        return (*tensors[:-1], target.int()) if target.dtype == torch.int16 else tensors

    def dtype(self, tensors: Tensors, options: OptionValues) -> torch.dtype:
        others = [tensors[index].dtype for index in self._typed_by]
        return functools.reduce(torch.promote_types, others, super().dtype(tensors, options))

    def layout(self, tensors: Tensors, options: OptionValues) -> tuple[Shape, Sequence[int]]:
        if options[0] != "none":
            return (), ()
        shape = torch.broadcast_tensors(*tensors)[0].shape  # type: ignore[no-untyped-call]
        leaders = [tensors[index] for index in self._laid_out_by]
        if self._laid_out_by[0]:  # PyTorch starts from a dense function of the target
            target = leaders[0]
            order = dim_order(target.shape, [target])
            leaders[0] = torch.empty_permuted(target.shape, order, device="meta")
        return shape, dim_order(shape, leaders)


class SoftmaxOp(Op):
    def __init__(self, problem: type[Operator]) -> None:
        super().__init__(problem, "dim", "dtype")

    def adapted(self, tensors: Tensors, options: OptionValues) -> Tensors:
        # PyTorch converts first. Widening to float32 changes no value, so it needs no copy.
        (input,), dtype = tensors, options[1]
        if dtype is None or (dtype == torch.float32 and input.dtype in FLOATS):
            return tensors
        return (input.to(dtype),) if dtype in FLOATS and dtype != input.dtype else tensors

    def dtype(self, tensors: Tensors, options: OptionValues) -> torch.dtype:
        if options[1] is not None:
            return options[1]  # type: ignore[no-any-return]
        # The CPU's autocast leaves softmax alone.
        return super().dtype(tensors, options) if tensors[0].is_cuda else tensors[0].dtype

    def gradient_order(self, operand: Tensor) -> Sequence[int]:
        return range(operand.dim())


class ClassOp(Op):
    def __init__(self, problem: type[Operator], *options: str) -> None:
        super().__init__(problem, "reduction", "ignore_index", *options)

    def adapted(self, tensors: Tensors, options: OptionValues) -> Tensors:
        input, target = tensors[:2]
        if input.dim() == 1 == target.dim() and target.shape[0] == 1:
            return (input, target.squeeze(0), *tensors[2:])
        return tensors

    def layout(self, tensors: Tensors, options: OptionValues) -> tuple[Shape, Sequence[int]]:
        shape = tensors[1].shape if options[0] == "none" else ()
        return shape, range(len(shape))

    def saved_size(self, tensors: Tensors, options: OptionValues) -> int:
        input, target = tensors[:2]
        if self.problem is miopy.NLLLoss:
            return int(options[0] == "mean")
        classes = input.shape[min(1, input.dim() - 1)] if input.dim() else 0
        return cross_entropy.saved_size(classes, target.numel())


L1 = PointwiseOp(miopy.L1Loss)
MSE = PointwiseOp(miopy.MSELoss)
SMOOTH_L1 = PointwiseOp(miopy.SmoothL1Loss, "beta")
HUBER = PointwiseOp(miopy.HuberLoss, "delta", typed_by=(0,), laid_out_by=(0,))
MARGIN_RANKING = PointwiseOp(
    miopy.MarginRankingLoss, "margin", typed_by=(0, 1, 2), laid_out_by=(2, 0, 1)
)
HINGE_EMBEDDING = PointwiseOp(miopy.HingeEmbeddingLoss, "margin", typed_by=(0,), laid_out_by=(1, 0))
SOFT_MARGIN = PointwiseOp(miopy.SoftMarginLoss, typed_by=(0,), laid_out_by=(0,))
SOFTMAX = SoftmaxOp(miopy.Softmax)
LOG_SOFTMAX = SoftmaxOp(miopy.LogSoftmax)
NLL = ClassOp(miopy.NLLLoss)
CROSS_ENTROPY = ClassOp(miopy.CrossEntropyLoss, "label_smoothing")

OPS: tuple[Op, ...] = (
    *(L1, MSE, SMOOTH_L1, HUBER, MARGIN_RANKING, HINGE_EMBEDDING, SOFT_MARGIN),
    *(SOFTMAX, LOG_SOFTMAX, NLL, CROSS_ENTROPY),
)
