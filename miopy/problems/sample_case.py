"""How an operator declares a case for the conformance suite: a shape and a few changes."""

from collections.abc import Callable
from typing import Any, Final

from miopy.dtypes import DType
from miopy.layout import channels_last_order, dense_strides
from miopy.problems.tensor import TensorDescriptor, dense

FP16: Final = "float16"
BFP16: Final = "bfloat16"
FP32: Final = "float32"
BACKWARD: Final = True

Change = Callable[[TensorDescriptor], TensorDescriptor]


def _restrided(strides: Callable[[TensorDescriptor], Any]) -> Change:
    return lambda tensor: tensor.model_copy(update={"strides": tuple(strides(tensor))})


def _dims(tensor: TensorDescriptor) -> list[int]:
    return list(range(len(tensor.shape)))


transposed = _restrided(lambda t: dense_strides(t.shape, _dims(t)[::-1]))
channels_last = _restrided(lambda t: dense_strides(t.shape, channels_last_order(len(t.shape))))
heads_transposed = _restrided(lambda t: dense_strides(t.shape, (0, 2, 1, 3)))
flipped = _restrided(lambda t: (-stride for stride in t.strides))
upside_down = _restrided(lambda t: (-s if dim == 0 else s for dim, s in enumerate(t.strides)))
stepped = _restrided(lambda t: (2 * stride for stride in t.strides))


def padded(by: int) -> Change:
    """Rows that lie `by` elements apart."""
    return _restrided(lambda t: dense_strides([*t.shape[:-1], *(n + by for n in t.shape[-1:])]))


def repeated(*dims: int) -> Change:
    """A stride of 0 along `dims`, or along all."""
    return _restrided(
        lambda t: (s * (d not in dims) if dims else 0 for d, s in enumerate(t.strides))
    )


def shaped(*shape: int) -> Change:
    return lambda tensor: dense(shape, tensor.dtype)


def last_dims(count: int, dtype: DType | None = None) -> Change:
    return lambda tensor: dense(tensor.shape[-count:], dtype or tensor.dtype)


def of_channels(dtype: DType | None = None) -> Change:
    return lambda tensor: dense(tensor.shape[1:2], dtype or tensor.dtype)


def typed(dtype: DType) -> Change:
    return lambda tensor: tensor.model_copy(update={"dtype": dtype})


class SampleCase:
    """A first operand's shape and dtype, and `changes` to the usual problem around that.

    A change is a field's value, or a `Change` to the operands in one role: `every`, `first` and
    `last` of the operator's own, the `results` of either direction, and the `upstream` gradient.
    An optional operand's field takes a `Change` of the first operand. `axis` goes to an operator's
    `dim`, if it has one. `wanted` names a backward's gradients. With `any_choices`, the Full tier
    varies its literals and switches too.
    """

    def __init__(
        self,
        label: str,
        shape: tuple[int, ...],
        dtype: DType,
        backward: bool = False,
        *,
        more_configs: int = 0,
        smoke: bool = True,
        any_choices: bool = False,
        axis: int | None = None,
        **changes: Any,
    ) -> None:
        self.label = label
        self.shape = shape
        self.dtype = dtype
        self.backward = backward
        self.more_configs = more_configs
        self.smoke = smoke
        self.any_choices = any_choices
        self.axis = axis
        self.changes = changes
