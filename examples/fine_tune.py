"""Fine-tune a language model twice with transformers' Trainer, as it is and accelerated.

    python examples/fine_tune.py
    python examples/fine_tune.py --model HuggingFaceTB/SmolLM2-135M-Instruct

The text is Python's own help topics. With no --model it trains a small Llama on their bytes, and
downloads nothing. On a GPU it trains in bfloat16 autocast. Without one it trains a tiny version on
miopy's emulator, whose times say nothing of a GPU's. It fails if the two loss curves part.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
from pydoc_data.topics import topics

import torch
import transformers

import miopy.torch

TOLERANCE = 0.02
WINDOWS = 10


def load(name: str | None, width: int) -> tuple[torch.nn.Module, list[int]]:
    """A model, and the text as its tokens."""
    transformers.set_seed(0)
    text = "\n".join(topics.values())
    if name:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        return model, transformers.AutoTokenizer.from_pretrained(name)(
            text, verbose=False
        ).input_ids
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return transformers.LlamaForCausalLM(config), list(text.encode())


def train(options: argparse.Namespace, accelerated: bool) -> list[float]:
    """Each step's loss."""
    model, tokens = load(options.model, options.width)
    if accelerated:
        print(miopy.torch.accelerate(model))  # the one line

    starts = range(0, len(tokens) - options.tokens, options.tokens)
    rows = [tokens[start : start + options.tokens] for start in starts]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            gradient_accumulation_steps=2,
            learning_rate=5e-5 if options.model else 1e-3,
            bf16=torch.cuda.is_available(),
            use_cpu=not torch.cuda.is_available(),
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        data = [{"input_ids": row, "labels": row} for row in rows]
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main(argv: list[str] | None = None) -> int:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=8 if on_gpu else 2)
    parser.add_argument("--tokens", type=int, default=256 if on_gpu else 32)
    parser.add_argument("--width", type=int, default=256 if on_gpu else 64)
    options = parser.parse_args(argv)
    if min(options.steps, options.batch, options.tokens - 1) < 1 or options.width % 8:
        parser.error("expected a step, a batch, two tokens, and a width that 8 divides")
    if not on_gpu:
        os.environ.setdefault("MIOPY_BACKEND", "cpu")

    curves = train(options, accelerated=False), train(options, accelerated=True)
    window, gap = -(-options.steps // WINDOWS), 0.0
    print(f"{'mean loss':22}{'eager':>8}{'miopy':>8}")
    for start in range(0, options.steps, window):
        theirs, ours = (statistics.mean(curve[start : start + window]) for curve in curves)
        gap = max(abs(ours / theirs - 1), gap)
        print(f"{f'up to step {min(start + window, options.steps)}':22}{theirs:8.4f}{ours:8.4f}")
    follows = gap < TOLERANCE and all(map(math.isfinite, curves[1]))
    print(f"the curves {'agree' if follows else 'PART'}: they differ by at most {gap:.3%}")
    return 0 if follows else 1


if __name__ == "__main__":
    sys.exit(main())
