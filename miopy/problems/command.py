"""The `miopy run` line that reproduces a problem, and the names of an operator's options."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from miopy.layout import dense_strides
from miopy.problems.backward import Backward
from miopy.problems.declaration import Operator, operand_names, output_names
from miopy.problems.problem import Operands, Problem
from miopy.problems.tensor import TensorDescriptor

PARTS = ("shape", "dtype", "strides")
SCALAR, ABSENT = "scalar", "none"
PARAMETER_PREFIX = "--param-"
"""Spells any parameter, and is needed for one whose own name is taken."""
RESERVED = (
    *("backend", "device", "solver", "direction", "wanted", "help"),
    *("seed", "data", "results", "verify", "no-verify"),
    *("exhaustive", "refresh", "workspace-limit"),
)
"""The options of the commands that take a problem."""


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def operand_options(operator: type[Operator]) -> dict[str, dict[str, str]]:
    """For each tensor of the forward and the backward, the option of each of `PARTS`."""
    first, *others = operand_names(operator)
    outputs = output_names(operator)
    gradients = [f"grad_{name}" for name in (*outputs, *operator.differentiable)]
    prefixes = {first: ""} | {name: f"{name}_" for name in (*others, *outputs, *gradients)}
    return {name: {part: option(at + part) for part in PARTS} for name, at in prefixes.items()}


def parameter_options(operator: type[Operator]) -> dict[str, str]:
    """The option of each field that is no descriptor."""
    operands = operand_options(operator)
    taken = {flag for parts in operands.values() for flag in parts.values()}
    taken |= set(map(option, RESERVED))
    return {
        name: PARAMETER_PREFIX + option(name)[2:] if option(name) in taken else option(name)
        for name in operator.model_fields
        if name not in operands
    }


def usual_operands(operator: type[Operator], first: TensorDescriptor | None) -> Operands:
    """What the other operands are where a line does not describe them."""
    defaults = {name: operator.model_fields[name].default for name in operand_names(operator)}
    usual = {name: t for name, t in defaults.items() if isinstance(t, TensorDescriptor)}
    return usual | (operator.operands_for(first) if first else {})


def parse_value(text: str, annotation: Any) -> Any:
    """A parameter's value is JSON, but a string needs no quotes, and sizes may be as in 4x8."""
    takes_sizes = any(get_origin(each) is tuple for each in (annotation, *get_args(annotation)))
    if takes_sizes and re.fullmatch(r"[0-9]+([xX,][0-9]+)+", text):
        return re.split("[xX,]", text)
    try:
        return text if annotation is str and not text.startswith('"') else json.loads(text)
    except (ValueError, RecursionError):
        return text


def _format_value(value: Any, annotation: Any) -> str:
    bare = isinstance(value, str) and re.fullmatch(r"[\w.+-]+", value, re.ASCII)
    if bare and parse_value(value, annotation) == value:
        return str(value)
    return json.dumps(value, separators=(",", ":"))


def _pair(flag: str, text: str) -> list[str]:
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _describe(
    flags: dict[str, str], tensor: TensorDescriptor | None, usual: TensorDescriptor | None = None
) -> Iterator[str]:
    if tensor == usual:
        return
    if tensor is None:
        yield from (flags["shape"], ABSENT)
        return
    laid_anew = not usual or (tensor.shape, tensor.strides) != (usual.shape, usual.strides)
    if laid_anew:
        yield from (flags["shape"], "x".join(map(str, tensor.shape)) or SCALAR)
    if not usual or tensor.dtype != usual.dtype:
        yield from (flags["dtype"], tensor.dtype)
    if laid_anew and tensor.strides != dense_strides(tensor.shape):
        yield from _pair(flags["strides"], ",".join(map(str, tensor.strides)))


def _parameters(operator: Operator) -> Iterator[str]:
    flags = parameter_options(type(operator))
    if operator.output is None:  # else the short spelling is the described output's
        flags["output_dtype"] = option("output_dtype")
    dumped = operator.model_dump(mode="json")
    for name, flag in flags.items():
        field = type(operator).model_fields[name]
        # By repr, since -0.0 == 0.0.
        if repr(getattr(operator, name)) != repr(field.get_default(call_default_factory=True)):
            if field.annotation is bool:
                yield flag if dumped[name] else f"{flag}=false"
            else:
                yield from _pair(flag, _format_value(dumped[name], field.annotation))


def command_line(problem: Problem) -> str:
    """One line for a shell or a workload file, which gives back an equal problem."""
    operator = problem.operator
    flags = operand_options(type(operator))
    first, *others = operand_names(type(operator))
    usual = usual_operands(type(operator), getattr(operator, first))
    args = ["miopy", "run", operator.stored_name]
    args += _describe(flags[first], getattr(operator, first))
    for name in others:
        args += _describe(flags[name], getattr(operator, name), usual.get(name))
    for name in output_names(type(operator)):
        args += _describe(flags[name], getattr(operator, name))
    args += _parameters(operator)
    if isinstance(problem, Backward):
        args += ["--direction", "backward", "--wanted", ",".join(problem.wanted)]
        args += _describe(flags["grad_output"], problem.grad_output, operator.result)
        for name, described in problem.gradients:
            args += _describe(flags[name], described)
    return shlex.join(args)
