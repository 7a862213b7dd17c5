"""`torch.nn.functional`, with miopy's drop-ins in place of PyTorch's functions.

Any other name is PyTorch's own, so that this module can be imported as `F`.
"""

from typing import TYPE_CHECKING, Any

import torch

from miopy.torch.drop_ins import DROP_INS

if TYPE_CHECKING:
    from torch.nn.functional import *  # noqa: F403
else:
    globals().update({name: op.ours for name, op in DROP_INS.items()})
    __all__ = sorted(DROP_INS)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch.nn.functional, name)
