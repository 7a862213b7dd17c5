"""The reference on PyTorch's tensors, the peers, and what the harness catches."""

import contextlib
import functools
import os

import numpy as np
import pytest
import torch
from rich.progress import Progress

import miopy
from miopy.bench import cases, chains, comparison, peers, runner, tables, tensors, warming
from miopy.bench.cases import Benchmark
from miopy.bench.clock import Clock
from miopy.bench.verification import Wide, verify
from miopy.problems import BUILT_IN
from miopy.problems.activations.gate import Gate
from miopy.problems.activations.softmax_operator import SoftmaxOperator
from miopy.problems.losses.class_loss import ClassLoss
from miopy.problems.losses.row_loss import RowLoss
from miopy.problems.norms.centred_norm import CentredNorm
from miopy.problems.norms.channel_norm import ChannelNorm
from miopy.problems.norms.norm import Norm
from miopy.problems.positions.rotary import Rotary
from miopy.testing.fields import choices, moved
from miopy.tuning import samples

CPU = torch.device("cpu")


def tensor(*shape, **fields):
    return miopy.TensorDescriptor(shape=shape, **fields)


def operator(op, first=None, **fields):
    usual = tensor(5, 7) if issubclass(BUILT_IN[op], RowLoss) else tensor(5, 7, 3)
    return BUILT_IN[op](**BUILT_IN[op].operands_for(first or usual) | fields)


def variants(op):
    if issubclass(BUILT_IN[op], ChannelNorm):
        trained = dict(BUILT_IN[op].training_case(tensor(5, 7, 3)))
        added = [trained | {"residual": tensor(5, 7, 3), "training": False}] * ("relu" in op)
        return [trained, {name: v for name, v in trained.items() if "running" not in name}, *added]
    if issubclass(BUILT_IN[op], CentredNorm):
        return [{}, {"weight": tensor(7, 3), "bias": tensor(7, 3), "eps": 0.1}]
    if issubclass(BUILT_IN[op], Norm):
        return [{}, {"weight": tensor(7, 3), "eps": 0.1}]
    if issubclass(BUILT_IN[op], Gate):
        return [{}, {"gate": tensor(5, 6), "up": None}]
    if issubclass(BUILT_IN[op], Rotary):
        tables = {"first": tensor(5, 7, 6), "cos": tensor(7, 4), "sin": tensor(7, 4)}
        return [{}, tables, tables | {"interleaved": True}]
    if op in ("scaled_cast", "silu", "prelu"):
        return [{}]
    if op == "gelu":
        return [{"approximate": "tanh"}, {}]
    if op == "glu":
        return [{"first": tensor(5, 6, 4), "dim": dim} for dim in (-1, 1)]
    if issubclass(BUILT_IN[op], SoftmaxOperator):
        return [{"dim": 1}, {"mode": "instance", "alpha": 0.3, "beta": 0.7}]
    more = {"weight": tensor(7), "ignore_index": 2} if issubclass(BUILT_IN[op], ClassLoss) else {}
    more |= moved(BUILT_IN[op], float) | choices(BUILT_IN[op])[-1] | {"reduction": "mean"}
    more |= {"label_smoothing": 0.1, "softcap": 2.0, "z_loss": 0.1} if "capped" in op else {}
    more |= {"target": tensor(7, 1)} if op == "mse_loss" else {}
    return [{"reduction": "none"}, {"reduction": "sum"}, more]


def measure(listed, handle, rivals=("eager",), **options):
    with Progress(disable=True) as progress:
        return runner.Runner(handle, rivals, progress, **options).run(listed, [], [])


@pytest.mark.parametrize("op", BUILT_IN)
def test_the_formulas_give_numpys_float64_answers_on_tensors(op):
    for fields in variants(op):
        for problem in (forward := operator(op, **fields), forward.backward()):
            arrays = samples.sample(problem)
            first = next(iter(arrays.values()))
            if fields.get("reduction") == "none" and first.dtype.kind == "f":
                first.flat[:3] = np.nan, np.inf, -np.inf
            wide = {n: a.astype(a.dtype.kind + "8") for n, a in arrays.items()}
            with np.errstate(all="ignore"):
                ours = problem.reference({n: Wide(torch.tensor(a)) for n, a in wide.items()})
            for name, answer in samples.expected(problem, arrays).items():
                assert ours[name].value.tensor.dtype == torch.float64
                for got, expected in zip(ours[name], answer, strict=True):
                    got = getattr(got, "tensor", got)
                    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-14)


