"""Small models of transformers' with random weights, and the comparison of their training steps."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers")

VOCABULARY = 131
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.1,
}
WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
MODEL_TYPES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, **WINDOWS},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 2.0, **WINDOWS},
    "gemma3_text": {"head_dim": 32, **WINDOWS},
    "phi3": {"partial_rotary_factor": 0.5},
}


def tiny(model_type="llama", device="cpu", dtype=torch.float32, **changes):
    torch.manual_seed(0)
    options = copy.deepcopy(SIZES | MODEL_TYPES[model_type] | changes)
    config = transformers.AutoConfig.for_model(model_type, **options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:  # or a weight that is left out would go unnoticed
            parameter.detach().add_(0.3 * torch.randn_like(parameter))
    return model.to(device, dtype).train()


def batch(device="cpu", rows=2, tokens=12, seed=0):
    """With padding, and labels that are ignored."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(3, VOCABULARY, (rows, tokens), generator=generator)
    mask, labels = torch.ones_like(ids), ids.clone()
    mask[::2, -3:], labels[::2, -3:], labels[1::2, :4] = 0, -100, -100
    given = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    return {name: tensor.to(device) for name, tensor in given.items()}


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def step(model, call=None, **given):
    model.zero_grad()
    loss = (model if call is None else call)(**batch(model.device) | given).loss
    loss.backward()
    return {"loss": loss.detach(), **gradients(model)}


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5)


def errors(found, exact):
    return {n: float(torch.dist(found[n].float(), t) / t.norm()) for n, t in exact.items()}
