"""`accelerate`: a Hugging Face model's memory-bound layers on miopy's kernels.

Nothing here imports transformers before it meets one of that library's modules.
"""

from miopy.torch.models.acceleration import Acceleration, accelerate

__all__ = ["Acceleration", "accelerate"]
