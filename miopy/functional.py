"""Each operator as a one-line call on NumPy, CuPy and other DLPack arrays.

The functions are made from the operators' declarations, and go by their `op`. Names and defaults
are those of `torch.nn.functional`. A result is of the first operand's array type and on its device,
and a reduced loss has no dims. Several outputs come as a tuple.
"""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from miopy import dtypes, settings
from miopy.execution import cache, placement, planning
from miopy.execution.call import Arrays, Call
from miopy.layout import Layout
from miopy.problems import BUILT_IN, Operator, names
from miopy.problems.declaration import (
    function_operands,
    output_names,
    own_parameter_names,
    variants,
)
from miopy.solvers.registry import load_plugins

__all__ = ["function", *BUILT_IN]

_IMMUTABLE = {type(None), bool, int, float, str, np.int32, np.int64, np.float32, np.float64}


def _constants(values: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The values with lists as tuples, unless one may change, as a tensor of no dims may."""
    constants = []
    for value in values:
        is_sequence = isinstance(value, tuple | list)
        if not _IMMUTABLE.issuperset(map(type, value if is_sequence else [value])):
            return None
        constants.append(tuple(value) if is_sequence else value)
    return tuple(constants)


def _meant(operator: type[Operator], layouts: dict[str, Layout]) -> type[Operator]:
    """The variant that a call on such arrays means, or else the operator itself."""
    for meant, (_, operand, floats_only) in variants(operator).items():
        if operand in layouts and (not floats_only or layouts[operand].dtype in dtypes.FLOATS):
            return meant
    return operator


def _runner(operator: type[Operator], parameters: list[str]) -> Callable[..., Any]:
    """A function of the arrays by name, the first of them, and the parameters' values."""
    declared = output_names(operator)
    pick = itemgetter("output") if len(declared) == 1 else lambda r: tuple(map(r.get, declared))

    def pose(values: tuple[Any, ...], layouts: dict[str, Layout]) -> Operator:
        described = {name: layout._asdict() for name, layout in layouts.items()}
        given, meant = dict(zip(parameters, values, strict=True)), _meant(operator, layouts)
        for name in given.keys() - meant.model_fields.keys():
            if given[name] == operator.model_fields[name].default:
                del given[name]
        return meant.model_validate(described | given)

    def run(arrays: Arrays, first: Any, values: tuple[Any, ...]) -> Any:
        poser: planning.Pose = pose
        given: Any = values if _IMMUTABLE.issuperset(map(type, values)) else _constants(values)
        key = given
        if given is None:  # only the values that they have now count
            views = placement.views_of(arrays)
            given = pose(values, {name: view.layout for name, view in views.items()})
            poser, key = planning.as_given, [given._identity]
        shape = getattr(first, "shape", None)
        calls = cache.calls(pose, shape if isinstance(shape, tuple) else None, *key, *arrays)
        call: Call
        for serves, call in calls:  # noqa: B007
            if serves(*arrays.values()):
                break
        else:
            call = cache.remember(calls, [*arrays.values()], planning.bind(poser, given, arrays))
        if call.warning:
            settings.warn(call.warning)
        return pick(call(arrays))

    return run


def _signature(operator: type[Operator]) -> list[tuple[str, str]]:
    """Each parameter of the function, with its field. The start of the keywords is a "*"."""
    own, fields = own_parameter_names(operator), operator.model_fields
    operands = function_operands(operator)
    own += [name for name in operands if name not in fields]
    usual = [*(name for name in operands if name in fields), *(["*", *own] if own else [])]
    listed = operator.call_signature.split(",") if operator.call_signature else usual
    pairs = (entry.strip().partition("=") for entry in listed)
    return [(name, field or name) for name, _, field in pairs]


@functools.cache
def function(operator: type[Operator]) -> Callable[..., Any]:
    """The one-line call of any operator, whatever its name."""
    fields, operands, signature = (
        operator.model_fields,
        function_operands(operator),
        _signature(operator),
    )
    defaults = dict.fromkeys(operands)
    defaults |= {n: field.get_default(call_default_factory=True) for n, field in fields.items()}
    required = [name for name, field in fields.items() if field.is_required()]
    head: list[str] = []
    body, values, parameters = ["_arrays = {}"], "", []
    for name, field in signature:
        is_keyword = "*" in head or not any("=" in each for each in head)
        is_bare = name == "*" or (field in required and is_keyword)
        head.append(name if is_bare else f"{name}=_defaults[{field!r}]")
        if field in operands:
            test = "" if field in required else f"if {name} is not None: "
            body.append(f"{test}_arrays[{field!r}] = {name}")
        elif name != "*":
            parameters.append(field)
            values += f"_dtype_name({name}), " if field == "output_dtype" else f"{name}, "
    # Source, since binding a Signature at each call would cost more than the launch.
    body.append(f"return _run(_arrays, {signature[0][0]}, ({values}))")
    namespace: dict[str, Any] = {
        "__name__": __name__,
        "_defaults": defaults,
        "_run": _runner(operator, parameters),
        "_dtype_name": lambda dtype: None if dtype is None else dtypes.name_of(dtype),
    }
    source = "\n ".join([f"def made({', '.join(head)}):", *body])
    exec(compile(source, f"{__file__}:{operator.op}", "exec"), namespace)
    made: Callable[..., Any] = namespace["made"]
    made.__name__, made.__qualname__, made.__doc__ = operator.op, operator.op, operator.__doc__
    return made


def __getattr__(name: str) -> Callable[..., Any]:
    """A built-in operator's function, or else a plugin's."""
    if name not in BUILT_IN and not name.startswith("_"):
        load_plugins()
    if operator := BUILT_IN.get(name) or names.OPERATORS.get(name):
        globals()[name] = function(operator)
        return function(operator)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
