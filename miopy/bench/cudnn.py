"""cuDNN's softmax as a peer, through the copy of the library that PyTorch has loaded."""

import ctypes
import functools
import math
from typing import Any

import torch
from torch import Tensor

from miopy.bench.cases import Benchmark
from miopy.bench.peers import Job, Unlike, softmax_dim
from miopy.bench.tensors import TensorSet
from miopy.problems.activations.softmax_operator import SoftmaxOperator
from miopy.problems.tensor import dense

_NCHW = 0
_INSTANCE, _CHANNEL = 0, 1
_ALGORITHMS = {"softmax": 1, "log_softmax": 2}
_DTYPES = {"float32": 0, "float16": 2, "bfloat16": 9}


@functools.cache
def _library() -> ctypes.CDLL:
    backend: Any = torch.backends.cudnn
    if torch.version.hip or not torch.cuda.is_available() or not backend.is_available():
        raise Unlike("this PyTorch has no cuDNN, or no GPU")
    version = backend.version()  # 8902 is 8.9.2, and 91900 is 9.19.0
    return ctypes.CDLL(f"libcudnn.so.{version // (10_000 if version >= 90_000 else 1000)}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cudnn{name}")(*arguments):
        raise RuntimeError(f"cudnn{name} failed with status {status}")


@functools.cache
def _created(kind: str) -> ctypes.c_void_p:
    """The one handle, or the one descriptor, which each case sets anew."""
    pointer = ctypes.c_void_p()
    _call(f"Create{kind}", ctypes.byref(pointer))
    return pointer


def cudnn(case: Benchmark, sets: list[TensorSet]) -> Job:
    operator, first = case.problem.operator, case.first
    if not isinstance(operator, SoftmaxOperator) or case.with_forward:
        raise Unlike("it has softmax and log-softmax only")
    order = first.layout.order
    packed = dense(first.shape, first.dtype, order).layout
    if not all(tensor.layout.matches(packed) for tensor in case.problem.operands.values()):
        raise Unlike("it is compared on gap-free tensors of one layout only")
    sizes, at = [first.shape[dim] for dim in order], order.index(softmax_dim(operator))
    outer, inner = math.prod(sizes[:at]), math.prod(sizes[at + 1 :])
    handle, described = _created(""), _created("TensorDescriptor")
    _call("SetStream", handle, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
    _call(
        "SetTensor4dDescriptor", described, _NCHW, _DTYPES[first.dtype], outer, sizes[at], inner, 1
    )
    how = _ALGORITHMS[operator.op], _CHANNEL if inner > 1 else _INSTANCE
    one, zero = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))

    def operand(tensor: Tensor) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
        return described, ctypes.c_void_p(tensor.data_ptr())

    def work(index: int) -> tuple[Tensor]:
        inputs = [sets[index][name] for name in case.problem.inputs]
        read = [word for tensor in inputs for word in operand(tensor)]
        result = torch.empty_like(inputs[0])
        _call(f"Softmax{case.direction.title()}", handle, *how, one, *read, zero, *operand(result))
        return (result,)

    return Job(work)
