"""The RMSNorm modules."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from miopy.torch import fused
from miopy.torch.models.replacement import Replacement, is_watched


class NormModule(Replacement):
    """Llama's: the result has the wider of the input's dtype and the weight's."""

    does = "RMSNorm"
    knows = frozenset("dtype to torch float32 pow mean rsqrt variance_epsilon weight".split())  # noqa: SIM905
    offset: ClassVar[float] = 0.0
    weight: Tensor

    @property
    def epsilon(self: Any) -> float:
        return self.variance_epsilon  # type: ignore[no-any-return]

    def typed(self, normed: Tensor) -> Tensor:
        if normed.dtype == self.weight.dtype:
            return normed
        return normed.to(torch.promote_types(normed.dtype, self.weight.dtype))

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.typed(
            fused.rms_norm(hidden_states, self.weight, self.epsilon, offset=self.offset)
        )


class GemmaNormModule(NormModule):
    does = "RMSNorm by 1 + weight"
    knows = frozenset(("_norm", "float", "weight", "type_as"))
    offset = 1.0

    @property
    def epsilon(self: Any) -> float:
        return self.eps  # type: ignore[no-any-return]

    def typed(self, normed: Tensor) -> Tensor:
        return normed

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)


def is_fusable(norm: Any) -> bool:
    """Whether a neighbour may do this module's work."""
    return isinstance(norm, NormModule) and not is_watched(norm)


def normed_sum(norm: Any, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """`norm(x + residual)`, and that sum."""
    if not is_fusable(norm):
        total = residual + x
        return norm(total), total
    normed, total = fused.add_rms_norm(x, residual, norm.weight, norm.epsilon, offset=norm.offset)
    return norm.typed(normed), total
