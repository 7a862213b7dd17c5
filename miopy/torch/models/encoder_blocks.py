"""torchvision's vision transformers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from miopy.torch import fused, kinds
from miopy.torch.models.activated_norms import function_of, may_fuse, widened_dtype
from miopy.torch.models.replacement import Replacement, is_watched


def _is_plain(module: Any, kind: type[nn.Module]) -> bool:
    return getattr(type(module), "forward", None) is kind.forward and not is_watched(module)


def _attended(attention: Any, x: Tensor) -> Tensor:
    """Self-attention on views of one product, which `nn.MultiheadAttention` copies four times."""
    is_usual = _is_plain(attention, nn.MultiheadAttention) and attention.batch_first
    if not is_usual or attention.bias_k is not None or attention.add_zero_attn:
        return attention(x, x, x, need_weights=False)[0]  # type: ignore[no-any-return]
    packed = F.linear(x, attention.in_proj_weight, attention.in_proj_bias)
    parts = torch.unflatten(packed, -1, (3, attention.num_heads, attention.head_dim)).unbind(2)
    query, key, value = (part.transpose(1, 2) for part in parts)
    dropout = attention.dropout if attention.training else 0.0
    heads = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
    projection = attention.out_proj
    return F.linear(heads.transpose(1, 2).flatten(2), projection.weight, projection.bias)


def _normed_dtype(mlp: Any, x: Tensor) -> torch.dtype | None:
    """Autocast's narrow one, if a linear layer alone sees the result and would round it to that."""
    is_unseen = _is_plain(mlp, nn.Sequential) and len(mlp) > 0 and _is_plain(mlp[0], nn.Linear)
    if is_unseen and kinds.is_autocasting(x):
        return kinds.product_dtype(x)
    return widened_dtype("layer_norm", x)


class VisionEncoderBlock(Replacement):
    does = "add + layer norm, and attention without copies"
    knows = frozenset("torch _assert dim shape ln_1 self_attention dropout ln_2 mlp".split())  # noqa: SIM905

    def absorbs(self: Any) -> list[nn.Module]:
        return [self.ln_2] if function_of(self.ln_2) == "layer_norm" else []

    def forward(self: Any, input: Tensor) -> Tensor:
        norm = self.ln_2
        is_known = function_of(norm) == "layer_norm" and len(norm.normalized_shape) == 1
        if not (is_known and may_fuse("add_layer_norm", input, norm) and input.dim() == 3):
            return self.theirs.forward(self, input)  # type: ignore[no-any-return]
        x = self.dropout(_attended(self.self_attention, self.ln_1(input)))
        dtype = _normed_dtype(self.mlp, input)
        normed, x = fused.add_layer_norm(x, input, norm.weight, norm.bias, norm.eps, dtype=dtype)
        return x + self.mlp(normed)  # type: ignore[no-any-return]
