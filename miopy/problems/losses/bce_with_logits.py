"""Binary cross-entropy on logits."""

from pydantic import Field

from miopy.accuracy import Answer
from miopy.dtypes import Array
from miopy.problems.losses.binary import BinaryLogit, BinaryLoss
from miopy.problems.losses.loss import FORMULAS
from miopy.problems.tensor import TensorDescriptor


class BCEWithLogitsLoss(BinaryLoss):
    """-weight * (pos_weight * target * log(p) + (1 - target) * log(1 - p)), p = sigmoid(input)."""

    op = "binary_cross_entropy_with_logits"
    formula = FORMULAS / "bce_with_logits.hip"
    integer_operands = ("target", "weight", "pos_weight")
    absent_values = {"weight": 1.0, "pos_weight": 1.0}  # noqa: RUF012
    call_signature = "input, target, weight, *, reduction, pos_weight"

    weight: TensorDescriptor | None = Field(None, description="A factor of each element's loss.")
    pos_weight: TensorDescriptor | None = Field(None, description="One of its positive part.")

    @staticmethod
    def evaluate(input: Array, target: Array, weight: Array, pos_weight: Array) -> list[Answer]:
        logit, masses = BinaryLogit(input), (pos_weight * target, 1 - target)
        plain = logit.entropy(*masses), logit.slope(*masses), logit.entropy(pos_weight, -1.0)
        return [each.scaled(weight) for each in plain]
