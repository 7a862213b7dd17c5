"""The edge cases, through problems, on every applicable solver and on the reference."""

import numpy as np
import pytest
from edge_cases import BAD_INDICES, EDGE_CASES, LAYER_EDGE_CASES
from pydantic import ValidationError

import miopy
from miopy import functional
from miopy.problems import BUILT_IN
from miopy.problems.losses import triplet_margin
from miopy.problems.norms import centred_norm, channel_norm
from miopy.tuning import samples

CASES = EDGE_CASES + LAYER_EDGE_CASES
ANSWERED = [pytest.param(case, id=case.name) for case in CASES if not case.error]
REFUSED = [pytest.param(case, id=case.name) for case in CASES if case.error]


def positional(case):
    """The operands that `args` holds."""
    if case.op == "batch_norm":
        return ["input", "running_mean", "running_var", "weight", "bias"]
    return list(BUILT_IN[case.op].operands_for(miopy.TensorDescriptor(shape=())))


def described(case, **more):
    fields = dict(zip(positional(case), case.args, strict=False)) | case.kwargs | more
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    layouts = {name: miopy.TensorDescriptor.model_validate(a).layout for name, a in arrays.items()}
    return functional._meant(BUILT_IN[case.op], layouts)(**fields), arrays


def gradients(case):
    """Each gradient that the case has an answer for, with its position."""
    pairs = enumerate(zip(positional(case), case.grads, strict=False))
    return {f"grad_{name}": index for index, (name, answer) in pairs if answer is not None}


@pytest.mark.parametrize("save", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("case", ANSWERED)
def test_every_solver_gives_the_answer(case, save, handle):
    problem, arrays = described(
        case, **({"save": save} if "save" in BUILT_IN[case.op].model_fields else {})
    )
    for solution in miopy.solutions(problem, handle=handle):
        results = solution.execute(**arrays)
        case.check_output(results["output"])

    wanted = gradients(case)
    backward = problem.backward(case.grad_output, wanted)
    known = arrays | results | {"grad_output": case.grad_output}
    for solution in miopy.solutions(backward, handle=handle):
        found = solution.execute(**{name: known[name] for name in backward.inputs})
        for name, index in wanted.items():
            case.check_grad(index, found[name])


@pytest.mark.parametrize("case", ANSWERED)
def test_the_reference_gives_the_answer(case, monkeypatch):
    for family in (centred_norm, channel_norm, triplet_margin):  # the answers took `eps` in float64
        monkeypatch.setattr(family, "as_float32", float)
    problem, arrays = described(case)
    output = samples.expected(problem, arrays)["output"].value
    # Far out, PyTorch's formulas for these cancel to 0 even in float64.
    cancelled = 1e-40 if case.op in ("gelu", "binary_cross_entropy_with_logits") else 0
    np.testing.assert_allclose(output, case.output, rtol=1e-12, atol=cancelled, strict=True)

    wanted = gradients(case)
    widened = {name: a if a.dtype == np.int64 else a.astype(float) for name, a in arrays.items()}
    with np.errstate(all="ignore"):
        answers = problem.reference_backward(
            widened | {"output": output, "grad_output": case.grad_output.astype(float)}
        )
    for name, index in wanted.items():
        rtol = 1e-11 if "large_mean" in case.name else 1e-12  # 40,000 times float64's rounding
        np.testing.assert_allclose(answers[name].value, case.grads[index], rtol=rtol, atol=1e-15)


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused(case, handle):
    expected = miopy.TargetOutOfRange if case.name in BAD_INDICES else ValidationError
    with pytest.raises(expected):
        problem, arrays = described(case)
        miopy.execute(problem, handle=handle, **arrays)
