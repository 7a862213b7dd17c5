"""MIOpenDriver's command lines, as problems."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import miopy
from miopy.cli.argv import Parser, explaining, integers
from miopy.errors import MiopyError
from miopy.problems import Operator, Problem, TensorDescriptor
from miopy.problems.tensor import dense

Values = dict[str, Any]
_DTYPES = {"": "float32", "fp16": "float16", "bfp16": "bfloat16"}


class Flag(NamedTuple):
    """The type of `default` is the flag's."""

    long: str
    short: str
    default: int | float | str | tuple[int, ...]
    choices: tuple[int | str, ...] = ()

    def read(self, text: str) -> Any:
        name = f"{self.long} ({self.short})"
        if isinstance(self.default, tuple):
            return integers(name, text)
        try:
            value = type(self.default)(text.lower())
        except ValueError:
            value = None
        if value is None or (self.choices and value not in self.choices):
            kind = "an integer" if isinstance(self.default, int) else "a number"
            expected = f"one of {', '.join(map(str, self.choices))}" if self.choices else kind
            raise MiopyError(f"{name}: expected {expected}, got {text!r}")
        return value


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


def _normalised(values: Values, **parameters: Any) -> Operator:
    operator = miopy.LogSoftmax if values["algorithm"] == 2 else miopy.Softmax
    return operator(input=_tensor(values), **parameters)


def _softmax(values: Values) -> Operator:
    over = {"dim": 1} if values["mode"] else {"mode": "instance"}
    shape = tuple(values[size] for size in "nchw")
    blend = {name: values[name] for name in ("alpha", "beta")}
    return _normalised(values | {"shape": shape}, **over, **blend)


def _softmax_v3(values: Values) -> Operator:
    return _normalised(values, dim=values["dim"])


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


_BIT, _THREE, _REDUCTIONS = (0, 1), (0, 1, 2), ("none", "sum", "mean")
_COMMON = {
    "forw": Flag("--forw", "-F", 1, _THREE),
    "iter": Flag("--iter", "-i", 10),
    "verify": Flag("--verify", "-V", 1, _BIT),
    "time": Flag("--time", "-t", 0, _BIT),
    "wall": Flag("--wall", "-w", 0, _THREE),
}


class Base(NamedTuple):
    build: Callable[[Values], Operator]
    flags: Mapping[str, Flag]
    parser: Parser


def _base(build: Callable[[Values], Operator], **flags: Flag) -> Base:
    flags = _COMMON | flags
    return Base(build, flags, Parser({key: flag[:2] for key, flag in flags.items()}))


BASES = {
    "softmax": _base(
        _softmax,
        n=Flag("--batchsize", "-n", 100),
        c=Flag("--in_channels", "-c", 3),
        h=Flag("--in_h", "-H", 32),
        w=Flag("--in_w", "-W", 32),
        alpha=Flag("--alpha", "-A", 1.0),
        beta=Flag("--beta", "-B", 0.0),
        algorithm=Flag("--algorithm", "-a", 1, _THREE),
        mode=Flag("--mode", "-m", 1, _BIT),
        forw=_COMMON["forw"]._replace(default=0),
    ),
    "softmaxv3": _base(
        _softmax_v3,
        shape=Flag("--input_lengths", "-I", (2, 10)),
        dim=Flag("--dim", "-D", 1),
        algorithm=Flag("--algorithm", "-A", 1, _THREE),
    ),
    "smoothl1loss": _base(
        _smooth_l1,
        shape=Flag("--input", "-D", (256, 4, 1, 1, 8723)),
        contiguous=Flag("--Contiguous", "-C", 1, _BIT),
        reduction=Flag("--Reduction", "-R", "none", _REDUCTIONS),
        beta=Flag("--Beta", "-B", 1.0),
    ),
    "marginrankingloss": _base(
        _margin_ranking,
        shape=Flag("--dims", "-d", (16, 3, 64, 64, 2)),
        contiguous=Flag("--is-contiguous", "-C", 1, _BIT),
        reduction=Flag("--reduction", "-R", "none", _REDUCTIONS),
        margin=Flag("--margin", "-M", 0.0),
    ),
    "hingeembeddingloss": _base(
        _hinge_embedding,
        shape=Flag("--shape", "-s", (16, 512, 512)),
        contiguous=Flag("--contiguous", "-c", 1, _BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
        margin=Flag("--margin", "-M", 1.0),
    ),
    "softmarginloss": _base(
        _soft_margin,
        shape=Flag("--dim", "-D", (4, 25, 4, 25)),
        strides=Flag("--stride", "-S", (-1,)),
        contiguous=Flag("--contiguous", "-C", 1, _BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
    ),
    "nllloss": _base(
        _nll,
        shape=Flag("--input_dims", "-D", (16, 21, 21, 21, 10)),
        contiguous=Flag("--contiguous", "-c", 1, _BIT),
        reduction=Flag("--reduce", "-R", "none", _REDUCTIONS),
        ignore_index=Flag("--ignore_index", "-g", -1),
    ),
}
_NAME = re.compile(f"({'|'.join(BASES)})({'|'.join(_DTYPES)})")


class Command(NamedTuple):
    problems: list[Problem]
    """The forward, the backward, or both."""
    iterations: int
    verify: bool
    time: bool
    wall: bool


def knows(name: str) -> bool:
    return bool(_NAME.fullmatch(name.lower()))


def _split(name: str) -> tuple[Base, str]:
    match = _NAME.fullmatch(name.lower())
    if not match:
        raise MiopyError(
            f"expected one of {', '.join(BASES)}, with fp16, bfp16 or no suffix; got {name!r}"
        )
    return BASES[match[1]], _DTYPES[match[2]]


def flags_of(name: str) -> Iterator[tuple[str, str]]:
    """Each flag of a base name, with its choices and default."""
    for long, short, default, choices in _split(name)[0].flags.values():
        shown = "x".join(map(str, default)) if isinstance(default, tuple) else default
        yield f"{short}, {long} {'|'.join(map(str, choices)) or 'VALUE'}", f"Default: {shown}."


def parse(args: Sequence[str]) -> Command:
    """What the args after `MIOpenDriver` ask for."""
    (build, flags, parser), dtype = _split(args[0] if args else "")
    given = parser.values_of(args[1:])
    values: Values = {key: flag.default for key, flag in flags.items()}
    values |= {key: flags[key].read(text) for key, text in given.items()}
    if values["iter"] < 1:
        raise MiopyError(f"--iter (-i): expected 1 or more, got {values['iter']}")
    with explaining({key: f"{flag.long} ({flag.short})" for key, flag in flags.items()}):
        forward = build(values | {"dtype": dtype})
        # A margin ranking's target is a label there, with no gradient.
        ranks = isinstance(forward, miopy.MarginRankingLoss)
        backward = forward.backward(wanted=("input1", "input2") if ranks else None)
    directions: list[list[Problem]] = [[forward, backward], [forward], [backward]]
    switches = (bool(values[key]) for key in ("verify", "time", "wall"))
    return Command(directions[values["forw"]], values["iter"], *switches)
