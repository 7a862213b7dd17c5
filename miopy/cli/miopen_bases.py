"""Each of MIOpenDriver's base names: its flags, and the problem that they describe."""

from typing import Any

import miopy
from miopy.cli.miopen_flags import (
    BIT,
    BOTH_WAYS,
    COMMON,
    INPUT,
    LAYOUT,
    THREE,
    Flag,
    Values,
    base,
    laid_out,
)
from miopy.cli.miopen_norms import NORMS
from miopy.problems import Operator, TensorDescriptor
from miopy.problems.tensor import dense


def _tensor(values: Values, **changed: Any) -> TensorDescriptor:
    return TensorDescriptor(**{"shape": values["shape"], "dtype": values["dtype"], **changed})


def _swapped(tensor: TensorDescriptor, values: Values) -> TensorDescriptor:
    """Unless it is to be contiguous, the first and last dims trade places in memory."""
    order = list(range(len(tensor.shape)))
    if order and not values["contiguous"]:
        order[0], order[-1] = order[-1], order[0]
    return dense(tensor.shape, tensor.dtype, order)


def _spaced(values: Values) -> TensorDescriptor:
    """Unless it is to be contiguous, the outermost stride is doubled."""
    outermost, *inner = _tensor(values).strides
    return _tensor(values, strides=(outermost * (1 if values["contiguous"] else 2), *inner))


def _normalised(x: TensorDescriptor, values: Values, **parameters: Any) -> Operator:
    operator = miopy.LogSoftmax if values["algorithm"] == 2 else miopy.Softmax
    return operator(input=x, **parameters)


def _softmax(values: Values) -> Operator:
    over = {"dim": 1} if values["mode"] else {"mode": "instance"}
    shape = tuple(values[size] for size in "nchw")
    blend = {name: values[name] for name in ("alpha", "beta")}
    return _normalised(laid_out(shape, values), values, **over, **blend)


def _softmax_v3(values: Values) -> Operator:
    return _normalised(_tensor(values), values, dim=values["dim"])


def _smooth_l1(values: Values) -> Operator:
    x = _tensor(values)
    return miopy.SmoothL1Loss(
        input=x, target=_swapped(x, values), reduction=values["reduction"], beta=values["beta"]
    )


def _margin_ranking(values: Values) -> Operator:
    x = _swapped(_tensor(values), values)
    return miopy.MarginRankingLoss(
        input1=x, input2=x, target=x, reduction=values["reduction"], margin=values["margin"]
    )


def _hinge_embedding(values: Values) -> Operator:
    target = _tensor(values, dtype="int8")
    return miopy.HingeEmbeddingLoss(
        input=_spaced(values), target=target, reduction=values["reduction"], margin=values["margin"]
    )


def _soft_margin(values: Values) -> Operator:
    strides = values["strides"]
    x = _spaced(values) if strides == (-1,) else _tensor(values, strides=strides)
    return miopy.SoftMarginLoss(input=x, target=_tensor(values), reduction=values["reduction"])


def _nll(values: Values) -> Operator:
    x = _tensor(values)
    target = dense(miopy.NLLLoss.operands_for(x)["target"].shape, "int32")
    return miopy.NLLLoss(
        input=x,
        target=_swapped(target, values),
        reduction=values["reduction"],
        ignore_index=values["ignore_index"],
    )


def _multi_margin(values: Values) -> Operator:
    x, step = _spaced(values), (1 if values["contiguous"] else 2,)
    return miopy.MultiMarginLoss(
        input=x,
        target=_tensor(values, shape=x.shape[:1], dtype="int64", strides=step),
        weight=_tensor(values, shape=x.shape[:2][-1:], strides=step),
        reduction=values["reduction"],
    )


def _rope(values: Values) -> Operator:
    table = _tensor(values, shape=values["shape"][1:])
    return miopy.RoPE(input=_tensor(values), cos=table, sin=table, interleaved=True)


def _glu(values: Values) -> Operator:
    return miopy.GLU(input=_tensor(values), dim=values["dim"])


def _prelu(values: Values) -> Operator:
    return miopy.PReLU(input=_tensor(values), weight=_tensor(values, shape=(values["weight"],)))


_REDUCTIONS = ("none", "sum", "mean")

BASES = {
    "softmax": base(
        _softmax,
        n=Flag("--batchsize", "-n", 100),
        c=Flag("--in_channels", "-c", 3),
        h=Flag("--in_h", "-H", 32),
        w=Flag("--in_w", "-W", 32),
        alpha=Flag("--alpha", "-A", 1.0),
        beta=Flag("--beta", "-B", 0.0),
        algorithm=Flag("--algorithm", "-a", 1, THREE),
        mode=Flag("--mode", "-m", 1, BIT),
        layout=LAYOUT,
        forw=BOTH_WAYS,
    ),
    "softmaxv3": base(
        _softmax_v3,
        shape=Flag("--input_lengths", "-I", (2, 10)),
        dim=Flag("--dim", "-D", 1),
        algorithm=Flag("--algorithm", "-A", 1, THREE),
    ),
    "smoothl1loss": base(
        _smooth_l1,
        shape=Flag("--input", "-D", (256, 4, 1, 1, 8723)),
        contiguous=Flag("--Contiguous", "-C", 1, BIT),
        reduction=Flag("--Reduction", "-R", "none", _REDUCTIONS),
        beta=Flag("--Beta", "-B", 1.0),
    ),
    "marginrankingloss": base(
        _margin_ranking,
        shape=Flag("--dims", "-d", (16, 3, 64, 64, 2)),
        contiguous=Flag("--is-contiguous", "-C", 1, BIT),
        reduction=Flag("--reduction", "-R", "none", _REDUCTIONS),
        margin=Flag("--margin", "-M", 0.0),
    ),
    "hingeembeddingloss": base(
        _hinge_embedding,
        shape=Flag("--shape", "-s", (16, 512, 512)),
        contiguous=Flag("--contiguous", "-c", 1, BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
        margin=Flag("--margin", "-M", 1.0),
    ),
    "softmarginloss": base(
        _soft_margin,
        shape=Flag("--dim", "-D", (4, 25, 4, 25)),
        strides=Flag("--stride", "-S", (-1,)),
        contiguous=Flag("--contiguous", "-C", 1, BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
    ),
    "nllloss": base(
        _nll,
        shape=Flag("--input_dims", "-D", (16, 21, 21, 21, 10)),
        contiguous=Flag("--contiguous", "-c", 1, BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
        ignore_index=Flag("--ignore_index", "-g", -1),
    ),
    "multimarginloss": base(
        _multi_margin,
        shape=Flag("--dim", "-D", (41, 4)),
        contiguous=Flag("--contiguous", "-C", 1, BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
        iter=COMMON["iter"]._replace(default=1),
    ),
    **NORMS,
    "rope": base(_rope, shape=INPUT),
    "glu": base(
        _glu, shape=Flag("--dim_lengths", "-D", (256, 512)), dim=Flag("--dim_to_split", "-R", 0)
    ),
    "prelu": base(
        _prelu,
        shape=Flag("--input", "-D", (256, 4, 1, 1, 8723), aliases=("--DimLengths",)),
        weight=Flag("--NumParameters", "-P", 1),
        verify=COMMON["verify"]._replace(default=0),
    ),
}
