"""A case's tensors, made on the device."""

import numpy as np
import torch
from torch import Tensor

from miopy.bench.cases import Benchmark
from miopy.problems import Operator, TensorDescriptor

TensorSet = dict[str, Tensor]
_POOL = 2**16


def _length(tensor: TensorDescriptor) -> int:
    return tensor.layout.span.size // tensor.itemsize


def random_storage(
    operator: Operator, name: str, length: int, dtype: str, device: torch.device, seed: int = 0
) -> Tensor:
    """The operator knows what is valid, but draws on the host: resample a pool of its values."""
    shape = (*(1 for _ in next(iter(operator.arguments.values())).shape), min(length, _POOL))
    values = np.asarray(operator.sample(name, shape, np.random.default_rng(seed)))
    pool = torch.tensor(values).reshape(-1).to(device, getattr(torch, dtype))
    if length <= _POOL:
        return pool
    generator = torch.Generator(device).manual_seed(seed)
    return pool[torch.randint(_POOL, (length,), generator=generator, device=device)]


def random_inputs(case: Benchmark, device: torch.device, copies: int) -> list[TensorSet]:
    """Equal sets of what the forward reads, and of what else a backward is given from outside."""
    forward = case.problem.operator
    given = {name: t for name, t in case.problem.inputs.items() if name not in forward.outputs}
    sets: list[TensorSet] = [{} for _ in range(copies)]
    for seed, (name, tensor) in enumerate((forward.inputs | given).items()):
        storage = random_storage(
            forward, name, _length(tensor) + case.offset, tensor.dtype, device, seed
        )
        for index, each in enumerate(sets):
            own = storage.clone() if index else storage
            each[name] = own.as_strided(tensor.shape, tensor.strides, case.offset).detach()
    return sets


def poisoned(tensor: TensorDescriptor, device: torch.device) -> Tensor:
    """An output in which an element that is not written shows."""
    dtype = getattr(torch, tensor.dtype)
    poison = torch.nan if dtype.is_floating_point else torch.iinfo(dtype).max
    storage = torch.full((_length(tensor),), poison, dtype=dtype, device=device)
    return storage.as_strided(tensor.shape, tensor.strides)
