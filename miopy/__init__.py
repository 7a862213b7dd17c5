"""MIOpen's problem/solver architecture, in Python: memory-bound operators at the memory limit."""

from typing import TYPE_CHECKING, Any

from miopy.accuracy import Answer
from miopy.dtypes import element_type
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
from miopy.plan import Config, Device, Kernel, Launch, Plan, Scalar, Scratch
from miopy.problems import BUILT_IN, Backward, Operator, Output, Problem, TensorDescriptor
from miopy.problems.losses.pointwise_loss import PointwiseLoss
from miopy.problems.sample_case import SampleCase
from miopy.runtime.handle import Handle, synchronize
from miopy.solvers import Solver, register_solver
from miopy.stored import problem_from_json
from miopy.tuning.find import find

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "BackendError",
    "Backward",
    "CompileError",
    "Config",
    "Device",
    "Handle",
    "Kernel",
    "Launch",
    "MiopyError",
    "MiopyWarning",
    "NoSolverError",
    "OperandError",
    "Operator",
    "OutOfMemoryError",
    "Output",
    "Plan",
    "PointwiseLoss",
    "Problem",
    "SampleCase",
    "Scalar",
    "Scratch",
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

if TYPE_CHECKING:  # for editors and type checkers: an operator works without a line here
    from miopy.problems.activations.geglu import GeGLU as GeGLU
    from miopy.problems.activations.gelu import GELU as GELU
    from miopy.problems.activations.glu import GLU as GLU
    from miopy.problems.activations.log_softmax import LogSoftmax as LogSoftmax
    from miopy.problems.activations.prelu import PReLU as PReLU
    from miopy.problems.activations.scaled_cast import ScaledCast as ScaledCast
    from miopy.problems.activations.silu import SiLU as SiLU
    from miopy.problems.activations.softmax import Softmax as Softmax
    from miopy.problems.activations.swiglu import SwiGLU as SwiGLU
    from miopy.problems.losses.bce_with_logits import BCEWithLogitsLoss as BCEWithLogitsLoss
    from miopy.problems.losses.capped_cross_entropy import (
        CappedCrossEntropyLoss as CappedCrossEntropyLoss,
    )
    from miopy.problems.losses.cosine_embedding import CosineEmbeddingLoss as CosineEmbeddingLoss
    from miopy.problems.losses.cross_entropy import CrossEntropyLoss as CrossEntropyLoss
    from miopy.problems.losses.hinge_embedding import HingeEmbeddingLoss as HingeEmbeddingLoss
    from miopy.problems.losses.huber import HuberLoss as HuberLoss
    from miopy.problems.losses.kl_div import KLDivLoss as KLDivLoss
    from miopy.problems.losses.l1 import L1Loss as L1Loss
    from miopy.problems.losses.margin_ranking import MarginRankingLoss as MarginRankingLoss
    from miopy.problems.losses.mse import MSELoss as MSELoss
    from miopy.problems.losses.multi_margin import MultiMarginLoss as MultiMarginLoss
    from miopy.problems.losses.nll import NLLLoss as NLLLoss
    from miopy.problems.losses.probability_cross_entropy import (
        ProbabilityCrossEntropyLoss as ProbabilityCrossEntropyLoss,
    )
    from miopy.problems.losses.sigmoid_focal import SigmoidFocalLoss as SigmoidFocalLoss
    from miopy.problems.losses.smooth_l1 import SmoothL1Loss as SmoothL1Loss
    from miopy.problems.losses.soft_margin import SoftMarginLoss as SoftMarginLoss
    from miopy.problems.losses.triplet_margin import TripletMarginLoss as TripletMarginLoss
    from miopy.problems.losses.weighted_huber import WeightedHuberLoss as WeightedHuberLoss
    from miopy.problems.losses.weighted_l1 import WeightedL1Loss as WeightedL1Loss
    from miopy.problems.losses.weighted_mse import WeightedMSELoss as WeightedMSELoss
    from miopy.problems.norms.add_layer_norm import AddLayerNorm as AddLayerNorm
    from miopy.problems.norms.add_rms_norm import AddRMSNorm as AddRMSNorm
    from miopy.problems.norms.batch_norm import BatchNorm as BatchNorm
    from miopy.problems.norms.batch_norm_relu import BatchNormReLU as BatchNormReLU
    from miopy.problems.norms.group_norm import GroupNorm as GroupNorm
    from miopy.problems.norms.group_norm_silu import GroupNormSiLU as GroupNormSiLU
    from miopy.problems.norms.instance_norm import InstanceNorm as InstanceNorm
    from miopy.problems.norms.layer_norm import LayerNorm as LayerNorm
    from miopy.problems.norms.offset_rms_norm import OffsetRMSNorm as OffsetRMSNorm
    from miopy.problems.norms.rms_norm import RMSNorm as RMSNorm
    from miopy.problems.positions.rms_norm_rope import RMSNormRoPE as RMSNormRoPE
    from miopy.problems.positions.rope import RoPE as RoPE

    def __getattr__(name: str) -> Any:
        """Any other built-in operator."""

else:
    globals().update({operator.__name__: operator for operator in BUILT_IN.values()})
    __all__ += [operator.__name__ for operator in BUILT_IN.values()]
