"""The gated MLPs."""

from typing import Any, ClassVar

from torch import Tensor

from miopy.torch.fused_op import FUSED
from miopy.torch.models.projections import project, project_gated
from miopy.torch.models.replacement import Replacement, is_watched

_GATES = {
    ("torch.nn.modules.activation", "SiLU"): "swiglu",
    ("transformers.activations", "SiLUActivation"): "swiglu",
    ("transformers.activations", "GELUTanh"): "geglu",
    ("transformers.activations", "NewGELUActivation"): "geglu",
}


def _gate_of(activation: Any) -> str | None:
    return _GATES.get((type(activation).__module__, type(activation).__name__))


class GatedMLP(Replacement):
    does = "gated activation"
    activation_name: ClassVar[str] = "act_fn"
    input_names: ClassVar[tuple[str, ...]] = ("gate_proj", "up_proj")
    knows = frozenset((activation_name, *input_names, "down_proj"))

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        activation = getattr(module, cls.activation_name)
        if not _gate_of(activation):
            return f"its activation is {type(activation).__name__}, not SiLU or GELU's tanh form"
        return None

    def caveats(self) -> dict[str, str]:
        is_hooked = is_watched(getattr(self, self.activation_name))
        return {self.activation_name: "it has hooks, so it is not fused"} if is_hooked else {}

    def forward(self: Any, x: Tensor) -> Tensor:
        activation = getattr(self, self.activation_name)
        gate = _gate_of(activation)
        if gate is None or is_watched(activation):
            return self.theirs.forward(self, x)  # type: ignore[no-any-return]
        inputs = project(x, [getattr(self, name) for name in self.input_names])
        return project_gated(self.down_proj, FUSED[gate], inputs)


class PackedMLP(GatedMLP):
    """Phi-3's, whose gate and up are the halves of one product."""

    activation_name, input_names = "activation_fn", ("gate_up_proj",)
    knows = frozenset((activation_name, *input_names, "down_proj", "chunk"))

    def forward(self, hidden_states: Tensor) -> Tensor:
        return super().forward(hidden_states)
