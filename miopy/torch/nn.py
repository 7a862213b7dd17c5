"""`torch.nn`, with a subclass in place of each module that calls one of miopy's drop-ins.

Any other name is PyTorch's own.
"""

from typing import TYPE_CHECKING, Any

import torch

from miopy.torch import functional
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.rebinding import with_globals


def _subclass(module: type[torch.nn.Module]) -> type[torch.nn.Module]:
    """Its `forward` is PyTorch's own code, in which `F` is ours."""
    forward = with_globals(module.forward, F=functional)
    members = {"forward": forward, "__module__": __name__, "__doc__": module.__doc__}
    return type(module.__name__, (module,), members)


if TYPE_CHECKING:
    from torch.nn import *  # type: ignore[no-redef]  # noqa: F403
else:
    _modules = [op.module for op in DROP_INS.values()]
    _modules += filter(None, [getattr(torch.nn, "LinearCrossEntropyLoss", None)])  # from 2.13 on
    globals().update({module.__name__: _subclass(module) for module in _modules})
    __all__ = sorted(module.__name__ for module in _modules)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch.nn, name)
