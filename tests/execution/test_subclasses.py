"""An operator is never run, cached or stored as a relative of its own."""

import shlex
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest

import miopy
from execution.toys import toy
from miopy.cli import options
from miopy.execution.choice import ranked
from miopy.problems.command import command_line
from miopy.problems.names import OPERATORS
from miopy.runtime import backends, kernel_cache
from miopy.runtime.source import assemble

ARRAYS = {"input": np.full(8, 3, np.float32), "target": np.full(8, 2, np.float32)}


@pytest.fixture(autouse=True)
def registered_for_one_test():
    before = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(before)


@pytest.fixture
def formula(tmp_path):
    def write(value, slope, members=""):
        (path := tmp_path / f"{len([*tmp_path.iterdir()])}.hip").write_text(f"""
            #include "miopy/pointwise.hip"
            struct Loss {{
              {members}
              MIOPY_INLINE float value(float a, float b) const {{ return {value}; }}
              MIOPY_INLINE miopy::Derivatives<2> derivatives(float a, float b) const {{
                return {{{slope}, -({slope})}};
              }}
            }};""")
        return path

    return write


@pytest.fixture
def scaled(formula, request):
    """Makes a subclass of MSELoss for factor * (a - b)^2."""

    def make(factor, **members):
        path = formula(f"{factor} * (a - b) * (a - b)", f"2 * {factor} * (a - b)")
        names = {"__module__": __name__, "__qualname__": f"{request.node.name}.Scaled"}
        return type("Scaled", (miopy.MSELoss,), {"formula": path, **names, **members})

    return make


def results(operator, **parameters):
    """The summed loss, and one element's gradient."""
    problem = operator(**ARRAYS, reduction="sum", **parameters)
    forward = miopy.execute(problem, **ARRAYS)
    given = ARRAYS | forward | {"grad_output": np.float32(1)}
    gradients = miopy.execute(
        problem.backward(), **{n: given[n] for n in problem.backward().inputs}
    )
    return forward["output"], gradients["grad_input"][0]


def test_each_subclass_gets_its_own_formula_in_both_directions(scaled):
    assert results(miopy.MSELoss) == (8, 2)
    assert results(scaled(10)) == (80, 20)
    assert results(scaled(3)) == (24, 6)
    assert results(miopy.MSELoss) == (8, 2)


def test_a_slope_is_saved_only_for_the_formula_that_it_was_declared_for(formula):
    half = type("Half", (miopy.L1Loss,), {"formula": formula("fabsf(a - b) / 2", "0.5f")})
    assert results(half, save=True) == (4, 0.5)


@pytest.mark.parametrize("members", [{}, {"op": "ten"}])
def test_a_subclass_does_not_get_its_parents_solvers(scaled, members, no_solvers):
    toy("toy")
    problem = scaled(10, **members)(**ARRAYS, reduction="none")
    with pytest.raises(miopy.NoSolverError, match="does not inherit the solvers of MSELoss"):
        miopy.execute(problem, **ARRAYS)
    with pytest.raises(miopy.NoSolverError, match="toy: it is for other operators"):
        miopy.execute(problem, solver="toy", **ARRAYS)


@pytest.mark.parametrize("parent", [miopy.Softmax, miopy.NLLLoss, miopy.CrossEntropyLoss])
def test_nor_the_built_in_ones(parent):
    child = type("Child", (parent,), {"__annotations__": {"heat": float}, "heat": 2.0})
    problem = child(**parent.operands_for(miopy.TensorDescriptor(shape=(4, 8))))
    for each in (problem, problem.backward()):
        with pytest.raises(miopy.NoSolverError, match="does not inherit"):
            miopy.solutions(each)


def test_a_new_reference_needs_a_formula_of_its_own():
    class Ten(miopy.MSELoss):
        @staticmethod
        def value(a, b):
            return miopy.Answer(10 * (a - b) ** 2)

    with pytest.raises(miopy.NoSolverError, match="Ten has its own value, but not its own formula"):
        results(Ten)


