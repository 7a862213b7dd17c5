"""Accelerated models under Trainer, DDP and FSDP2. As a script, this is one rank of the latter."""

import itertools
import runpy
import sys
from pathlib import Path

import pytest
import torch
from ranks import RANKS, joined, run_ranks
from tiny_models import assert_same, batch, gradients, step, tiny, transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from miopy.torch import accelerate, report

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune.py"
ROWS = 2 * RANKS
WAYS = ("ddp", "ddp, checkpointed", "fsdp", "fsdp, checkpointed", "fsdp first", "fsdp, head apart")
RUNS = list(itertools.product(WAYS, (False, True)))


def shard(model, head_apart):
    mesh = init_device_mesh("cpu", (RANKS,))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    if head_apart:
        is_tied = model.config.tie_word_embeddings
        fully_shard([model.model.embed_tokens] * is_tied + [model.lm_head], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def gradients_of_a_rank(rank, way, is_tied):
    model = tiny("qwen3", tie_word_embeddings=is_tied, use_cache=False)
    if "checkpointed" in way:
        model.gradient_checkpointing_enable()
    if way != "fsdp first":
        accelerate(model)
    if "ddp" in way:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
    else:
        wrapped = shard(model, "apart" in way)
    done, whole = accelerate(model), batch(rows=ROWS)
    # As Trainer has it: the ranks' gradients are averaged, and their counts of labels differ.
    count = (whole["labels"][:, 1:] != -100).sum() / RANKS
    share = {name: tensor[rank::RANKS] for name, tensor in whole.items()}

    def once():
        model.zero_grad()
        with report() as calls:
            wrapped(**share, num_items_in_batch=count).loss.backward()
        found = {n: g if "ddp" in way else g.full_tensor() for n, g in gradients(model).items()}
        return {name: gradient.clone() for name, gradient in found.items()}, dict(calls.served)

    steps = [once(), once()]
    done.undo()
    return [*steps, once()]


@pytest.mark.full
def test_two_ranks_get_the_gradients_of_one_process(tmp_path):
    run_ranks(__file__, tmp_path)
    for rank in range(RANKS):
        runs = torch.load(tmp_path / f"{rank}.pt")
        for (way, is_tied), (*steps, undone) in zip(RUNS, runs, strict=True):
            expected = step(tiny("qwen3", tie_word_embeddings=is_tied), **batch(rows=ROWS))
            del expected["loss"]
            for found, served in steps:
                assert_same(found, expected)
                assert served["rms_norm_rope_backward"] == served["add_rms_norm_backward"] == 4
                assert ("linear_cross_entropy" in served) == ("apart" not in way)
            assert_same(undone[0], expected)
            assert not undone[1]


@pytest.mark.parametrize("bf16", [False, pytest.param(True, marks=pytest.mark.full)])
def test_trainer_accumulates_evaluates_and_predicts(bf16, device, tmp_path):
    pytest.importorskip("accelerate")
    rows = batch(rows=12)
    data = [{"unused": 0} | {n: t[row].tolist() for n, t in rows.items()} for row in range(12)]

    def trained(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=3,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=3,
            optim="sgd",
            learning_rate=0.1,
            bf16=bf16,
            use_cpu=device == "cpu",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        loss, predicted = trainer.train().training_loss, trainer.predict(data[:2])
        return loss, predicted.metrics["test_loss"], predicted.predictions, model.state_dict()

    accelerate(model := tiny("mistral"))
    with report() as calls:
        ours = trained(model)
    assert calls.served["linear_cross_entropy"] == 9
    tolerance = 6e-2 if bf16 else 1e-4
    torch.testing.assert_close(ours, trained(tiny("mistral")), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "steps", [pytest.param(30, marks=pytest.mark.full), pytest.param(200, marks=pytest.mark.long)]
)
def test_the_example(steps, capsys):
    pytest.importorskip("accelerate")
    assert runpy.run_path(EXAMPLE)["main"](["--steps", str(steps)]) == 0
    lines = capsys.readouterr().out.splitlines()
    losses = [float(line.split()[-1]) for line in lines if line.startswith("up to step")]
    assert len(losses) == 10 and losses[-1] < losses[0] - 0.5


if __name__ == "__main__":
    with joined(*sys.argv[1:]) as (rank, file):
        torch.save([gradients_of_a_rank(rank, *run) for run in RUNS], file)
