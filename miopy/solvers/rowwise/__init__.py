"""The solvers of operators on rows: one for each way to walk them."""

from miopy.plan import Device, Plan
from miopy.problems import Operator, Problem
from miopy.problems.activations.log_softmax import LogSoftmax
from miopy.problems.activations.softmax import Softmax
from miopy.problems.declaration import is_written_for
from miopy.problems.losses.capped_cross_entropy import CappedCrossEntropyLoss
from miopy.problems.losses.cross_entropy import CrossEntropyLoss
from miopy.problems.losses.nll import NLLLoss
from miopy.problems.rowwise import RowwiseOperator
from miopy.solvers.nll_by_target import total_weight
from miopy.solvers.rowwise.columns import Columns, Strided
from miopy.solvers.rowwise.interleaved import Interleaved
from miopy.solvers.rowwise.rows import Rows
from miopy.solvers.rowwise.staged import Staged
from miopy.solvers.solver import register_solver


class _Softmaxes:
    prefix, operators = "softmax", (Softmax, LogSoftmax)


class _ClassLosses:
    def prologue(self, problem: Problem, device: Device) -> Plan:
        return total_weight(problem, device)


class _CrossEntropy(_ClassLosses):
    prefix, operators = "cross_entropy", (CrossEntropyLoss, CappedCrossEntropyLoss)


class _NLL(_ClassLosses):
    prefix, operators = "nll", (NLLLoss,)


_NAMED = (_Softmaxes, _CrossEntropy, _NLL)
"""Their solvers' names are stored, so they keep them."""


class _Others:
    prefix, operators = "rowwise", (RowwiseOperator,)

    @classmethod
    def is_for(cls, operator: type[Operator]) -> bool:
        return (
            issubclass(operator, RowwiseOperator)
            and not any(operator in named.operators for named in _NAMED)
            and is_written_for(operator, "row_formula")
        )


for _served in (*_NAMED, _Others):
    for _walk in (Rows, Columns, Staged, Interleaved, Strided):
        _members = {"name": f"{_served.prefix}.{_walk.__name__.lower()}", "__module__": __name__}
        register_solver(type(_walk.__name__, (_served, _walk), _members))
