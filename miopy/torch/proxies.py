"""Functions that can stand in for PyTorch's wherever those are compared, stored or compiled."""

import pkgutil
import types
from collections.abc import Callable
from typing import Any

from miopy.arrays.torch_private import DYNAMO_TRACES_INSTEAD

Function = Callable[..., Any]


class FunctionProxy:
    """A function, with what no function can have: its own equality and its own way to pickle.

    What it adds is on its class, so that `functools.wraps` copies none of it to a wrapper, which
    TorchScript and torch.compile would then skip.
    """

    _function: Function
    _equal: object
    _pickled: tuple[Function, tuple[Any, ...]]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `inspect.isfunction`, which TorchScript asks."""
        return types.FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __eq__(self, other: object) -> bool:
        return self._equal is (other._equal if isinstance(other, FunctionProxy) else other)

    def __hash__(self) -> int:
        return hash(self._equal)

    def __reduce__(self) -> tuple[Function, tuple[Any, ...]]:
        return self._pickled

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__name__}>"


def proxy(
    function: Function, equal: object, pickled: tuple[Any, ...], scripted: Callable[[], Function]
) -> Function:
    """`function` as a proxy that is equal to `equal`. TorchScript compiles `scripted()` for it."""
    members: dict[str, Any] = {
        "__call__": function,
        "_function": function,
        DYNAMO_TRACES_INSTEAD: function,
        "_equal": equal,
        "__prepare_scriptable__": scripted,
        **({} if equal is function else {"__wrapped__": scripted()}),  # for `inspect.getsource`
    }
    namespace = {name: staticmethod(member) for name, member in members.items()}
    described = {
        name: getattr(function, name) for name in ("__module__", "__doc__", "__annotations__")
    }
    described["_pickled"] = pickled
    made: Function = type("function", (FunctionProxy,), namespace | described)()
    return made


def in_place_of(
    original: Function, function: Function, module: str, scripted: Function | None = None
) -> Function:
    """A proxy for one of PyTorch's functions, which pickle looks for in `module`."""
    pickled = pkgutil.resolve_name, (f"{module}:{function.__name__}",)
    return proxy(function, original, pickled, lambda: scripted or original)
