"""MIOpenDriver's base names for norms: their flags, and the problems that those describe."""

from typing import Any

import miopy
from miopy.cli.miopen_flags import (
    BIT,
    BOTH_WAYS,
    COMMON,
    INPUT,
    LAYOUT,
    Flag,
    Values,
    base,
    laid_out,
)
from miopy.errors import MiopyError
from miopy.problems import Operator, TensorDescriptor
from miopy.problems.tensor import dense

_SIZES = {
    "n": ("--batchsize", "-n"),
    "c": ("--in_channels", "-c"),
    "d": ("--in_d", "-D"),
    "h": ("--in_h", "-H"),
    "w": ("--in_w", "-W"),
}


def _sizes(*defaults: int) -> dict[str, Flag]:
    return {key: Flag(*_SIZES[key], n) for key, n in zip(_SIZES, defaults, strict=True)}


def _shape(values: Values) -> tuple[int, ...]:
    """0 is no such dim."""
    return tuple(values[size] for size in _SIZES if values[size])


def _rows(values: Values) -> TensorDescriptor:
    """MIOpen logs these norms' sizes one by one, though its driver takes them as `INPUT`."""
    return dense(_shape(values) or values["shape"], values["dtype"])


def _t5_layer_norm(values: Values) -> Operator:
    x = _rows(values)
    weight = dense(x.shape[-1:], x.dtype) if values["mode"] == 6 else None
    return miopy.RMSNorm(input=x, weight=weight, eps=values["eps"])


def _layer_norm(values: Values) -> Operator:
    x, first = _rows(values), values["first"]
    if _shape(values):  # a log leaves the flag out
        first = min(first, len(x.shape) - 1)
    if not 0 <= first < len(x.shape):
        raise MiopyError(f"--normalized_dim (-o): expected a dim of {x.shape}, got {first}")
    each = dense(x.shape[first:], x.dtype) if values["mode"] % 2 else None
    fields = {"input": x, "normalized_shape": x.shape[first:], "weight": each, "bias": each}
    if values["mode"] < 2:
        return miopy.LayerNorm(**fields, eps=values["eps"])
    return miopy.AddLayerNorm(**fields, residual=x, eps=values["eps"])


def _group_norm(values: Values) -> Operator:
    x = dense(_shape(values), values["dtype"])
    each = dense(x.shape[1:2], x.dtype) if values["mode"] else None
    return miopy.GroupNorm(
        input=x, weight=each, bias=each, num_groups=values["num_groups"], eps=values["eps"]
    )


def _batch_norm(values: Values) -> Operator:
    """Its parameters are float32 under any suffix, as they are in PyTorch's calls of MIOpen."""
    shape = tuple(values[size] for size in _SIZES if size != "d" or values["d"])
    x, is_spatial, infers = laid_out(shape, values), values["mode"] == 1, values["forw"] == 2
    places = [dim - 1 for dim in x.layout.order if dim]
    each = dense(shape[1:2], "float32") if is_spatial else dense(shape[1:], "float32", places)
    names = ["weight", "bias", *["running_mean", "running_var"] * (infers or values["run"])]
    parameters: dict[str, Any] = dict.fromkeys(names, each)
    mode: Any = "spatial" if is_spatial else "per_activation"
    return miopy.BatchNorm(input=x, **parameters, training=not infers, mode=mode)


def _batch_norm_directions(values: Values) -> int:
    """As `--forw` has them elsewhere. With neither flag, the driver trains forward."""
    return 1 if not values["back"] else 0 if values["forw"] else 2


_EPS = Flag("--eps", "-e", 1e-5)
_ROWS = {"shape": INPUT, **_sizes(0, 0, 0, 0, 0), "eps": _EPS}
_FIRST = Flag("--normalized_dim", "-o", 3)

NORMS = {
    "bnorm": base(
        _batch_norm,
        **_sizes(32, 3, 0, 32, 32),
        layout=LAYOUT,
        mode=Flag("--mode", "-m", 0, BIT),
        forw=BOTH_WAYS,
        back=Flag("--back", "-b", 0, BIT),
        save=Flag("--save", "-s", 0, BIT),
        run=Flag("--run", "-r", 0, BIT),
        alpha=Flag("--alpha", "-A", 1.0, (1,)),
        beta=Flag("--beta", "-B", 0.0, (0,)),
        printconv=Flag("--printconv", "-P", 1, BIT),
        tuning_policy=Flag("--tuning_policy", "", 0),
        iter=COMMON["iter"]._replace(default=1),
    )._replace(directions=_batch_norm_directions, suffixes=("fp16fp32", "bfp16fp32")),
    "layernorm": base(_layer_norm, **_ROWS, first=_FIRST, mode=Flag("--mode", "-m", 0, BIT)),
    "addlayernorm": base(_layer_norm, **_ROWS, first=_FIRST, mode=Flag("--mode", "-m", 2, (2, 3))),
    "t5layernorm": base(
        _t5_layer_norm, **_ROWS, mode=Flag("--mode", "-m", 5, (5, 6)), forw=BOTH_WAYS
    ),
    "groupnorm": base(
        _group_norm,
        **_sizes(32, 32, 14, 14, 14),
        eps=_EPS,
        num_groups=Flag("--num_groups", "-g", 4),
        mode=Flag("--mode", "-m", 0, BIT),
    ),
}
