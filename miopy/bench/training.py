"""A model's whole training step, by each library in a process of its own."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import miopy.torch
from miopy.bench.cold import in_new_process
from miopy.bench.models import LanguageModel, Model, VisionModel
from miopy.bench.results import OURS, Timing
from miopy.runtime.handle import Handle

_WARM_UP, _TIMED, _TIMED_US = 2, 6, 3e6
"""Short steps go on for so long, or a moment's stall of the host would set their median."""
_SAME_LOSS = 0.02
_Losses = tuple[torch.nn.Module, list[Callable[[], torch.Tensor]]]
"""A model, and the loss of each batch."""


class _Unlike(Exception):
    """A library does not train this model."""


def _accelerated(model: Any) -> Any:
    miopy.torch.accelerate(model)
    return model


def _with_liger(model: Any) -> Any:
    from liger_kernel import transformers as liger

    getattr(liger, f"apply_liger_kernel_to_{model.config.model_type}")(model=model)
    return model


LIBRARIES: dict[str, Callable[[Any], Any]] = {
    OURS: _accelerated,
    "eager": lambda model: model,
    "compile": torch.compile,
    "liger": _with_liger,
}


def _language_losses(model: LanguageModel, library: str, device: torch.device) -> _Losses:
    import transformers

    if library == OURS:
        os.environ["MIOPY_STRICT"] = "1"
    config = transformers.AutoConfig.for_model(model.model_type, use_cache=False, **model.config)
    with device:
        made = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        )
        ids = torch.randint(config.vocab_size, (model.rows, model.tokens))
    call = LIBRARIES[library](made.train())
    return made, [lambda: call(input_ids=ids, labels=ids).loss]


def _vision_losses(model: VisionModel, library: str, device: torch.device) -> _Losses:
    import torchvision

    if library == "liger" or (library == "compile" and len(model.batches) > 1):
        raise _Unlike(f"{library} is not for this model")
    if library == OURS:
        miopy.torch.patch()  # for the rest of the process
    torch.backends.cudnn.benchmark = len(model.batches) == 1
    last = torch.channels_last
    made = torchvision.models.get_model(model.model_type).to(device, memory_format=last)
    call = LIBRARIES[library](made.train())

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return torch.nn.functional.cross_entropy(call(images), labels)

    with device:
        batches = [(torch.randn(n, 3, s, s), torch.randint(1000, (n,))) for n, s in model.batches]
    return made, [partial(loss, x.contiguous(memory_format=last), y) for x, y in batches]


def training_step(model: Model, library: str, device: torch.device) -> Callable[[], float]:
    """Forward, backward and fused AdamW. It returns the loss, and so waits for the device."""
    torch.manual_seed(0)
    build: Any = _vision_losses if isinstance(model, VisionModel) else _language_losses
    made, losses = build(model, library, device)
    optimizer = torch.optim.AdamW(made.parameters(), lr=1e-4, fused=True)

    def step() -> float:
        total = 0.0
        for each in losses:
            loss = each()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.item()
        return total / len(losses)

    return step


def time_steps(step: Callable[[], float], device: torch.device) -> Timing:
    """The loss is that of the last step that every library takes, however quick it is."""
    spans, losses = list[float](), list[float]()
    while len(spans) < _WARM_UP + _TIMED or sum(spans[_WARM_UP:]) < _TIMED_US:
        if len(spans) == _WARM_UP and device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        start = time.perf_counter()
        losses.append(step())
        spans.append(1e6 * (time.perf_counter() - start))
    return Timing(
        time_us=statistics.median(spans[_WARM_UP:]),
        first_us=spans[0],
        memory_bytes=torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None,
        loss=losses[_WARM_UP + _TIMED - 1],
    )


def _measure(model: Model, library: str, backend: str, index: int) -> Timing:
    device = torch.device("cpu") if backend == "cpu" else torch.device("cuda", index)
    os.environ["MIOPY_BACKEND"] = backend
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        step = training_step(model, library, device)
    except (ImportError, _Unlike) as error:
        return Timing(skipped=str(error))
    return time_steps(step, device)


def step_times(model: Model, peers: list[str], handle: Handle) -> dict[str, Timing]:
    """By library, each with its caches cold. All must reach the loss that eager does."""
    libraries = [OURS, *(peer for peer in peers if peer in LIBRARIES)]
    where = handle.backend, handle.device
    times = {name: in_new_process(_measure, model, name, *where) for name in libraries}
    if expected := times.get("eager", Timing()).loss:
        for name, timing in times.items():
            if timing.loss is not None and not abs(timing.loss / expected - 1) < _SAME_LOSS:
                times[name] = Timing(error=f"its loss is {timing.loss}, and eager's {expected}")
    return times
