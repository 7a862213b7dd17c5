"""How one module gets another `forward`: its class becomes a subclass that has one.

Unlike a `forward` that is set on the instance, that survives `DataParallel`'s shallow copies.
"""

import copy
import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from torch import nn

from miopy.arrays.torch_private import has_global_hooks, has_hooks


class Replacement(nn.Module):
    """A mix-in with the `forward` for one kind of module, which comes before the module's class."""

    does: ClassVar[str]
    """For the report."""
    method: ClassVar[str] = "forward"
    knows: ClassVar[frozenset[str] | None] = None
    """If it stands in for the module's own `method`: the names that this may be found to use."""
    theirs: ClassVar[type[nn.Module]]

    @classmethod
    def members(cls, theirs: type[nn.Module]) -> dict[str, Any]:
        """What else the subclass of `theirs` is to have."""
        return {}

    @classmethod
    def is_of_interest(cls, module: Any) -> bool:
        return True

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        """Why to leave this module alone."""
        return None

    def absorbs(self) -> Iterable[nn.Module]:
        """The children of PyTorch's whose work it does, which the report then leaves out."""
        return ()

    def caveats(self) -> dict[str, str]:
        """The children that it calls as they are and does not fuse, each with the reason."""
        return {}

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets the module as it was, with the same parameters."""
        kind: Any = type(self)
        plain: nn.Module = object.__new__(restored(kind))
        vars(plain).update(
            {n: copy.copy(v) if type(v) is dict else v for n, v in vars(self).items()}
        )
        return plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        from miopy.torch.models.acceleration import unpickled

        kind: Any = type(self)
        return unpickled, (restored(kind),), *super().__reduce_ex__(2)[2:]


def layers_of(function: Any) -> Iterator[Any]:
    """A function, and each that it wraps."""
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def is_written_by(library: str, function: Any) -> bool:
    """Whether a library, or transformers' `kernels`, wrote a function and all its wrappers.

    A wrapper takes the `__module__` of what it wraps, but keeps its own globals.
    """
    homes = (
        each.__globals__.get("__name__", "") if inspect.isfunction(each) else type(each).__module__
        for each in layers_of(function)
    )
    return all(home.startswith((f"{library}.", "kernels.")) for home in homes)


@functools.cache
def subclass(replacement: Any, theirs: Any) -> type[nn.Module]:
    """It goes by the name of `theirs`, by which checkpoints and sharding policies know a class."""
    members = {name: getattr(theirs, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"theirs": theirs, **replacement.members(theirs)}
    return type(theirs.__name__, (replacement, theirs), members)


@functools.cache
def restored(kind: Any) -> Any:
    """The class as it would be with nothing replaced, even if another has been put on top."""
    if not issubclass(kind, Replacement):
        return kind
    if "theirs" in vars(kind):
        return kind.theirs
    members = {n: v for n, v in vars(kind).items() if n != "forward" or not _is_wrapper(v, kind)}
    return type(kind.__name__, tuple(map(restored, kind.__bases__)), members)


def _is_wrapper(forward: Any, kind: type) -> bool:
    """Whether transformers has only wrapped the `forward` that a class inherits."""
    return any(
        getattr(base, "forward", None) is getattr(forward, "__wrapped__", ...)
        for base in kind.__bases__
    )


def is_watched(module: nn.Module) -> bool:
    """Whether anything would miss a call of this module. Hooks may come at any time."""
    return has_hooks(module) or bool(has_global_hooks()) or "forward" in module.__dict__
