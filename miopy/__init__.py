"""MIOpen's problem/solver architecture, in Python: losses and softmax at the memory limit."""

from miopy.accuracy import Answer
from miopy.errors import (
    BackendError,
    CompileError,
    MiopyError,
    MiopyWarning,
    NoSolverError,
    OperandError,
    OutOfMemoryError,
    TargetOutOfRange,
    VerificationError,
)
from miopy.execution.immediate import execute, solutions
from miopy.execution.solution import Solution
from miopy.plan import Config, Device, Kernel, Launch, Plan, Scratch
from miopy.problems import (
    Backward,
    CrossEntropyLoss,
    HingeEmbeddingLoss,
    HuberLoss,
    L1Loss,
    LogSoftmax,
    MarginRankingLoss,
    MSELoss,
    NLLLoss,
    Operator,
    PointwiseLoss,
    Problem,
    SmoothL1Loss,
    SoftMarginLoss,
    Softmax,
    TensorDescriptor,
)
from miopy.runtime.handle import Handle, synchronize
from miopy.solvers import Solver, element_type, register_solver
from miopy.stored import problem_from_json
from miopy.tuning.find import find

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "BackendError",
    "Backward",
    "CompileError",
    "Config",
    "CrossEntropyLoss",
    "Device",
    "Handle",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "Kernel",
    "L1Loss",
    "Launch",
    "LogSoftmax",
    "MSELoss",
    "MarginRankingLoss",
    "MiopyError",
    "MiopyWarning",
    "NLLLoss",
    "NoSolverError",
    "OperandError",
    "Operator",
    "OutOfMemoryError",
    "Plan",
    "PointwiseLoss",
    "Problem",
    "Scratch",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "Softmax",
    "Solution",
    "Solver",
    "TargetOutOfRange",
    "TensorDescriptor",
    "VerificationError",
    "element_type",
    "execute",
    "find",
    "problem_from_json",
    "register_solver",
    "solutions",
    "synchronize",
]