class NeedsMoreOfNumPy(miopy.L1Loss):
    @staticmethod
    def value(input, target):
        return miopy.Answer(np.hypot(input - target, 0.0))


@pytest.mark.parametrize("loss", [miopy.L1Loss, NeedsMoreOfNumPy])
@pytest.mark.parametrize("factor", [1 + 1e-4, np.nan])
def test_one_wrong_element_is_named(loss, factor):
    problem = loss(input=tensor(4, 5), target=tensor(4, 5), reduction="none")
    (given,) = tensors.random_inputs(Benchmark("test", problem), CPU, 1)
    output = (given["input"] - given["target"]).abs()
    verify(problem, given, {"output": output})
    output[2, 3] *= factor
    with pytest.raises(miopy.VerificationError, match=r"output: 1 of 20 .* at \(2, 3\)"):
        verify(problem, given, {"output": output})


def test_large_data_is_valid_and_each_set_is_a_copy_of_its_own():
    problem = operator("hinge_embedding_loss", tensor(300, 400, strides=(401, 1)))
    one, other = tensors.random_inputs(Benchmark("test", problem, offset=1), CPU, 2)
    assert one["target"].unique().tolist() == [-1, 1]
    assert abs(one["input"].mean()) < 0.02 and abs(one["input"].std() - 1) < 0.02
    assert torch.equal(one["input"], other["input"])
    assert one["input"].data_ptr() != other["input"].data_ptr()
    assert (other["input"].data_ptr() % 16, other["input"].stride()) == (4, (401, 1))


def check_peer(peer, op, **fields):
    forward = operator(op, **variants(op)[0 if "softmax" in op else -1] | fields)
    for case in (
        Benchmark("test", forward),
        Benchmark("test", forward.backward()),
        Benchmark("test", forward.backward(), with_forward=True),
    ):
        (given,) = tensors.random_inputs(case, CPU, 1)
        if "sum" in case.problem.inputs:
            given["sum"] = given["input"] + given["residual"]
        if "output" in case.problem.inputs:
            (given["output"],) = comparison.PEERS["eager"](Benchmark("", forward), [given]).work(0)
        work = comparison.PEERS[peer](case, [given]).work
        work(0)
        names = [name for name in case.problem.outputs if name != "saved"]
        verify(case.problem, given, dict(zip(names, work(0), strict=True)))


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("op", BUILT_IN)
def test_eager_does_the_same_job(op):
    check_peer("eager", op)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("op", BUILT_IN)
def test_torch_compile_does_the_same_job(op, monkeypatch):
    # Inductor takes a minute to build its first CPU kernel.
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    drops_weights = pytest.raises(miopy.VerificationError)  # PyTorch's own fault
    with drops_weights if op == "weighted_l1_loss" else contextlib.nullcontext():
        check_peer("compile", op)


def test_running_statistics_are_verified_by_the_first_call(cpu):
    step = miopy.BatchNorm.training_case(tensor(5, 7, 3)).backward()
    (measured,) = measure([Benchmark("test", step, with_forward=True)], cpu).cases
    assert all(timing.time_us and not timing.differs for timing in measured.times.values())


@pytest.mark.parametrize("fault", ["wrong", "written once"])
def test_the_outputs_of_the_timed_calls_are_verified(cpu, monkeypatch, fault):
    case = Benchmark("test", operator("softmax", dim=2))
    (solution,) = chains.chain(case, cpu, tuned=False)
    calls = []

    def execute(input, output):
        if fault == "wrong" or not calls:
            output.copy_(input.softmax(2) + 0.01 * bool(calls))
        calls.append(None)

    monkeypatch.setattr(solution, "execute", execute)
    with pytest.raises(miopy.VerificationError, match="105 of 105"):
        comparison.Comparison(case, 1, Clock()).ours([solution])


def test_a_failing_peer_loses_nothing_else(cpu, monkeypatch):
    monkeypatch.setitem(comparison.PEERS, "liger", lambda *_: 1 / 0)
    run = measure([cases.small("softmax")], cpu, ["liger", "cudnn", "eager"])
    times = run.cases[0].times
    assert run.passed and times["miopy"].time_us and times["eager"].time_us
    assert "ZeroDivisionError" in times["liger"].error
    assert "cuDNN" in times["cudnn"].skipped


