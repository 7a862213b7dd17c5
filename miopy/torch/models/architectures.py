"""Which classes are known, and what replaces each."""

from typing import Any, NamedTuple

from miopy.torch.models.activated_norms import NormSequence
from miopy.torch.models.attention import RotaryAttention
from miopy.torch.models.causal_lm import CappedCausalLM, CausalLM
from miopy.torch.models.decoder_layers import DecoderLayer, GemmaLayer, PhiLayer
from miopy.torch.models.encoder_blocks import VisionEncoderBlock
from miopy.torch.models.mlps import GatedMLP, PackedMLP
from miopy.torch.models.norm_modules import GemmaNormModule, NormModule
from miopy.torch.models.replacement import Replacement
from miopy.torch.models.residual_blocks import Stem, ThreeLayerBlock, TwoLayerBlock


class Architecture(NamedTuple):
    """Each field is named as transformers' classes end. The defaults are Llama's."""

    RMSNorm: type[Replacement] = NormModule
    MLP: type[Replacement] = GatedMLP
    Attention: type[Replacement] = RotaryAttention
    DecoderLayer: type[Replacement] = DecoderLayer
    ForCausalLM: type[Replacement] = CausalLM


_GEMMA = Architecture(RMSNorm=GemmaNormModule, DecoderLayer=GemmaLayer, ForCausalLM=CappedCausalLM)

ARCHITECTURES = {
    "Llama": Architecture(),
    "Mistral": Architecture(),
    "Qwen2": Architecture(),
    "Qwen3": Architecture(),
    "Gemma2": _GEMMA,
    "Gemma3": _GEMMA,
    "Phi3": Architecture(MLP=PackedMLP, DecoderLayer=PhiLayer),
}
"""By how those classes' names start."""

_KNOWN = {
    (f"transformers.models.{start.lower()}.modeling_{start.lower()}", start + end): replacement
    for start, architecture in ARCHITECTURES.items()
    for end, replacement in architecture._asdict().items()
} | {
    ("torchvision.models.resnet", "BasicBlock"): TwoLayerBlock,
    ("torchvision.models.resnet", "Bottleneck"): ThreeLayerBlock,
    ("torchvision.models.resnet", "ResNet"): Stem,
    ("torchvision.models.vision_transformer", "EncoderBlock"): VisionEncoderBlock,
    ("torch.nn.modules.container", "Sequential"): NormSequence,
}


def known_base(kind: type) -> tuple[type, Any] | None:
    """The known class that this one is or derives from, and its replacement."""
    for base in kind.__mro__:
        if replacement := _KNOWN.get((base.__module__, base.__qualname__)):
            return base, replacement
    return None
