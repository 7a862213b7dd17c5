"""miopy in PyTorch: the drop-in, fused layers, faster models, and autograd for any operator."""

from miopy.torch import functional, fused, nn, old_exports  # noqa: F401 (it registers operators)
from miopy.torch.functions import function
from miopy.torch.models import accelerate
from miopy.torch.patching import patch
from miopy.torch.reporting import report

__all__ = ["accelerate", "function", "functional", "fused", "nn", "patch", "report"]
