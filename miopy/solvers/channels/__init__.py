"""The solvers of operators on channels: one for each way that those lie in memory."""

from miopy.solvers.channels import pixels, planes

__all__ = ["pixels", "planes"]
