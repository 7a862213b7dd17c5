"""A call with new sizes or scalars is replayed, and gives what planning it would."""

import functools
import math
import random
from typing import Annotated

import numpy as np
import pydantic
import pytest
from numpy.lib.stride_tricks import as_strided

import miopy
from execution.fixtures import run_python
from execution.toys import SOURCE, toy
from miopy import dtypes, functional, settings
from miopy.execution import planning
from miopy.execution.choice import ranked
from miopy.layout import dense_strides
from miopy.problems import BUILT_IN
from miopy.problems.norms.channel_norm import ChannelNorm
from miopy.runtime.arguments import packed
from miopy.runtime.program import steps_of
from miopy.testing import fields
from miopy.tuning import samples
from miopy.tuning.database import Records

pytestmark = pytest.mark.filterwarnings("error")

DEVICES = [
    miopy.Device("cuda", "sm_90", 32, compute_units=132),
    miopy.Device("hip", "gfx942", 64, compute_units=304),
]


@pytest.fixture
def planned(monkeypatch):
    """Grows by one for each call that is planned and not replayed."""
    made, binding = [], planning.Binding
    monkeypatch.setattr(planning, "Binding", lambda *given: made.append(1) or binding(*given))
    return made


def without_memory(tensor):
    element = np.zeros(1, dtypes.to_numpy(tensor.dtype))
    return as_strided(element, tensor.shape, [s * tensor.itemsize for s in tensor.strides])


def assert_as_planned(problem):
    arrays = {name: without_memory(tensor) for name, tensor in problem.inputs.items()}
    invoker = planning.bind(planning.as_given, problem, arrays).invoker
    plan = next(ranked(problem, miopy.Handle().properties)).plan
    assert invoker._program.steps == steps_of(plan), problem.key
    assert invoker._launches == list(map(packed, plan.launches)), problem.key
    assert invoker.workspace_bytes == plan.workspace_bytes
    assert invoker.operands == {name: tensor.layout for name, tensor in problem.operands.items()}


def family(operator, rng):
    """Makes problems of one family: most in a narrow range of sizes, and some anywhere."""
    rank, dtype = rng.choice([1, 2, 2, 3, 4]), rng.choice(dtypes.FLOATS)
    order = rng.choice([range(rank), rng.sample(range(rank), rank)])
    centre = [2 ** rng.uniform(0, 24 / rank) for _ in range(rank)]
    choices, is_backward = rng.choice(fields.choices(operator)), rng.random() < 0.5
    if "dim" in operator.model_fields and choices.get("mode") != "instance":
        choices["dim"] = rng.randrange(-rank, rank)

    def size(around):
        anywhere = rng.choice([0, 1, 2, 8, 256, int(2 ** rng.uniform(0, 33 / rank))])
        return anywhere if rng.random() < 0.1 else int(around * rng.uniform(1, 1.5))

    def make():
        shape = tuple(map(size, centre))
        room = [n + (rng.random() < 0.05) for n in shape]
        first = miopy.TensorDescriptor(shape=shape, dtype=dtype, strides=dense_strides(room, order))
        scalars = {name: rng.uniform(0.01, 1) for name in fields.moved(operator, float)}
        scalars |= {name: rng.randrange(-5, 99) for name in fields.moved(operator, int)}
        problem = operator.training_case(first).model_copy(
            update={"dim": None} if "mode" in choices else {}
        )
        problem = problem.model_copy(update=choices | scalars)
        return problem.backward() if is_backward else problem

    return make


@pytest.mark.parametrize("families", [2, pytest.param(12, marks=pytest.mark.full)])
@pytest.mark.parametrize("op", BUILT_IN)
def test_a_replay_gives_the_launches_that_planning_does(op, families, planned, cpu, monkeypatch):
    rng = random.Random(f"{op}{families}")
    monkeypatch.setattr(cpu._context, "device", rng.choice(DEVICES))
    for _ in range(families):
        make = family(BUILT_IN[op], rng)
        for _ in range(40):
            try:
                problem = make()
            except pydantic.ValidationError:  # such as too many classes
                continue
            assert_as_planned(problem)
    assert len(planned) < 0.7 * 40 * families


