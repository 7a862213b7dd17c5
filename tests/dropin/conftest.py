import pytest


@pytest.fixture(autouse=True)
def strict_on_the_emulator(monkeypatch):
    """CPU tensors go through the emulator, and nothing falls back to PyTorch unnoticed."""
    import torch

    monkeypatch.setenv("MIOPY_BACKEND", "cpu")
    monkeypatch.setenv("MIOPY_STRICT", "1")
    torch.manual_seed(0)


@pytest.fixture
def lenient(strict_on_the_emulator, monkeypatch):
    monkeypatch.delenv("MIOPY_STRICT")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
