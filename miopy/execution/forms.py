"""Taking the sizes and scalars out of a problem or its parameters, and putting others in."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from miopy.layout import Layout
from miopy.problems import Problem, TensorDescriptor

_NUMPY = {
    np.dtype(code).type: kind for codes, kind in (("bhil", int), ("fd", float)) for code in codes
}


def form_of(value: Any, numbers: list[Any]) -> Any:
    """All of `value`, to be hashed, but for its numbers. Those are added to the list."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return None, kind, value
    if kind is int or kind is float:
        numbers.append(value)
        return kind
    if kind in _NUMPY:
        return form_of(_NUMPY[kind](value), numbers)
    if kind is TensorDescriptor or kind is Layout:
        numbers += value.shape + value.strides
        return kind, value.dtype, len(value.shape)
    if isinstance(value, (tuple, list)):
        return list if kind is list else tuple, *[form_of(item, numbers) for item in value]
    if isinstance(value, Problem):
        given = sorted(value.model_fields_set)
        return kind, *[(name, form_of(getattr(value, name), numbers)) for name in given]
    return None, kind, value


def filled(form: Any, numbers: Iterator[Any]) -> Any:
    """The reverse of `form_of`. A problem is validated again."""
    if form in (int, float):
        return next(numbers)
    kind, *parts = form
    if kind is None:
        return parts[1]
    if kind is TensorDescriptor or kind is Layout:
        dtype, rank = parts
        shape, strides = tuple(islice(numbers, rank)), tuple(islice(numbers, rank))
        return kind(shape=shape, dtype=dtype, strides=strides)
    if kind in (tuple, list):
        return kind([filled(part, numbers) for part in parts])
    return kind.model_validate({name: filled(part, numbers) for name, part in parts})
