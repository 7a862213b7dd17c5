"""The solvers of operators on rows: each way to walk rows, for each operator."""

from miopy.problems import CrossEntropyLoss, LogSoftmax, NLLLoss, Softmax
from miopy.solvers.rowwise.columns import Columns, Strided
from miopy.solvers.rowwise.interleaved import Interleaved
from miopy.solvers.rowwise.rows import Rows
from miopy.solvers.rowwise.staged import Staged
from miopy.solvers.solver import register_solver

_FAMILIES = {
    "softmax": (Softmax, LogSoftmax),
    "cross_entropy": (CrossEntropyLoss,),
    "nll": (NLLLoss,),
}

for _family, _operators in _FAMILIES.items():
    for _walk in (Rows, Columns, Staged, Interleaved, Strided):
        _members = {"name": f"{_family}.{_walk.__name__.lower()}", "operators": _operators}
        register_solver(
            type(_walk.__name__, (_walk,), {**_members, "__module__": _walk.__module__})
        )
