"""The reference's NumPy formulas, run in float64 on the device that holds the data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

from miopy.accuracy import mismatches
from miopy.errors import VerificationError
from miopy.problems import Problem
from miopy.tuning.samples import expect_decisive

_EXACT: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in """add subtract multiply negative absolute square maximum minimum less
        less_equal greater greater_equal not_equal isnan isinf isfinite bitwise_and bitwise_or
        logical_and logical_or logical_not""".split()  # noqa: SIM905
    },
    "equal": torch.eq,
    "invert": torch.bitwise_not,
    "sign": lambda x: torch.where(x.isnan(), x, x.sign()),
}
# PyTorch would take integers to float32 for these.
_REAL = ("divide", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "cosh", "sinh", "logaddexp")


class Wide(NDArrayOperatorsMixin):
    """A float64, int64 or bool tensor that answers to NumPy's functions.

    A function that it lacks raises TypeError.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a device array cannot become a NumPy array")

    def lift(self, value: Any) -> Tensor:
        """Left to PyTorch, a Python float would become float32."""
        if isinstance(value, Wide):
            return value.tensor
        return torch.tensor(np.asarray(value), device=self.tensor.device)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options or name not in (*_EXACT, *_REAL):
            return NotImplemented
        tensors = [self.lift(value) for value in inputs]
        if name in _REAL:
            return Wide(getattr(torch, name)(*(tensor.double() for tensor in tensors)))
        return Wide(_EXACT[name](*tensors))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        method = getattr(self, f"_np_{function.__name__}", None)
        return Wide(method(*arguments, **options)) if method else NotImplemented

    def _reduce(self, reduce: Any, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        dims = tuple(range(len(x.shape))) if axis is None else axis
        # To PyTorch no dims means all of them.
        return self.lift(x if dims == () else Wide(reduce(x.tensor, dims, keepdims)))

    def _np_sum(self, x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(torch.sum, x, axis, keepdims)

    def _np_amax(self, x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(torch.amax, x, axis, keepdims)

    _np_max = _np_amax

    def _np_all(self, x: Any) -> Tensor:
        return self.lift(x).all()

    def _np_where(self, condition: Any, x: Any, y: Any) -> Tensor:
        return torch.where(self.lift(condition), self.lift(x), self.lift(y))

    def _np_clip(self, x: Any, low: Any, high: Any) -> Tensor:
        raised = self.lift(x if low is None else np.maximum(x, low))
        return raised if high is None else torch.minimum(raised, self.lift(high))

    def _np_reshape(self, x: Any, shape: Any) -> Tensor:
        return self.lift(x).reshape(shape)

    def _np_broadcast_to(self, x: Any, shape: Any) -> Tensor:
        return self.lift(x).expand(shape)

    def _np_arange(self, stop: int) -> Tensor:
        return torch.arange(stop, device=self.tensor.device)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def _check(problem: Problem, arrays: Mapping[str, Tensor], results: Any, wrap: Any) -> None:
    widened = {name: wrap(_widened(tensor)) for name, tensor in arrays.items()}
    answers = problem.reference(widened)
    expect_decisive(problem, widened, answers, is_given=False)
    for name, answer in answers.items():
        result = results[name]
        wrong: Any = mismatches(wrap(_widened(result)), answer, problem.outputs[name].dtype)
        wrong = wrong.tensor if isinstance(wrong, Wide) else torch.as_tensor(wrong)
        if wrong.any():
            flat = int(wrong.reshape(-1).byte().argmax())
            first = tuple(map(int, np.unravel_index(flat, result.shape)))
            exact = getattr(answer.value, "tensor", answer.value)
            raise VerificationError(
                f"{name}: {int(wrong.count_nonzero())} of {result.numel()} elements are wrong; at "
                f"{first} expected {float(exact[first]):.9g}, got {float(result[first]):.9g}"
            )


def verify(problem: Problem, arrays: Mapping[str, Tensor], results: Mapping[str, Tensor]) -> None:
    """Raise VerificationError unless each element of `results` meets the accuracy contract."""
    with np.errstate(all="ignore"):
        try:
            _check(problem, arrays, results, Wide)
        except (TypeError, AttributeError):  # a plugin's formula needs more of NumPy
            _check(problem, arrays, results, lambda tensor: tensor.cpu().numpy())
