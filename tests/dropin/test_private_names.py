"""PyTorch's private names are in one module, which says so if a release lacks one."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import miopy
from miopy.arrays import torch_private


def test_no_other_module_has_one():
    found = []
    for path in set(Path(miopy.__file__).parent.rglob("*.py")) - {Path(torch_private.__file__)}:
        for node in ast.walk(ast.parse(path.read_text())):
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{each.name}" for each in node.names]
            for root, *parts in (
                name.removeprefix("self._").strip(".").split(".") for name in names
            ):
                is_private = any(p.startswith("_") and not p.endswith("__") for p in parts)
                found += [(path.name, *parts)] * (root in ("torch", "Tensor", "F") and is_private)
    assert found == []


def test_a_missing_one_is_named(monkeypatch):
    monkeypatch.delitem(vars(torch_private), "TensorGuards", raising=False)
    monkeypatch.delattr(torch._C._dynamo.guards, "TensorGuards")
    x = torch.ones(3)
    with pytest.raises(miopy.BackendError, match=r"guards\.TensorGuards, which PyTorch 2.* lacks"):
        miopy.execute(miopy.Softmax(input=x), input=x)


@pytest.mark.full
def test_the_drop_in_says_so_on_import():
    script = "import torch; del torch._C._len_torch_dispatch_stack; import miopy.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "miopy needs torch._C._len_torch_dispatch_stack" in done.stderr.splitlines()[-1]
