"""The reference's NumPy formulas, run in float64 on the device that holds the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

from miopy.accuracy import mismatches
from miopy.arrays import torch_private
from miopy.errors import VerificationError
from miopy.problems import Problem
from miopy.tuning.samples import expect_decisive


class Wide(NDArrayOperatorsMixin):
    """A float64, int64 or bool tensor that answers to NumPy's functions, by PyTorch's own of them.

    One that PyTorch lacks raises AttributeError.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a device array cannot become a NumPy array")

    def _call(self, name: str, arguments: Any, options: Any) -> "Wide":
        with self.tensor.device:
            function = getattr(torch_private.numpy, name)
            return Wide(function(*map(_unwrapped, arguments), **options).tensor)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return (
            self._call(ufunc.__name__, inputs, options) if method == "__call__" else NotImplemented
        )

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self._call(function.__name__, arguments, options)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unwrapped, value))
    if isinstance(value, np.generic):
        return value.item()
    return value.tensor if isinstance(value, Wide) else value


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
        except (
            TypeError,
            AttributeError,
            NotImplementedError,
        ):  # a plugin's formula needs more of NumPy
            _check(problem, arrays, results, lambda tensor: tensor.cpu().numpy())
