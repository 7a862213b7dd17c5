"""`torch.nn.functional`, with miopy's drop-ins in place of PyTorch's functions.

Any other name is PyTorch's own, so that this module can be imported as `F`.
"""

from typing import TYPE_CHECKING, Any

import torch

from miopy.torch.drop_ins import DROP_INS
from miopy.torch.linear_loss import linear_cross_entropy

if TYPE_CHECKING:
    from torch.nn.functional import *  # type: ignore[assignment]  # noqa: F403
else:
    globals().update({name: op.ours for name, op in DROP_INS.items()})
    __all__ = sorted([*DROP_INS, linear_cross_entropy.__name__])


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch.nn.functional, name)
