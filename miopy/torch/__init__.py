"""miopy in PyTorch: the drop-in, and a differentiable function for any operator."""

from miopy.torch import functional, nn, old_exports  # noqa: F401 (it registers operators)
from miopy.torch.functions import function
from miopy.torch.patching import patch
from miopy.torch.reporting import report

__all__ = ["function", "functional", "nn", "patch", "report"]
