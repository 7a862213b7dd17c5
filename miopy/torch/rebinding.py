"""Running another library's function with some of its global names bound to ours."""

import functools
import types
from typing import Any


def with_globals(function: Any, **changed: Any) -> types.FunctionType:
    """A copy of a function, and of the decorators around it, that sees other globals."""
    if inner := getattr(function, "__wrapped__", None):
        copied, names = with_globals(inner, **changed), function.__globals__
        cells = tuple(
            types.CellType(copied) if cell == types.CellType(inner) else cell
            for cell in function.__closure__ or ()
        )
    else:
        # By a `__name__`, torch.compile would look the globals up in their own file.
        names = {name: value for name, value in function.__globals__.items() if name != "__name__"}
        names, cells = names | changed, function.__closure__ or ()
    copy = types.FunctionType(
        function.__code__.replace(), names, None, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    del copy.__wrapped__  # type: ignore[attr-defined]
    if inner:
        copy.__wrapped__ = copied  # type: ignore[attr-defined]
    return copy
