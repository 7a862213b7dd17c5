"""The operators that exports of release 0.1.0 hold, so that those load and run."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from miopy.torch.drop_ins import DROP_INS

_OPTIONS = {
    "softmax": "int dim",
    "log_softmax": "int dim",
    "nll_loss": "str reduction, int ignore_index",
    "cross_entropy": "str reduction, int ignore_index, float label_smoothing",
    "l1_loss": "str reduction",
    "mse_loss": "str reduction",
    "smooth_l1_loss": "str reduction, float beta",
    "huber_loss": "str reduction, float delta",
    "margin_ranking_loss": "str reduction, float margin",
    "hinge_embedding_loss": "str reduction, float margin",
    "soft_margin_loss": "str reduction",
}

_library = torch.library.Library("miopy", "FRAGMENT")  # type: ignore[no-untyped-call]


def _run(
    name: str, operands: list[Tensor], dtype: torch.dtype, save: bool, *values: Any
) -> tuple[Tensor, Tensor]:
    """The result, and a second one that no export reads."""
    op, options = DROP_INS[name], (each.split()[1] for each in _OPTIONS[name].split(", "))
    widened = [
        t.to(torch.promote_types(t.dtype, dtype)) if t.is_floating_point() else t for t in operands
    ]
    taken = op.for_pytorch(dict(zip(op.operands, widened, strict=False)))
    output = op.ours(**taken, **dict(zip(options, values, strict=True))).to(dtype)
    return output, torch.empty(0, dtype=torch.float32, device=output.device)


for _name, _options in _OPTIONS.items():
    _library.define(  # type: ignore[no-untyped-call]
        f"{_name}(Tensor[] operands, ScalarType dtype, bool save, {_options}) -> (Tensor, Tensor)"
    )
    for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
        _library.impl(_name, partial(_run, _name), _key)  # type: ignore[no-untyped-call]
