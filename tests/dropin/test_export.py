"""What exports hold, and that stored ones still load. test_features.py runs every operator's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from every_operator import EveryOperator

import miopy.torch
from miopy.torch import functional as F

pytestmark = pytest.mark.filterwarnings("ignore")

STORED = Path(__file__).with_name("release_0_1_0") / "every_operator.pt2"


def inputs(rows, classes=5):
    return torch.randn(rows, classes), torch.randn(rows, classes), torch.arange(rows) % classes


@pytest.mark.full
def test_an_export_of_release_0_1_0_runs_and_has_the_true_derivatives(lenient):
    program = torch.export.load(STORED)
    assert program.graph_module.code.count("ops.miopy") == 12
    x, y, labels = inputs(9)

    def results(model):
        outputs = model(x, y, labels)
        total = sum(output.square().sum() for output in outputs)
        _, tangents = torch.func.jvp(lambda x: model(x, y, labels), (x,), (y,))
        batch = torch.vmap(lambda x: model(x, y, labels))(torch.stack([x, y]))
        return outputs, torch.autograd.grad(total, model.scale), tangents, batch

    with miopy.torch.report() as report:
        ours = results(program.module())
    assert len(report.served) == 2 * 11
    expected = results(EveryOperator(torch.nn.functional))
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.full
def test_an_export_with_any_number_of_classes_runs_without_miopy(tmp_path):
    rows, classes = torch.export.dims("rows", "classes")
    free = [{0: rows, 1: classes}, {0: rows, 1: classes}, {0: rows}]
    x, y, labels = inputs(6)
    program = torch.export.export(EveryOperator(F), (x, y, labels.int()), dynamic_shapes=free)
    torch.export.save(program, tmp_path / "model.pt2")
    x, y, labels = inputs(7, 300)
    expected = EveryOperator(torch.nn.functional)(x, y, labels)
    torch.save([(x, y, labels.int()), expected], tmp_path / "data.pt")
    script = """
import sys, torch
sys.modules["miopy"] = None
inputs, expected = torch.load("data.pt")
torch.testing.assert_close(torch.export.load("model.pt2").module()(*inputs), expected)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_version_1_of_a_custom_operators_request():
    """As an export of `miopy.torch.function` holds it."""
    miopy.torch.function(miopy.HuberLoss)
    options = [["output_dtype", None], ["reduction", "sum"], ["delta", {"number": "float"}]]
    form = {"version": 1, "sources": "", "request": [["input", "target"], [options, False, False]]}
    x, y, _ = inputs(6)
    forward = torch.ops.miopy.function_huber_loss_forward
    (loss,) = forward([x, y], [], [0.5], json.dumps(form))
    torch.testing.assert_close(loss, torch.nn.functional.huber_loss(x, y, "sum", 0.5))
    with pytest.raises(miopy.MiopyError, match="version 2"):
        forward([x, y], [], [0.5], json.dumps(form | {"version": 2}))
