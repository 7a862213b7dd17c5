"""An Op as a Python function."""

import inspect
import threading
import types
from itertools import takewhile
from typing import Any

from miopy.arrays.torch_private import constant_in_graphs
from miopy.errors import MiopyError
from miopy.problems import Operator
from miopy.torch import custom_ops, dispatch, small_calls
from miopy.torch.op import Op
from miopy.torch.proxies import Function, proxy

_functions = types.ModuleType("functions")
"""Not a dict, whose keys torch.compile reads once: one may be made while it traces."""
_lock = threading.Lock()


def define(op: Op, run: Function, module: str) -> Function:
    """A function of the Op's signature, which calls `run` as `dispatch.run` is called.

    It is made from source, since binding a Signature at each call would cost more than the launch.
    """
    parameters = op.signature.parameters
    bare = [inspect.Parameter(name, each.kind) for name, each in parameters.items()]
    fields = op.operator.model_fields
    required = [*takewhile(lambda n: n in fields and fields[n].is_required(), op.operands)]
    lines = small_calls.source(op) if op.least_elements else []
    lines += [f"_names, _tensors = {tuple(required)}, ({''.join(f'{n}, ' for n in required)})"]
    lines += [
        f"if {name} is not None: _names += ({name!r},); _tensors += ({name},)"
        for name in op.operands[len(required) :]
    ]
    lines.append(f"return _run(_op, _names, _tensors, ({''.join(f'{n}, ' for n in op.options)}))")
    body = "\n  ".join([f"def made{inspect.Signature(bare)}:", *lines])
    namespace: dict[str, Any] = {**small_calls.GLOBALS}
    source = f"def make(_run, _op):\n {body}\n return made"
    exec(compile(source, f"{__file__}:{op.name}", "exec"), namespace)
    made: Function = namespace["make"](run, op)
    defaults = [each for each in parameters.values() if each.default is not each.empty]
    made.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
    made.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
    made.__annotations__ = {
        n: p.annotation for n, p in parameters.items() if p.annotation != p.empty
    }
    made.__name__ = made.__qualname__ = op.name
    made.__module__, made.__doc__ = module, op.operator.__doc__
    return made


def _function_of(operator: type[Operator]) -> Function:
    op = Op(operator)
    custom_ops.register(op, f"function_{operator.stored_name}")
    made = define(op, dispatch.run, "miopy.torch")

    def scripted() -> Function:
        raise op.refusal("torch.jit.script")

    op.ours = proxy(made, made, (function, (operator,)), scripted)
    return op.ours


@constant_in_graphs
def _make_once(operator: type[Operator]) -> str:
    """Returns the function's name in `_functions`."""
    is_class = isinstance(operator, type) and issubclass(operator, Operator)
    if not (is_class and hasattr(operator, "op")):
        raise MiopyError(f"expected an operator's class, such as miopy.Softmax, got {operator!r}")
    name = f"of_{id(operator)}"
    with _lock:
        if not hasattr(_functions, name):
            setattr(_functions, name, _function_of(operator))
    return name


def function(operator: type[Operator]) -> Function:
    """An operator as a differentiable function: operands by position, parameters by keyword.

    Several outputs come as a tuple. What its kernels cannot do right is a `MiopyError`.
    """
    return getattr(_functions, _make_once(operator))  # type: ignore[no-any-return]
