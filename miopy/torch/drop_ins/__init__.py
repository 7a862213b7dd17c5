"""PyTorch's signatures and quirks: a file for each family, a class for each drop-in."""

import importlib
import pkgutil

from miopy.torch.drop_in import DROP_INS

__all__ = ["DROP_INS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
