"""A problem from the args of a `miopy run` line: the reverse of `command_line`."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from miopy.cli.argv import Parser, explaining, integers
from miopy.errors import MiopyError
from miopy.layout import Layout
from miopy.problems import Operator, Problem, TensorDescriptor, command, names
from miopy.problems.declaration import operand_names
from miopy.solvers.registry import load_plugins

DIRECTION, WANTED, CONFIG = "--direction", "--wanted", "--config"


def operator_named(op: str) -> type[Operator]:
    load_plugins()
    try:
        return names.typed_as(op)
    except ValueError:
        known = ", ".join(names.typed_names())
        raise MiopyError(f"no operator is named {op!r}; there are {known}") from None


class Options:
    """The options of one operator, all derived from its fields."""

    def __init__(self, operator: type[Operator]) -> None:
        self.operator = operator
        self.operands = command.operand_options(operator)
        self.parameters = command.parameter_options(operator)
        described = [flag for parts in self.operands.values() for flag in parts.values()]
        spellings = {flag: [flag] for flag in (*described, DIRECTION, WANTED)}
        for name, flag in self.parameters.items():
            spellings[flag] = [flag, command.PARAMETER_PREFIX + command.option(name)[2:]]
        fields = operator.model_fields
        self.switches = {f for n, f in self.parameters.items() if fields[n].annotation is bool}
        self.parser = Parser(spellings, self.switches)

    def help(self) -> Iterator[tuple[str, str]]:
        """Each option, and what it does."""
        first, *others = self.operands
        yield "--shape 8x21x64", f'The sizes of {first}, or "{command.SCALAR}". Required.'
        yield "--dtype DTYPE", "float16, bfloat16 or float32. Default: float32."
        yield "--strides 1344,64,1", "In elements. Default: contiguous."
        listed = ", ".join(command.option(name)[2:] for name in others)
        yield "--NAME-shape, -dtype, -strides", f"The same, for {listed}."
        for name, flag in self.parameters.items():
            field = self.operator.model_fields[name]
            if name == "output_dtype":
                continue
            literal = get_origin(field.annotation) is Literal
            value = "|".join(map(str, get_args(field.annotation))) if literal else "VALUE"
            default = field.get_default(call_default_factory=True)
            note = "Required." if field.is_required() else f"Default: {default}."
            text = f"{field.description or ''} {'' if default is None else note}".strip()
            yield flag if flag in self.switches else f"{flag} {value}", text
        if self.operator.differentiable:
            yield f"{DIRECTION} forward|backward", "Default: forward."
            wanted = ",".join(self.operator.differentiable)
            yield f"{WANTED} {wanted}", "The gradients of a backward. Default: all the float ones."


options_of = functools.cache(Options)


def has_own_config(op: str) -> bool:
    """Whether `--config` is a parameter of the operator's, and so pins no solver's config."""
    return CONFIG in options_of(operator_named(op)).parameters.values()


class _Line:
    def __init__(self, options: Options, args: Sequence[str], files: Mapping[str, Layout]) -> None:
        self.options = options
        self.files = files
        self.values = options.parser.values_of(args)
        """What has not been used yet."""

    def describes(self, name: str, parts: Sequence[str] = command.PARTS) -> bool:
        return any(self.options.operands[name][part] in self.values for part in parts)

    def tensor(
        self, name: str, usual: TensorDescriptor | None, dtype: str = "float32"
    ) -> TensorDescriptor | None:
        """`usual`, or the layout of the operand's file, changed as the options say."""
        flags = self.options.operands[name]
        given = {p: self.values.pop(flag) for p, flag in flags.items() if flag in self.values}
        base = self.files.get(name) or (usual and usual.layout)
        fields: dict[str, Any] = base._asdict() if base else {"dtype": dtype}
        shape = given.get("shape")
        if shape == command.ABSENT or not (base or given):
            return None
        if shape is not None:
            fields["shape"] = () if shape == command.SCALAR else integers(flags["shape"], shape)
            fields.pop("strides", None)
        if "strides" in given:
            fields["strides"] = integers(flags["strides"], given["strides"])
        fields["dtype"] = given.get("dtype", fields["dtype"])
        if name in self.files and fields["dtype"] == "float64":
            raise MiopyError(f"{name}: got float64; convert it with {flags['dtype']} float32")
        with explaining({"": name, **flags}):
            return TensorDescriptor.model_validate(fields)

    def forward(self) -> Operator:
        operator, flags = self.options.operator, self.options.parameters
        first, *others = operand_names(operator)
        leader = self.tensor(first, None)
        usual = command.usual_operands(operator, leader)
        fields: dict[str, Any] = {first: leader}
        for name in others:
            fields[name] = self.tensor(name, usual.get(name), leader.dtype if leader else "float32")
        for name, tensor in fields.items():
            if tensor is None and operator.model_fields[name].is_required():
                raise MiopyError(f"{self.options.operands[name]['shape']}: it is required")
        describes_output = self.describes("output", ("shape", "strides"))
        if not describes_output and flags["output_dtype"] not in self.values:
            flags = flags | {"output_dtype": self.options.operands["output"]["dtype"]}
        for name, flag in flags.items():
            if flag in self.values:
                annotation = operator.model_fields[name].annotation
                fields[name] = command.parse_value(self.values.pop(flag), annotation)
        with explaining(flags):
            problem = operator.model_validate(fields)
            outputs = problem.declared_outputs.items()
            described = {n: self.tensor(n, t) for n, t in outputs if self.describes(n)}
            return problem.model_copy(update=described) if described else problem

    def backward(self, forward: Operator) -> Problem:
        if not forward.differentiable:
            raise MiopyError(f"{DIRECTION}: {forward.op} has no backward")
        wanted = self.values.pop(WANTED).split(",") if WANTED in self.values else None
        with explaining({}):
            upstream = self.tensor("grad_output", forward.result)
            usual = forward.backward(upstream, wanted)
            defaults = (usual.upstream | usual.outputs).items()
            described = {n: self.tensor(n, t) for n, t in defaults if self.describes(n)}
            return forward.backward(upstream, wanted, **described)


def parse(args: Sequence[str], files: Mapping[str, Layout] | None = None) -> Problem:
    """The problem of `OP --option ...`. `files` has the layouts of the operands that have data."""
    if not args or args[0].startswith("-"):
        load_plugins()
        raise MiopyError(f"expected an operator first: one of {', '.join(names.typed_names())}")
    line = _Line(options_of(operator_named(args[0])), args[1:], files or {})
    direction = line.values.pop(DIRECTION, "forward")
    if direction not in ("forward", "backward"):
        raise MiopyError(f"{DIRECTION}: expected forward or backward, got {direction!r}")
    forward = line.forward()
    problem = line.backward(forward) if direction == "backward" else forward
    for flag in line.values:
        needs = f"{DIRECTION} backward" if problem is forward else f"that gradient in {WANTED}"
        raise MiopyError(f"{flag}: it needs {needs}")
    return problem
