"""The models whose whole training steps are timed, by their public configs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class LanguageModel(NamedTuple):
    """With random weights, in bfloat16, on batches of `rows` by `tokens`."""

    model_type: str
    config: Mapping[str, Any]
    rows: int = 8
    tokens: int = 2048


class VisionModel(NamedTuple):
    """torchvision's, with random weights, channels-last and under bfloat16 autocast."""

    model_type: str
    batches: Sequence[tuple[int, int]] = ((256, 224),)
    """The images and their side, for each of the optimizer's steps that are timed as one."""


Model = LanguageModel | VisionModel

MODELS: dict[str, Model] = {
    "Llama 3.2 1B": LanguageModel(
        "llama",
        {
            "vocab_size": 128256,
            "hidden_size": 2048,
            "intermediate_size": 8192,
            "num_hidden_layers": 16,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "head_dim": 64,
            "tie_word_embeddings": True,
        },
    ),
    "Qwen3 0.6B": LanguageModel(
        "qwen3",
        {
            "vocab_size": 151936,
            "hidden_size": 1024,
            "intermediate_size": 3072,
            "num_hidden_layers": 28,
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "tie_word_embeddings": True,
        },
    ),
    "ResNet-50": VisionModel("resnet50"),
    "ViT-B/16": VisionModel("vit_b_16"),
    "ResNet-18, small batches": VisionModel(
        "resnet18", [(2 + 5 * n % 7, 64 + 8 * (7 * n % 12)) for n in range(24)]
    ),
}
