"""The decoder layers, whose norms do the residual stream's adds, but for the forward's last."""

from typing import Any, ClassVar

from torch import Tensor

from miopy.torch.models.norm_modules import normed_fork, normed_sum
from miopy.torch.models.replacement import Replacement

_PARTS = ("input_layernorm", "self_attn", "mlp")


class DecoderLayer(Replacement):
    """Llama's. A family may have a further module after attention, and one after the MLP."""

    does = "residual add + RMSNorm"
    before_mlp: ClassVar[str] = "post_attention_layernorm"
    after_attention: ClassVar[str] = ""
    after_mlp: ClassVar[str] = ""
    knows = frozenset((*_PARTS, before_mlp))

    def _then(self, name: str, x: Tensor) -> Tensor:
        return getattr(self, name)(x) if name else x

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args:  # their order is each family's own
            return self.theirs.forward(self, hidden_states, *args, **kwargs)  # type: ignore[no-any-return]
        kwargs.setdefault("attention_mask", None)
        x, residual = normed_fork(self.input_layernorm, hidden_states)
        x, _ = self.self_attn(hidden_states=x, **kwargs)
        x = self._then(self.after_attention, x)
        x, residual = normed_sum(getattr(self, self.before_mlp), x, residual)
        return residual + self._then(self.after_mlp, self.mlp(x))  # type: ignore[no-any-return]


class GemmaLayer(DecoderLayer):
    before_mlp = "pre_feedforward_layernorm"
    after_attention, after_mlp = "post_attention_layernorm", "post_feedforward_layernorm"
    knows = frozenset((*_PARTS, before_mlp, after_attention, after_mlp))


class PhiLayer(DecoderLayer):
    after_attention, after_mlp = "resid_attn_dropout", "resid_mlp_dropout"
    knows = frozenset((*_PARTS, DecoderLayer.before_mlp, after_attention, after_mlp))
