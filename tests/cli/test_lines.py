"""A problem's `miopy run` line gives back that very problem."""

import shlex
from typing import Literal

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

import miopy
from miopy import TensorDescriptor as Tensor
from miopy import testing
from miopy.bench.cases import published
from miopy.cli import app, options
from miopy.problems.command import RESERVED, command_line, option
from miopy.problems.names import OPERATORS

X = Tensor(shape=(4, 5), dtype="float16")
TRANSPOSED = Tensor(shape=(4, 5), dtype="float16", strides=(1, 4))
FLOAT32 = Tensor(shape=(4, 5))
LABELS = Tensor(shape=(4,), dtype="int64")


def assert_round_trip(problem):
    line = command_line(problem)
    assert line.isprintable()
    assert options.parse(shlex.split(line)[2:]).key == problem.key, line


# Logs outlive releases, so these lines must keep their meaning.
LINES = {
    "softmax --shape 4x5 --dtype float16 --dim=-1": miopy.Softmax(input=X, dim=-1),
    "softmax --shape scalar --dtype float32 --beta=-0.0": miopy.Softmax(
        input=Tensor(shape=()), beta=-0.0
    ),
    "softmax --shape 1x3 --dtype float32 --strides=-7,1": miopy.Softmax(
        input=Tensor(shape=(1, 3), strides=(-7, 1))
    ),
    "softmax --shape 4x5 --dtype float16 --output-dtype float32": miopy.Softmax(
        input=X, output_dtype="float32"
    ),
    "softmax --shape 4x5 --dtype float16 --output-shape 4x5 --output-dtype float32": miopy.Softmax(
        input=X, output=FLOAT32
    ),
    "l1_loss --shape 4x5 --dtype float16 --strides 1,4 --target-shape 4x5": miopy.L1Loss(
        input=TRANSPOSED, target=X
    ),
    "huber_loss --shape 4x5 --dtype float16 --target-dtype float32 --delta Infinity": (
        miopy.HuberLoss(input=X, target=FLOAT32, delta=float("inf"))
    ),
    "nll_loss --shape 4x5 --dtype float16 --weight-shape 5 --weight-dtype float32 --save": (
        miopy.NLLLoss(input=X, target=LABELS, weight=Tensor(shape=(5,)), save=True)
    ),
    "mse_loss --shape 4x5 --dtype float16 --reduction none --direction backward --wanted target "
    "--grad-output-shape 4x5 --grad-output-strides 0,0 "
    "--grad-target-shape 4x5 --grad-target-dtype float16 --grad-target-strides 1,4": (
        miopy.MSELoss(input=X, target=X, reduction="none").backward(
            X.model_copy(update={"strides": (0, 0)}), ["target"], grad_target=TRANSPOSED
        )
    ),
}


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_known_lines(line):
    assert command_line(LINES[line]) == f"miopy run {line}"
    assert options.parse(line.split()).key == LINES[line].key


def test_every_published_and_conformance_problem():
    for case in (*published(), *testing.cases(full=True)):
        assert_round_trip(case.problem)


def test_an_output_whose_dtype_is_given_twice():
    assert_round_trip(miopy.Softmax(input=X, output=FLOAT32, output_dtype="float32"))


def test_a_part_left_out_is_the_usual_one():
    words = "mse_loss --shape 4,5 --dtype float16 --reduction=none --output-strides 1,4"
    problem = options.parse([*words.split(), "--target-strides", "0,1"])
    assert problem.output == TRANSPOSED
    assert problem.target == Tensor(shape=(4, 5), dtype="float16", strides=(0, 1))


@pytest.fixture(scope="module")
def awkward():
    """A plugin's operator, with fields of every kind and names that the commands have taken."""

    class Awkward(miopy.Operator):
        op = "awkward"
        differentiable = ("left_side", "right")

        left_side: Tensor
        right: Tensor
        bias: Tensor | None = None
        seed: int
        shape: tuple[int, ...] = ()
        right_dtype: Literal["1", "two"] = "two"
        label: str = ""
        note: str | None = "usual"
        fused: bool = True
        scale: float = 1.0

        @classmethod
        def operands_for(cls, first):
            return {"left_side": first, "right": first, "bias": first}

        def reference(self, arrays):
            raise NotImplementedError

    yield Awkward
    del OPERATORS["awkward"]


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    strides = st.none() | st.tuples(*[st.integers(-9, 9)] * len(shape))
    dtype = st.sampled_from(["float16", "float32"])
    return Tensor(shape=shape, strides=draw(strides), dtype=draw(dtype))


TEXTS = st.sampled_from(["null", "12", "--x", '"a"', "a b\n$(c) #d'", "\\", "é", "-", ""])


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    fields=st.fixed_dictionaries(
        {"left_side": tensors(), "right": tensors(), "seed": st.integers()},
        optional={
            "bias": tensors(),
            "shape": st.lists(st.integers(-2, 2), max_size=2),
            "right_dtype": st.sampled_from(["1", "two"]),
            "label": TEXTS,
            "note": st.none() | TEXTS,
            "fused": st.booleans(),
            "scale": st.floats(allow_nan=False),
        },
    ),
    wanted=st.sampled_from([(), ("left_side",), ("right", "left_side")]),
)
def test_any_plugin_problem(awkward, fields, wanted):
    problem = awkward(**fields)
    assert_round_trip(problem.backward(wanted=wanted) if wanted else problem)


@pytest.mark.parametrize("name", ["run", "find"])
def test_no_parameter_can_take_a_commands_option(name):
    parameters = typer.main.get_command(app).commands[name].params
    flags = {flag for p in parameters for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"}
    assert "--solver" in flags
    assert flags - {options.CONFIG} <= set(map(option, RESERVED))  # that one gives way