@pytest.mark.parametrize("op", BUILT_IN)
def test_new_rows_and_scalars_through_functional_are_not_planned(op, planned):
    operator, function = BUILT_IN[op], getattr(functional, op)
    moved = [name for name in fields.moved(operator, float) if "softmax" not in op]
    plane = [4] if issubclass(operator, ChannelNorm) else []
    for rows in range(9, 15):
        problem = operator.training_case(miopy.TensorDescriptor(shape=(rows, 8, *plane)))
        scalars = dict.fromkeys(moved, 1 / rows) | ({"dim": -1} if "softmax" in op else {})
        scalars |= {name: value for name, value in problem if name in ("training", "num_groups")}
        scalars |= {"reduction": "batchmean"} if op == "kl_div" else {}  # its mean warns
        arrays = samples.sample(problem := problem.model_copy(update=scalars))
        answers = samples.expected(problem, arrays)
        result = function(**arrays, **scalars)
        results = result if isinstance(result, tuple) else (result,)
        samples.verify(arrays | dict(zip(problem.declared_outputs, results, strict=True)), answers)
    assert len(planned) == 1


def ones(size):
    return np.ones(size, np.float32)


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (lambda beta: functional.smooth_l1_loss(ones(4), ones(4), beta=beta), 0.5, -0.5),
        (lambda margin: functional.hinge_embedding_loss(ones(4), ones(4), margin), 0.5, math.nan),
        (lambda dim: functional.softmax(ones(4), dim), 0, 1),
        (lambda size: functional.l1_loss(ones(4), ones(size)), 4, 5),
        (lambda size: functional.rms_norm(ones(4), [size]), 4, 5),
        (lambda i: functional.nll_loss(ones(4), np.int64(0), ignore_index=i), 3, 2**63),
    ],
)
def test_a_replay_refuses_what_validation_does(call, good, bad):
    call(good)
    with pytest.raises(pydantic.ValidationError):
        call(bad)


def test_a_plugins_validators_hold_for_each_new_value(planned):
    class Picky(miopy.SmoothL1Loss):
        beta: Annotated[float, pydantic.AfterValidator(lambda beta: round(beta, 1))] | None = 1.0

        @pydantic.model_validator(mode="after")
        def _small(self):
            if self.beta * self.input.size > 100:
                raise ValueError("too large")
            return self

    loss = functional.function(Picky)
    results = [loss(ones(4), 0 * ones(4), beta=beta) for beta in (2.04, 4.04, 5.04)]
    assert results == pytest.approx([0.25, 0.125, 0.1])
    assert len(planned) == 1
    with pytest.raises(pydantic.ValidationError, match="too large"):
        loss(ones(4), ones(4), beta=30.0)


