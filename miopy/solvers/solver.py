"""What a solver is, and the table of those that are registered."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

from miopy import settings
from miopy.errors import MiopyError
from miopy.plan import Config, Device, Plan
from miopy.problems import Operator


class Solver(ABC):
    """One way to compute some problems. It returns data, and never calls a backend."""

    name: ClassVar[str]
    """Stable, since tuning databases store it."""
    operators: ClassVar[tuple[type[Operator], ...]] = (Operator,)
    """The solver is asked only about these and their backwards. One with no `op` is a family."""
    beta_api: ClassVar[bool] = False
    """Whether MIOPY_BETA_API=0 leaves this solver out."""

    @classmethod
    def is_for(cls, operator: type[Operator]) -> bool:
        """A subclass of a concrete operator may compute anything, so only a family is inherited."""
        if not isinstance(cls.operators, tuple):
            raise MiopyError(f"operators: expected a tuple of classes, got {cls.operators!r}")
        return any(
            operator is each if hasattr(each, "op") else issubclass(operator, each)
            for each in cls.operators
        )

    def declines(self, problem: Any, device: Device) -> str | None:
        """Why this solver does not apply, or None if it does."""
        return None

    def priority(self, problem: Any, device: Device) -> float:
        """With nothing measured, the highest runs. The built-in solvers give 1 to 10."""
        return 0

    def configs(self, problem: Any, device: Device) -> Iterable[Config]:
        """The tuning space, first guess first."""
        return [{}]

    @abstractmethod
    def plan(self, problem: Any, device: Device, config: Config) -> Plan: ...


SOLVERS: dict[str, Solver] = {}
_SolverType = TypeVar("_SolverType", bound=type[Solver])


def register_solver(solver: _SolverType) -> _SolverType:
    """A class decorator that offers a solver to `find` and `execute`."""
    origin = f"{solver.__module__}.{solver.__name__}"
    name = getattr(solver, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise MiopyError(f"{origin}: expected a name of letters, digits and _.-, got {name!r}")
    if name in SOLVERS:
        holder = type(SOLVERS[name]).__module__
        settings.warn(f"{origin} is not registered: {holder} already has a solver named {name!r}")
    else:
        SOLVERS[name] = solver()
    return solver
