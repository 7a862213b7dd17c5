"""From a sample case to a problem of any operator."""

from collections.abc import Mapping
from typing import Any

from miopy.dtypes import DType
from miopy.problems import Operator, Problem
from miopy.problems.sample_case import SampleCase
from miopy.problems.tensor import dense
from miopy.testing.fields import axis_field, required


def posed(
    sample: SampleCase,
    operator: type[Operator],
    dtype: DType,
    backward: bool,
    choices: Mapping[str, Any] = {},
) -> Problem | None:
    """None if the operator refuses it."""
    fields, plain = {**required(operator), **choices, **sample.changes}, dense(sample.shape, dtype)
    if sample.axis is not None and (name := axis_field(operator)):
        fields[name] = sample.axis
    results, upstream, wanted = (fields.pop(n, None) for n in ("results", "upstream", "wanted"))
    try:
        operands = operator.operands_for(plain)
        names = list(operands)
        for role, whom in (("every", names), ("first", names[:1]), ("last", names[-1:])):
            if change := fields.pop(role, None):
                operands |= {name: change(operands[name]) for name in whom}
        fields = {name: v(plain) if callable(v) else v for name, v in fields.items()}
        forward = operator.model_validate(operands | fields)
        if not backward:
            changed = {n: results(t) for n, t in forward.declared_outputs.items() if results}
            return forward.model_copy(update=changed) if changed else forward
        usual = forward.backward(upstream(forward.result) if upstream else None, wanted)
        described = {
            f"grad_{n}": results(usual.outputs[f"grad_{n}"]) for n in usual.wanted if results
        }
        return forward.backward(usual.grad_output, wanted, **described)
    except ValueError:
        return None
