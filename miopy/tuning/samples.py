"""Seeded data for a problem, and the check of its results against the reference."""

from collections.abc import Callable, Mapping

import numpy as np

from miopy import accuracy, dtypes
from miopy.accuracy import Answer
from miopy.dtypes import Array, as_float32
from miopy.errors import VerificationError
from miopy.layout import Layout
from miopy.problems import Problem, TensorDescriptor
from miopy.problems.problem import SAVED

Execute = Callable[..., Mapping[str, Array]]


def laid_out(values: Array, layout: Layout) -> Array:
    """A new array of `layout` that holds `values`. Of those that share memory, one stays."""
    array = layout.over(np.zeros(layout.span.size, np.uint8))
    with np.errstate(all="ignore"):
        array[...] = values
    return array


def reference_inputs(problem: Problem) -> dict[str, TensorDescriptor]:
    """The inputs; but a backward that takes "saved" has its forward's in place of that."""
    needed = problem.inputs | (problem.operator.inputs if SAVED in problem.inputs else {})
    return {name: tensor for name, tensor in needed.items() if name != SAVED}


def sample(problem: Problem, seed: int = 0) -> dict[str, Array]:
    """Random values for `reference_inputs`."""
    rng, operator = np.random.default_rng(seed), problem.operator
    return {
        name: laid_out(operator.sample(name, tensor.shape, rng), tensor.layout)
        for name, tensor in reference_inputs(problem).items()
    }


def inputs_from(problem: Problem, data: Mapping[str, Array], execute: Execute) -> dict[str, Array]:
    """What to pass for `data` from `sample`. "saved" is opaque, so the forward is run for it."""
    inputs = {name: data[name] for name in problem.inputs if name in data}
    if SAVED in problem.inputs:
        forward = problem.operator
        inputs[SAVED] = execute(forward, **{name: data[name] for name in forward.inputs})[SAVED]
    return inputs


def expected(
    problem: Problem, data: Mapping[str, Array], is_given: bool = False
) -> dict[str, Answer]:
    """The reference's answers. With `is_given`, some of `data` is the user's own."""
    with np.errstate(all="ignore"):
        widened = {
            name: array.astype(np.float64 if array.dtype.name in dtypes.FLOATS else np.int64)
            for name, array in data.items()
        }
        answers = problem.reference(widened)
        expect_decisive(problem, widened, answers, is_given)
    return answers


def expect_decisive(
    problem: Problem, arrays: Mapping[str, Array], answers: Mapping[str, Answer], is_given: bool
) -> None:
    """Raise VerificationError if the data lies outside the operator's domain.

    There a wrong formula gives NaN as the right one does, and so would pass. A user's own data
    may probe the domain's edge, as long as some result lies within it.
    """
    for name, (value, terms) in answers.items():
        if np.all(np.isfinite(value)) and np.all(np.isfinite(terms)):
            continue
        telling = np.isfinite(value) & np.isfinite(terms)
        if not np.all(~telling) and (is_given or np.all(telling | np.isinf(value))):
            continue
        operator = problem.operator
        scalars = np.array([as_float32(v) for _, v in operator if isinstance(v, float)])
        is_finite = all(np.all(np.isfinite(each)) for each in (scalars, *arrays.values()))
        if is_finite and not operator.is_undefined(arrays):
            remedy = "give data" if is_given else f"have {type(operator).__name__}.sample() draw"
            raise VerificationError(
                f"{name}: the reference is NaN or infinite on this data, so a wrong kernel would "
                f"pass: {remedy} within the operator's domain"
            )


def verify(results: Mapping[str, Array], answers: Mapping[str, Answer]) -> None:
    for name, exact in answers.items():
        accuracy.verify(name, results[name], exact)
