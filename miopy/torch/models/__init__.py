"""`accelerate`: a model's memory-bound layers on miopy's kernels.

Nothing here imports transformers or torchvision before it meets one of their modules.
"""

from miopy.torch.models.acceleration import Acceleration, accelerate

__all__ = ["Acceleration", "accelerate"]