@functools.cache
def cached_grid(size):
    return -(-size // 64)


def raises_on_symbols(size):
    return -(-int.__index__(size) // 64)


GRIDS = {
    "plain": (lambda size: math.ceil(size / 64), 1),
    "range": (lambda size: len(range(0, size, 64)), 30),
    "numpy": (lambda size: int(np.ceil(np.float32(size) / 64)), 30),
    "cached": (cached_grid, 30),
    "formatted": (lambda size: -(-int(f"{size}") // 64), 30),
    "by type": (lambda size: -(-size // 64) if type(size) is int else 1, 30),
    "raises": (raises_on_symbols, 30),
}


@pytest.mark.parametrize("style", GRIDS)
def test_a_plugins_plan_is_right_however_it_uses_its_numbers(style, planned):
    grid_of, plans = GRIDS[style]

    def plan(self, problem, device, config):
        size, buffers = problem.input.size, ["input", "target", "output", miopy.Scratch.COUNTER]
        kernel = miopy.Kernel(SOURCE, "square")
        return miopy.Plan([miopy.Launch(kernel, grid_of(size), 64, buffers, [size, 0, 0, 0])])

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(miopy.solvers.SOLVERS, "own", None)
        del miopy.solvers.SOLVERS["own"]
        toy("own", priority=99, plan=plan)
        for size in range(100, 1000, 30):
            x = miopy.TensorDescriptor(shape=(size,))
            assert_as_planned(miopy.MSELoss(input=x, target=x, reduction="none"))
    assert len(planned) == plans


@pytest.mark.parametrize("dump", ["model_dump", "model_dump_json"])
def test_a_solver_may_dump_its_problem(dump, no_solvers, recwarn):
    toy("toy", declines=lambda self, problem, device: not getattr(problem, dump)())
    for size in (100, 200):
        x = miopy.TensorDescriptor(shape=(size,))
        assert_as_planned(miopy.MSELoss(input=x, target=x, reduction="none"))
    assert not recwarn


def chosen(size, beta=1.0):
    problem = miopy.SmoothL1Loss(input=ones(size), target=ones(size), beta=beta)
    arrays = {"input": ones(size), "target": ones(size)}
    return planning.bind(planning.as_given, problem, arrays).binding.solver


def test_a_tuned_shape_gets_its_record_even_from_another_process(planned):
    assert chosen(40) == chosen(41) == "pointwise.strided"
    run_python("""
        import miopy
        from miopy.solvers import SOLVERS
        from miopy.tuning.database import Records
        x = miopy.TensorDescriptor(shape=(42,))
        problem, device = miopy.SmoothL1Loss(input=x, target=x), miopy.Handle().properties
        for name, time_us in (("pointwise.strided", 2.0), ("pointwise.vector", 1.0)):
            config = next(iter(SOLVERS[name].configs(problem, device)))
            Records(problem, device).put(SOLVERS[name], config, time_us, False)
    """)
    assert [chosen(42, beta) for beta in (1.0, 0.5, 0.25)] == ["pointwise.vector"] * 3
    assert chosen(43) == "pointwise.strided"
    assert len(planned) == 2


def test_a_new_shape_heeds_the_variables_and_is_logged(monkeypatch, capsys):
    assert chosen(40) == "pointwise.strided"
    monkeypatch.setenv("MIOPY_SOLVER", "pointwise.vector")
    monkeypatch.setenv("MIOPY_LOG_COMMANDS", "1")
    assert chosen(41) == chosen(42) == "pointwise.vector"
    for size in (43, 44):
        functional.smooth_l1_loss(ones(size), ones(size))
    lines = [f"miopy run smooth_l1_loss --shape {n} --dtype float32" for n in range(41, 45)]
    assert capsys.readouterr().err.splitlines() == lines


def test_a_replayed_call_refuses_an_overlap_by_its_own_sizes():
    x = ones(100)
    for size in (10, 40):
        problem = miopy.Softmax(input=x[:size])
        miopy.execute(problem, input=x[:size], output=x[50 : 50 + size])
    with pytest.raises(miopy.OperandError, match="overlap"):
        miopy.execute(miopy.Softmax(input=x[:45]), input=x[:45], output=x[44:89])


def test_a_record_that_could_not_be_stored_counts_for_its_shape_alone(planned):
    settings.database_dir().touch()
    x = miopy.TensorDescriptor(shape=(42,))
    records = Records(miopy.SmoothL1Loss(input=x, target=x), miopy.Handle().properties)
    strided, vector = "pointwise.strided", "pointwise.vector"
    with pytest.warns(miopy.MiopyWarning, match="cannot write"):
        records.put(miopy.solvers.SOLVERS[strided], {"block": 256, "items": 1}, None, False)
    assert [chosen(size) for size in (41, 42, 43, 42)] == [strided, vector] * 2
    assert len(planned) == 2


def test_sizes_that_take_turns_stay_right_and_stop_sharing_their_parameters():
    arrays = [{"input": ones(size), "target": 3 * ones(size)} for size in (40, 41)]
    calls = [
        planning.bind(planning.as_given, miopy.MSELoss(**a, reduction="sum"), a) for a in arrays
    ]
    assert calls[0].invoker._program is calls[1].invoker._program
    for _ in range(8):
        assert [call(dict(a))["output"] for call, a in zip(calls, arrays, strict=True)] == [
            160,
            164,
        ]
    assert calls[0].invoker._program is not calls[1].invoker._program