def test_without_torch_miopy_is_timed_alone(cpu, monkeypatch):
    monkeypatch.setattr(runner.util, "find_spec", lambda name: None)
    (case,) = measure([cases.small("softmax")], cpu).cases
    assert case.time_us() and "no PyTorch" in case.times["eager"].skipped


def every_kind(rows):
    logits = tensor(rows, 300)
    hinge = operator("hinge_embedding_loss", logits, save=True)
    blended = operator("softmax", logits, dim=1, beta=0.5)
    return [
        Benchmark("test", operator("softmax", logits, dim=1), offset=1),
        Benchmark("test", operator("log_softmax", logits, dim=0).backward()),
        Benchmark("test", hinge.backward(), with_forward=True),
        Benchmark("test", operator("cross_entropy", logits, save=True).backward()),
        Benchmark("test", blended),
        Benchmark("test", blended.backward()),
        Benchmark("test", operator("l1_loss", tensor(rows, 300, strides=(-300, 1)))),
    ]


def check_every_kind(run):
    assert [(what, who, t.error) for what, who, t in run.timings() if t.error or t.differs] == []
    assert [bool(case.time_us()) for case in run.cases] == [True] * 7
    assert [bool(case.time_us("eager")) for case in run.cases] == [True] * 4 + [False] * 3


@pytest.mark.full
def test_every_kind_of_case_on_the_emulator(cpu):
    check_every_kind(measure(every_kind(6), cpu))


@pytest.mark.gpu
def test_every_kind_of_case_on_the_gpu(gpu):
    run = measure(every_kind(2000), gpu, ["eager", "cudnn"])
    check_every_kind(run)
    assert all(case.ceiling_us < case.time_us() for case in run.cases)


@pytest.mark.full
def test_a_worker_that_dies_ends_the_compiles_ahead_with_a_warning():
    class Fatal:
        def __reduce__(self):
            return os._exit, (1,)

    with pytest.warns(miopy.MiopyWarning, match="not compiled ahead"):
        list(warming.warm([Fatal()], CPU, jobs=1))


def test_new_shapes_are_timed_and_verified(cpu, monkeypatch):
    monkeypatch.setenv("MIOPY_BACKEND", "cpu")
    with Progress(disable=True) as progress:
        run = runner.Runner(cpu, [], progress).run([], [], [], ["smooth_l1_loss", "nll_loss"])
    assert run.passed
    kinds = "repeated", "new rows", "new columns", "new scalar"
    ways = [f"{library} {kind}" for kind in kinds for library in ("miopy", "eager", "miopy.torch")]
    assert [
        way for way, timing in run.new_shapes["smooth_l1_loss"].items() if timing.time_us
    ] == ways
    assert list(run.new_shapes["nll_loss"]) == ways[:9]
    assert "".join(table.markdown() for table in tables.of_run(run)).count("new scalar") == 2


def huber_by_hand(x, y, **options):
    return torch.nn.functional.huber_loss(x, y, **options)


@pytest.mark.parametrize(
    ("peer", "skipped", "differs"),
    [
        ("torch.nn.functional.huber_loss", None, False),
        (staticmethod(huber_by_hand), None, False),
        (torch.nn.functional.mse_loss, None, True),
        ("torch.no_such_function", "cannot be imported", False),
        (None, "names no peer", False),
    ],
)
def test_a_plugin_names_its_peer(peer, skipped, differs, cpu):
    members = {"__module__": __name__, "formula": miopy.HuberLoss.formula, "peer": peer}
    plugin = type("Plugin", (miopy.HuberLoss,), members)
    forward = plugin(input=tensor(5, 7), target=tensor(5, 7), delta=0.25, reduction="sum")
    run = measure([Benchmark("workload", each) for each in (forward, forward.backward())], cpu)
    for timing in (case.times["eager"] for case in run.cases):
        assert (bool(timing.time_us), timing.differs) == (not skipped, differs)
        assert skipped is None or skipped in timing.skipped
    with pytest.raises(peers.Unlike):
        peers.peer_of(type("Heir", (plugin,), {"__module__": __name__}))


@pytest.mark.parametrize("save", [False, True])
def test_a_peers_forward_keeps_for_its_backward_if_ours_does(save):
    x = miopy.TensorDescriptor(shape=(4, 8))
    case = cases.Benchmark("sample", miopy.L1Loss(input=x, target=x, save=save))
    (loss,) = peers.eager(case, tensors.random_inputs(case, torch.device("cpu"), 1)).work(0)
    assert loss.requires_grad == save
