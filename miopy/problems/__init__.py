"""Frozen descriptions of what to compute. Nothing here knows of devices or solvers.

A file in one of the folders below is all that a built-in operator needs to be known everywhere.
"""

import importlib
import pkgutil

from miopy.problems.backward import Backward
from miopy.problems.declaration import Operator, Output
from miopy.problems.names import BUILT_IN
from miopy.problems.problem import Problem
from miopy.problems.tensor import TensorDescriptor

__all__ = ["BUILT_IN", "Backward", "Operator", "Output", "Problem", "TensorDescriptor"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