def test_other_gradients_need_a_formula_that_has_them(scaled):
    swapped = type("Swapped", (miopy.MSELoss,), {"differentiable": ("target", "input")})
    with pytest.raises(miopy.NoSolverError, match="its own differentiable"):
        results(swapped)
    with pytest.raises(miopy.CompileError, match="one derivative for each name"):
        results(scaled(1, differentiable=("input",)))


@pytest.mark.filterwarnings("ignore:.* is not registered")
@pytest.mark.parametrize("members", [{}, {"op": "ten"}, {"op": "mse_loss"}], ids="abc")
def test_what_is_stored_loads_as_the_class_that_it_was(scaled, members):
    problem = scaled(10, **members)(**ARRAYS, reduction="sum")
    for each in (problem, problem.backward()):
        assert miopy.problem_from_json(each.model_dump_json()) == each
        assert options.parse(shlex.split(command_line(each))[2:]).operator == problem
    loaded = miopy.Solution.from_json(miopy.solutions(problem)[0].to_json())
    assert loaded.execute(**ARRAYS)["output"] == 80


def test_json_that_fits_two_classes_is_refused(scaled):
    one, _other = scaled(10), scaled(3)
    with pytest.raises(miopy.MiopyError, match="several classes"):
        miopy.problem_from_json(one(**ARRAYS).model_dump_json())


@pytest.mark.parametrize(
    ("name", "default"), [("version", 3), ("hidden", pydantic.Field(3, exclude=True))]
)
def test_a_field_that_json_would_lose_is_refused(scaled, name, default):
    with pytest.raises(miopy.MiopyError, match=f"Scaled.{name}: .* JSON"):
        scaled(1, __annotations__={name: int}, **{name: default})


@pytest.fixture
def with_parameter(formula):
    def make(annotation, member="float k;"):
        class Scaled(miopy.MSELoss):
            k: annotation
            value = staticmethod(lambda a, b, k: miopy.Answer(k * (a - b) ** 2))

        path = formula("k * (a - b) * (a - b)", "2.f * k * (a - b)", member)
        return type("Leaf", (Scaled,), {"formula": path})

    return make


@pytest.mark.parametrize(
    ("annotation", "value", "member"),
    [
        (int, 3, "float k;"),
        (int, -3, "int k;"),
        (bool, True, "bool k;"),
        (float | None, 2.5, "float k;"),
        (Annotated[float, pydantic.Field(gt=0)] | None, 2.5, "float k;"),
        (Literal[2, 3], 3, "float k;"),
    ],
)
def test_a_number_of_any_type_reaches_the_kernel(with_parameter, annotation, value, member):
    operator = with_parameter(annotation, member)
    assert results(operator, k=value) == (8 * value, 2 * value)
    assert miopy.find(operator(**ARRAYS, k=value))


@pytest.mark.parametrize(
    ("annotation", "value"), [(float | None, None), (str, "two"), (int, 2**24 + 1)]
)
def test_any_other_parameter_is_refused_by_name(with_parameter, annotation, value):
    with pytest.raises(miopy.NoSolverError, match=f"k is {value!r}, and a formula takes"):
        results(with_parameter(annotation), k=value)


def test_a_member_that_no_parameter_fills_is_refused(with_parameter):
    with pytest.raises(miopy.CompileError, match="more members than the problem has parameters"):
        results(with_parameter(float, "float k, forgotten;"), k=2)


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_the_gpus_compilers_take_whole_numbers_and_refuse_a_spare_member(with_parameter, arch):
    try:
        device = backends.target(arch)
    except miopy.BackendError as error:
        pytest.skip(str(error))

    def build(member):
        problem = with_parameter(int, member)(**ARRAYS, k=3)
        (launch,) = next(ranked(problem, device)).plan.launches
        return kernel_cache.compile_now(assemble(launch.kernel, device, True), device)

    assert b"pointwise_linear" in build("int k;")
    with pytest.raises(miopy.CompileError, match="more members"):
        build("int k, forgotten;")
