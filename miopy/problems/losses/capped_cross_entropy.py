"""Cross-entropy with the two means by which language models keep their logits small."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from miopy.accuracy import Answer, total
from miopy.dtypes import Array, as_float32
from miopy.problems.activations.softmax_operator import shifted
from miopy.problems.losses.class_scores import Labels
from miopy.problems.losses.cross_entropy import CrossEntropyLoss
from miopy.problems.sample_case import BACKWARD, BFP16, FP16, FP32, SampleCase, shaped


class CappedCrossEntropyLoss(CrossEntropyLoss):
    """Cross-entropy of softcap * tanh(input / softcap), plus z_loss * logsumexp squared."""

    op = "capped_cross_entropy"
    sampled_on = ("cross_entropy",)

    softcap: float | None = Field(
        None, ge=2.0**-100, le=2.0**100, description="The bound that the logits are bent towards."
    )
    z_loss: float = Field(
        0.0, ge=0, le=2.0**100, description="The factor of each position's squared logsumexp."
    )

    def may_alias(self, output: str, input: str) -> bool:
        return (output, input) == ("grad_input", "input")

    @property
    def cap_and_z(self) -> tuple[float, float]:
        return 0.0 if self.softcap is None else as_float32(self.softcap), as_float32(self.z_loss)

    def _logs(self, input: Array, labels: Labels) -> tuple[Answer, Answer]:
        """The log-probabilities, and the logsumexp. A capped logit is itself rounded."""
        cap, _ = self.cap_and_z
        logits = cap * np.tanh(input / cap) if cap else input
        lowered = shifted(logits, labels.dims)
        log_sum = np.log(total(np.exp(lowered), labels.dims))
        top = np.max(logits, axis=labels.dims, keepdims=True) if self.classes else 0.0
        whole = Answer(top + log_sum, np.abs(top) + np.maximum(log_sum, 1))
        terms = np.abs(logits) + whole.terms if cap else np.maximum(log_sum, 1) - lowered
        return Answer(lowered - log_sum, terms), whole

    def reference(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels, (_, z) = Labels(self, arrays), self.cap_and_z
        logs, whole = self._logs(arrays["input"], labels)
        losses = self._losses(logs, labels)
        if z:
            losses = losses.plus(whole.scaled(z * labels.weights * whole.value))
        return self._output(losses, labels)

    def reference_backward(self, arrays: Mapping[str, Array]) -> dict[str, Answer]:
        labels, (cap, z) = Labels(self, arrays), self.cap_and_z
        logs, whole = self._logs(arrays["input"], labels)
        probabilities = np.exp(logs.value)
        terms = probabilities * logs.terms if cap else 0.0
        slopes = self._slopes(Answer(probabilities, terms), labels)
        if z:
            pull = Answer(probabilities, terms).scaled(whole.value)
            pull = Answer(pull.value, pull.terms + probabilities * whole.terms)
            slopes = slopes.plus(pull.scaled(2 * z * labels.weights))
        if cap:
            slopes = slopes.scaled(1 / np.square(np.cosh(arrays["input"] / cap)))
        return {"grad_input": labels.masked(slopes.scaled(self._upstream(arrays, labels)))}

    @classmethod
    def sample_cases(cls) -> Iterable[SampleCase]:
        both: dict[str, Any] = {"softcap": 2.0, "z_loss": 0.1}
        return [
            SampleCase("gemma", (3, 50257), BFP16, BACKWARD, softcap=30.0, save=True),
            SampleCase("capped_split", (2, 40003), FP32, label_smoothing=0.1, **both),
            SampleCase("capped_columns", (2, 21, 8, 12), FP16, BACKWARD, weight=shaped(21), **both),
            SampleCase("z_alone", (13, 300), FP32, z_loss=0.01, ignore_index=3, reduction="none"),
        ]
