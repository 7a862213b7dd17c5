"""The language models whose whole training steps are timed, by their public configs."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Model(NamedTuple):
    """With random weights, in bfloat16, on batches of `rows` by `tokens`."""

    model_type: str
    config: Mapping[str, Any]
    rows: int = 8
    tokens: int = 2048


MODELS = {
    "Llama 3.2 1B": Model(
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
    "Qwen3 0.6B": Model(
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
}
