"""The solvers of every PointwiseOperator."""

from miopy.solvers.pointwise import linear, transposed

__all__ = ["linear", "transposed"]
