"""Applicability, launch geometry and tuning spaces. Importing this registers the built-ins."""

from miopy.solvers import channels, nll_by_target, pointwise, rotary_pairs, rowwise
from miopy.solvers.solver import SOLVERS, Solver, register_solver

__all__ = [
    "SOLVERS",
    "Solver",
    "channels",
    "nll_by_target",
    "pointwise",
    "register_solver",
    "rotary_pairs",
    "rowwise",
]
