"""Tensors in the form that the call cache can recognise.

Its test of tensors is Dynamo's. One call of it compares types, dtypes, devices, sizes, strides,
`requires_grad` and the dispatch keys in force, which tell of autocast, transforms, tracing and
lazily negated or zero tensors. Asking for all that from Python would cost as much as a launch.
"""

from collections.abc import Sequence

from torch import Tensor


def in_memory(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The tensors as distinct objects, as the test demands, whose memory holds their values."""
    resolved: list[Tensor] = []
    for tensor in tensors:
        if tensor._is_zerotensor():
            tensor = tensor.clone()
        elif tensor.is_neg():
            tensor = tensor.resolve_neg()
        elif any(tensor is other for other in resolved):
            tensor = tensor.view_as(tensor)
        resolved.append(tensor)
    return tuple(resolved)


def are_same(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))
