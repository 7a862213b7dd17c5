"""Attention, by the module's own code: it is given another RoPE, and a stand-in for `self`.

So caches, windows and attention's implementations stay transformers' own affair.
"""

import inspect
from collections.abc import Callable
from itertools import accumulate, pairwise, starmap
from types import EllipsisType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from miopy.torch import fused, shortcuts
from miopy.torch.models.norm_modules import is_fusable
from miopy.torch.models.projections import project
from miopy.torch.models.replacement import Replacement, is_written_by
from miopy.torch.rebinding import with_globals

_ROPE = "apply_rotary_pos_emb"
_PROJECTIONS, _NORMS = ("q_proj", "k_proj", "v_proj"), ("q_norm", "k_norm")


class _Unnormed(NamedTuple):
    """Heads whose norm is left for the rotation to apply."""

    heads: Tensor
    norm: Any

    def transpose(self, first: int, second: int) -> "_Unnormed":
        return _Unnormed(self.heads.transpose(first, second), self.norm)


class _Packed:
    """Phi-3's queries, keys and values in one tensor, whose slices are the parts of one split.

    That has one pass for a backward. Each true slice's fills a whole tensor, to be added up.
    """

    def __init__(self, whole: Tensor, sizes: list[int]) -> None:
        spans = starmap(range, pairwise(accumulate(sizes, initial=0)))
        self._whole, self._parts = (
            whole,
            dict(zip(spans, torch.split(whole, sizes, -1), strict=True)),
        )

    def __getitem__(self, index: Any) -> Tensor:
        match index:
            case (EllipsisType(), slice() as last):
                if (span := range(self._whole.shape[-1])[last]) in self._parts:
                    return self._parts[span]
        return self._whole[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)


def _rotated(x: Tensor | _Unnormed, cos: Tensor, sin: Tensor) -> Tensor:
    if not isinstance(x, _Unnormed):
        return fused.rope(x, cos, sin)
    heads, norm = x
    return fused.rms_norm_rope(heads, cos, sin, norm.weight, norm.epsilon, offset=norm.offset)


def _rope(q: Any, k: Any, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> tuple[Tensor, ...]:
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return _rotated(q, cos, sin), _rotated(k, cos, sin)


def _deferring(norm: Any) -> Callable[[Tensor], _Unnormed]:
    return lambda heads: _Unnormed(heads, norm)


def _knowing(module: Any, x: Tensor, result: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda given: result if given is x else module(given)


class _StandIn:
    """An attention module whose projections of `x` are done, and whose head norms are deferred."""

    def __init__(self, module: Any, x: Tensor) -> None:
        self._module = module
        projections = {n: getattr(module, n) for n in _PROJECTIONS if hasattr(module, n)}
        results = project(x, list(projections.values()))
        for (name, projection), result in zip(projections.items(), results, strict=True):
            setattr(self, name, _knowing(projection, x, result))
        for name in _NORMS:
            if is_fusable(norm := getattr(module, name, None)):
                setattr(self, name, _deferring(norm))

    def qkv_proj(self, x: Tensor) -> Tensor | _Packed:
        whole: Tensor = self._module.qkv_proj(x)
        if not shortcuts.suit_forward([whole]):
            return whole
        keys = self.num_key_value_heads * self.head_dim
        return _Packed(whole, [whole.shape[-1] - 2 * keys, keys, keys])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class RotaryAttention(Replacement):
    does = "RoPE, with any head norms"

    @classmethod
    def members(cls, theirs: type[nn.Module]) -> dict[str, Any]:
        return {"_with_our_rope": staticmethod(with_globals(theirs.forward, **{_ROPE: _rope}))}

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        forward = inspect.unwrap(type(module).forward)
        if _ROPE not in forward.__code__.co_names:
            return f"its forward does not call {_ROPE}"
        if not is_written_by("transformers", forward.__globals__[_ROPE]):
            return f"another library has replaced {_ROPE}"
        return None

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self._with_our_rope(_StandIn(self, hidden_states), hidden_states, *args, **kwargs)
