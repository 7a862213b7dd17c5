"""A model's whole training step, by each library in a process of its own."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from miopy.bench.cold import in_new_process
from miopy.bench.models import Model
from miopy.bench.results import OURS, Timing
from miopy.runtime.handle import Handle

_WARM_UP, _TIMED = 2, 6
_SAME_LOSS = 0.02


def _accelerated(model: Any) -> Any:
    import miopy.torch

    os.environ["MIOPY_STRICT"] = "1"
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


def training_step(model: Model, library: str, device: torch.device) -> Callable[[], float]:
    """Forward, backward and fused AdamW. It returns the loss, and so waits for the device."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model.model_type, use_cache=False, **model.config)
    with device:
        made = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        )
        ids = torch.randint(config.vocab_size, (model.rows, model.tokens))
    optimizer = torch.optim.AdamW(made.parameters(), lr=1e-4, fused=True)
    call = LIBRARIES[library](made.train())

    def step() -> float:
        loss = call(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def time_steps(step: Callable[[], float], device: torch.device) -> Timing:
    spans = []
    for number in range(_WARM_UP + _TIMED):
        if number == _WARM_UP and device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        start = time.perf_counter()
        loss = step()
        spans.append(1e6 * (time.perf_counter() - start))
    return Timing(
        time_us=statistics.median(spans[_WARM_UP:]),
        first_us=spans[0],
        memory_bytes=torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None,
        loss=loss,
    )


def _measure(model: Model, library: str, backend: str, index: int) -> Timing:
    device = torch.device("cpu") if backend == "cpu" else torch.device("cuda", index)
    os.environ["MIOPY_BACKEND"] = backend
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        step = training_step(model, library, device)
    except ImportError as error:
        return Timing(skipped=str(error))
    return time_steps(step, device)


def step_times(model: Model, peers: list[str], handle: Handle) -> dict[str, Timing]:
    """By library, each with its caches cold. All must end at the loss that eager does."""
    libraries = [OURS, *(peer for peer in peers if peer in LIBRARIES)]
    where = handle.backend, handle.device
    times = {name: in_new_process(_measure, model, name, *where) for name in libraries}
    if expected := times.get("eager", Timing()).loss:
        for name, timing in times.items():
            if timing.loss is not None and not abs(timing.loss / expected - 1) < _SAME_LOSS:
                times[name] = Timing(
                    error=f"its last loss is {timing.loss}, and eager's {expected}"
                )
    return times
