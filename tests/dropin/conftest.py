import pytest


@pytest.fixture(autouse=True)
def strict_on_the_emulator(monkeypatch):
    """CPU tensors go through the emulator, and nothing goes to PyTorch unseen or for its size."""
    import torch

    from miopy.torch import small_calls

    monkeypatch.setattr(small_calls, "_costs_host_time", lambda input: False)
    monkeypatch.setenv("MIOPY_BACKEND", "cpu")
    monkeypatch.setenv("MIOPY_STRICT", "1")
    torch.manual_seed(0)


@pytest.fixture
def lenient(strict_on_the_emulator, monkeypatch):
    monkeypatch.delenv("MIOPY_STRICT")


@pytest.fixture
def without_cudnn():
    """Its convolutions round to TF32, and its batch norm takes no strided input and no export."""
    import torch

    with torch.backends.cudnn.flags(enabled=False):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
