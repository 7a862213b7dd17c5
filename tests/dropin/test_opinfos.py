"""PyTorch's own sample inputs for the operators, taken from its test suite as installed."""

import functools

import pytest
import torch
from torch_calls import NAMES, OURS, THEIRS, evaluate

import miopy

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]

TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@functools.cache
def opinfos(name):
    pytest.importorskip("expecttest", reason="PyTorch's OpInfos import expecttest")
    # Importing them freezes torch.backends' flags for the whole process, unless they are restored.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return [info for info in op_db if info.name.removeprefix("nn.functional.") == name]


def widened(value):
    if not torch.is_tensor(value) or not value.is_floating_point():
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_samples(name, dtype, device):
    samples = [s for info in opinfos(name) for s in info.sample_inputs(device, dtype, True)]
    if dtype == torch.float32:
        samples += [sample.noncontiguous() for sample in samples]
    compared = 0
    for sample in samples:
        args, kwargs = (sample.input, *sample.args), sample.kwargs
        if name.endswith("embedding_loss"):  # the target is only compared
            args = *args[:-1], args[-1].detach()
        if kwargs.get("dtype") == torch.float64:
            with pytest.raises(miopy.MiopyError, match="MIOPY_STRICT"):
                OURS[name](*args, **kwargs)
            continue
        ours = evaluate(OURS[name], *args, **kwargs)
        is_lacking = (name, device) == ("multi_margin_loss", "cpu")  # in 16 bits
        assert ours[0].dtype == (dtype if is_lacking else THEIRS[name](*args, **kwargs).dtype), (
            sample
        )
        exact = evaluate(
            THEIRS[name], *map(widened, args), **{k: widened(v) for k, v in kwargs.items()}
        )
        for result, answer in zip(ours, exact, strict=True):
            scale = answer.nan_to_num(0, 0, 0).abs().max().item() if answer.numel() else 0
            torch.testing.assert_close(
                result.double(),
                answer,
                rtol=TOLERANCES[dtype],
                atol=TOLERANCES[dtype] * max(scale, 1),
                equal_nan=True,
                msg=lambda message, sample=sample: f"{message}\n{sample}",
            )
        compared += 1
    assert compared


WITH_ERROR_INPUTS = [
    *("hinge_embedding_loss", "huber_loss", "l1_loss"),
    *("margin_ranking_loss", "soft_margin_loss", "gelu", "group_norm", "prelu"),
    *("multi_margin_loss", "triplet_margin_loss"),
]
"""PyTorch has none for the others. test_like_pytorch.py has mistaken calls of our own."""


@pytest.mark.parametrize("name", WITH_ERROR_INPUTS)
def test_error_inputs(name):
    errors = [error for info in opinfos(name) for error in info.error_inputs("cpu")]
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex) as raised:
            OURS[name](sample.input, *sample.args, **sample.kwargs)
        assert not isinstance(raised.value, miopy.MiopyError)
