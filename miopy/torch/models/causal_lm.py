"""The language model's head and loss."""

import functools
import inspect
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import miopy
from miopy.arrays.torch_private import is_replica
from miopy.torch import compositions
from miopy.torch.fused_op import FusedOp
from miopy.torch.linear_loss import chunks
from miopy.torch.linear_loss import function as linear_loss
from miopy.torch.models.absent_logits import AbsentLogits
from miopy.torch.models.projections import is_bare_linear
from miopy.torch.models.replacement import Replacement, is_watched, is_written_by

_cross_entropy = FusedOp(miopy.CappedCrossEntropyLoss).ours


def _summed_loss(logits: Tensor, target: Tensor, ignored: int, softcap: float | None) -> Tensor:
    """In float32, as transformers has it."""
    return _cross_entropy(  # type: ignore[no-any-return]
        logits.flatten(0, -2),
        target.to(logits.device),
        reduction="sum",
        ignore_index=ignored,
        softcap=softcap,
        output_dtype=torch.float32,
    )


def _summed_loss_without_logits(
    head: Any, hidden: Tensor, target: Tensor, ignored: int, softcap: float | None
) -> Tensor:
    rows = hidden.flatten(0, -2)
    if is_bare_linear(head):
        operands = rows, head.weight, head.bias, target, None
        if not linear_loss.obstacle(operands, "sum", ignored, 0.0):
            return linear_loss.float32_loss(operands, "sum", ignored, softcap=softcap)

    # Any other head, such as one with LoRA, is called on each chunk, and again in the backward.
    def of_chunk(x: Tensor, labels: Tensor) -> Tensor:
        return _summed_loss(head(x[None]), labels, ignored, softcap)

    step = chunks.chunk_rows(*rows.shape)
    pairs = zip(torch.split(rows, step), torch.split(target, step), strict=True)
    return torch.stack([checkpoint(of_chunk, *pair, use_reentrant=False) for pair in pairs]).sum()


def _is_head_watched(head: nn.Module) -> bool:
    return any(is_watched(each) for each in head.modules())


def _has_usual_loss(model: Any) -> bool:
    return getattr(model.loss_function, "__name__", "") == "ForCausalLMLoss"


class CausalLM(Replacement):
    does = "linear cross-entropy"
    knows = frozenset(
        """model last_hidden_state isinstance int slice slice_logits_to_keep lm_head loss_function
        config vocab_size CausalLMOutputWithPast past_key_values cache hidden_states attentions
        """.split()  # noqa: SIM905
    )
    keeps_logits = False
    _positional: ClassVar[tuple[str, ...]]
    _output: ClassVar[Any]

    @classmethod
    def members(cls, theirs: type[nn.Module]) -> dict[str, Any]:
        inner = inspect.unwrap(theirs.forward)

        # Trainer and generate() read their signature, and pass what it names.
        @functools.wraps(theirs.forward)
        def forward(self: CausalLM, *args: Any, **kwargs: Any) -> Any:
            return self._forward(args, kwargs)

        return {
            "forward": forward,
            "_positional": inner.__code__.co_varnames[1 : inner.__code__.co_argcount],
            "_output": inner.__globals__["CausalLMOutputWithPast"],
        }

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        is_usual = _has_usual_loss(module) and is_written_by("transformers", module.loss_function)
        return None if is_usual else "it has a loss_function of its own"

    def caveats(self: Any) -> dict[str, str]:
        if _is_head_watched(self.lm_head):
            return {"lm_head": "it has hooks, so it is called as before, and its logits are kept"}
        return {}

    @property
    def softcap(self) -> float | None:
        return None

    def _forward(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        labels, kept = given.pop("labels", None), given.pop("logits_to_keep", 0)
        is_whole = isinstance(kept, int) and kept == 0 and len(args) <= len(self._positional)
        if labels is None or not is_whole or not _has_usual_loss(self):
            return self.theirs.forward(self, *args, **kwargs)
        as_dict = given.pop("return_dict", None)
        inner = self.model(**given, return_dict=True)
        loss, logits = self._loss_and_logits(inner.last_hidden_state, labels, given)
        others = {name: value for name, value in inner.items() if name != "last_hidden_state"}
        output = self._output(loss=loss, logits=logits, **others)
        return (
            output
            if (self.config.return_dict if as_dict is None else as_dict)
            else output.to_tuple()
        )

    def _loss_and_logits(
        self: Any, hidden: Tensor, labels: Tensor, given: dict[str, Any]
    ) -> tuple[Tensor, Any]:
        ignored, target = given.get("ignore_index", -100), given.get("shift_labels")
        if target is None:
            target = F.pad(labels, (0, 1), value=ignored)[..., 1:]
        target, head = target.reshape(-1).to(hidden.device), self.lm_head
        trains = self.training and torch.is_grad_enabled()
        # DataParallel gathers every output.
        if trains and not (self.keeps_logits or _is_head_watched(head) or is_replica(self)):
            logits: Any = AbsentLogits()
            total = _summed_loss_without_logits(head, hidden, target, ignored, self.softcap)
        else:
            raw = head(hidden)
            total = _summed_loss(raw, target, ignored, self.softcap)
            logits = compositions.capped_logits(raw, self.softcap).to(raw.dtype)
        count = given.get("num_items_in_batch")
        count = (target != ignored).sum() if count is None else count
        return total / (count.to(total.device) if isinstance(count, Tensor) else count), logits


class CappedCausalLM(CausalLM):
    """Gemma's."""

    knows = CausalLM.knows | {"final_logit_softcapping", "torch", "tanh"}

    @property
    def softcap(self: Any) -> float | None:
        return self.config.final_logit_softcapping  # type: ignore[no-any-return]
