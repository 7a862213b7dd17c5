"""`torch.nn`, with a subclass in place of each module that calls one of miopy's drop-ins.

Any other name is PyTorch's own.
"""

import inspect
from typing import TYPE_CHECKING, Any

import torch

from miopy.torch import functional
from miopy.torch.drop_ins import DROP_INS
from miopy.torch.rebinding import with_globals


def _new_leaf(kind: type[torch.nn.Module], *args: Any, **kwargs: Any) -> torch.nn.Module:
    """torch.fx cannot trace a norm's check of its input's dims. This has it not look inside."""
    module = object.__new__(kind)
    vars(module)["__module__"] = torch.nn.__name__
    return module


def _subclass(module: type[torch.nn.Module], caller: str) -> type[torch.nn.Module]:
    """Its method `caller` is PyTorch's own code, in which `F` is ours."""
    method = with_globals(getattr(module, caller), F=functional)
    members: dict[str, Any] = {caller: method, "__module__": __name__, "__doc__": module.__doc__}
    if hasattr(module, "_check_input_dim"):
        members |= {"__new__": _new_leaf, "__signature__": inspect.signature(module)}
    return type(module.__name__, (module,), members)


if TYPE_CHECKING:
    from torch.nn import *  # type: ignore[no-redef]  # noqa: F403
else:
    _modules = {module: op.caller for op in DROP_INS.values() for module in op.modules}
    if hasattr(torch.nn, "LinearCrossEntropyLoss"):  # from 2.13 on
        _modules[torch.nn.LinearCrossEntropyLoss] = "forward"
    globals().update({each.__name__: _subclass(each, caller) for each, caller in _modules.items()})
    __all__ = sorted(module.__name__ for module in _modules)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch.nn, name)
