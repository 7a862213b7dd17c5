"""Making a checkpoint's recomputation see the patches that its forward saw.

PyTorch's functions and ours save different tensors, and a checkpoint hands them out by their order.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from torch.utils.checkpoint import CheckpointFunction

from miopy.arrays.torch_private import CheckpointFrame, RecomputationHook, wrap_recomputation

Recomputing = Callable[[int], AbstractContextManager[None]]


class _Pinned(NamedTuple):
    function: Callable[..., Any]
    patches: int
    recomputing: Recomputing

    def __call__(self, *args: Any) -> Any:
        with self.recomputing(self.patches):
            return self.function(*args)


def hooks(count: Callable[[], int], recomputing: Recomputing) -> list[tuple[type, str, Any]]:
    """The methods to replace while a patch is open, each after its class and name.

    A checkpoint that begins then is pinned to the `count` of patches. One that is recomputed then,
    and has not been pinned, began with none.
    """
    begin, recompute = CheckpointFrame.__init__, RecomputationHook.__init__
    forward, backward = CheckpointFunction.forward, CheckpointFunction.backward

    def pin(region: Any, patches: int) -> None:
        wrap_recomputation(
            region, lambda f: f if type(f) is _Pinned else _Pinned(f, patches, recomputing)
        )

    @functools.wraps(begin)
    def pinning_begin(frame: Any, *args: Any, **kwargs: Any) -> None:
        begin(frame, *args, **kwargs)
        pin(frame, count())

    @functools.wraps(recompute)
    def pinning_recompute(hook: Any, frame: Callable[[], Any], *args: Any, **kwargs: Any) -> None:
        recompute(hook, frame, *args, **kwargs)
        pin(frame(), 0)

    @functools.wraps(forward)
    def pinning_forward(ctx: Any, *args: Any) -> Any:
        patches, outputs = count(), forward(ctx, *args)  # type: ignore[no-untyped-call]
        pin(ctx, patches)
        return outputs

    @functools.wraps(backward)
    def pinning_backward(ctx: Any, *upstream: Any) -> Any:
        pin(ctx, 0)
        return backward(ctx, *upstream)  # type: ignore[no-untyped-call]

    return [
        (CheckpointFrame, "__init__", pinning_begin),
        (RecomputationHook, "__init__", pinning_recompute),
        (CheckpointFunction, "forward", staticmethod(pinning_forward)),
        (CheckpointFunction, "backward", staticmethod(pinning_backward)),
    ]
