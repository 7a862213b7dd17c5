"""Bad arrays and bad JSON get one clear error, quickly, before any launch."""

import json
import time

import numpy as np
import pytest
from execution.toys import INPUT, PROBLEM, TARGET, assert_solves
from pydantic import ValidationError
from runtime.test_arrays import Foreign

import miopy
from miopy.runtime.cpu import Emulator


@pytest.fixture
def launches(monkeypatch):
    made, launcher = [], Emulator.launcher

    def counted(*given):
        configure, submit = launcher(*given)
        return configure, lambda stream: made.append(stream) or submit(stream)

    monkeypatch.setattr(Emulator, "launcher", counted)
    return made


def read_only():
    return np.frombuffer(bytes(192), np.float32)


def on(device):
    return type("Elsewhere", (Foreign,), {"__dlpack_device__": lambda _: device})(TARGET)


class OnAGpu(Foreign):
    """Host memory that claims to be a GPU's."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **_):
        return self.held.__dlpack__()


SHARED = np.zeros(96, np.float32)
BAD_ARRAYS = {
    "shape": ({"input": INPUT[1:]}, r"input: expected float32 of shape \(48,\).*got .*\(47,\)"),
    "dtype": ({"target": TARGET.astype("e")}, "target: expected float32 .* got float16"),
    "strides": ({"input": SHARED[::2]}, r"input: .* strides \(1,\), got .* strides \(2,\)"),
    "float64": ({"input": INPUT.astype("d")}, "input: expected a dtype among .* got float64"),
    "object": ({"input": INPUT.astype(object)}, "input: expected a dtype among .* got object"),
    "list": ({"input": list(INPUT)}, "input: expected a NumPy, .* got list"),
    "missing": ({"target": None}, "target: no array was given"),
    "unknown": ({"ouptut": SHARED}, "ouptut: no such operand; .* takes input, target, output"),
    "masked": ({"input": np.ma.array(INPUT)}, "input: .* got a masked one"),
    "swapped": ({"input": INPUT.astype(INPUT.dtype.newbyteorder())}, "input: .* byte-swapped"),
    "swapped_dlpack": ({"input": Foreign(INPUT.astype(">f4"))}, "input: .* DLPack can export"),
    "packed": ({"input": np.zeros(48, "f4,u1")["f0"]}, "input: .* strides of whole elements"),
    "misaligned": ({"input": SHARED.view("u1")[1:193].view("f")}, "input: .* a multiple of 4"),
    "read_only": ({"output": read_only()}, "output: expected a writable array"),
    "read_only_dlpack": ({"output": Foreign(read_only())}, "output: expected a writable array"),
    "overlap": ({"input": SHARED[:48], "output": SHARED[47:95]}, "output: .* overlap with input"),
    "overlap_below": ({"target": SHARED[47:95], "output": SHARED[:48]}, "overlap with target"),
    "mixed_devices": ({"target": OnAGpu(TARGET)}, "target: .* on the host, .* got one on cuda:0"),
    "other_device": ({"target": on((8, 0))}, "target: expected host or GPU memory"),
}


@pytest.mark.parametrize(("changes", "message"), BAD_ARRAYS.values(), ids=BAD_ARRAYS)
def test_a_bad_array_is_refused_on_a_first_call_and_a_later_one(changes, message, launches):
    solution = miopy.solutions(PROBLEM)[0]
    good = {"input": INPUT, "target": TARGET, "output": np.empty_like(INPUT)}
    for earlier_launches in (0, 1):
        with pytest.raises(miopy.OperandError, match=message):
            solution.execute(**good | changes)
        assert len(launches) == earlier_launches
        solution.execute(**good)


def test_device_arrays_must_be_on_the_handles_device(cpu):
    with pytest.raises(miopy.OperandError, match="the handle's cpu:0, got one on cuda:0"):
        miopy.execute(PROBLEM, handle=cpu, input=OnAGpu(INPUT), target=OnAGpu(TARGET))


def test_a_numpy_scalar_is_no_output():
    problem = miopy.MSELoss(input=INPUT, target=TARGET)
    with pytest.raises(miopy.OperandError, match="output: expected a writable array"):
        miopy.execute(problem, input=INPUT, target=TARGET, output=np.float32(0))


def test_two_gradients_cannot_share_an_array():
    arrays = {"input": INPUT, "target": TARGET, "grad_output": INPUT}
    with pytest.raises(miopy.OperandError, match=r"grad_target: .* an overlap with grad_input"):
        miopy.execute(PROBLEM.backward(), **arrays, grad_input=SHARED[:48], grad_target=SHARED[:48])


@pytest.mark.parametrize(
    ("input", "output"),
    [
        (np.s_[:48], np.s_[48:]),
        (np.s_[48:], np.s_[:48]),
        (np.s_[::2], np.s_[1::2]),
        (np.s_[:48],) * 2,
    ],
    ids=["after", "before", "interleaved", "in_place"],
)
def test_an_output_may_lie_beside_between_or_exactly_on_an_input(input, output):
    backing = np.zeros(96, np.float32)
    backing[input] = INPUT
    arrays = {"input": backing[input], "target": TARGET, "output": backing[output]}
    miopy.execute(miopy.MSELoss(**arrays, reduction="none"), **arrays)
    np.testing.assert_allclose(backing[output], (INPUT - TARGET) ** 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": {"shape": [2**32, 2**32]}}, r"under 2\^62 bytes"),
        ({"input": {"shape": [2**64]}}, "less than"),
        ({"input": {"shape": [2**30], "strides": [2**40]}}, r"under 2\^62 bytes"),
        ({"input": {"shape": [2**40, 1]}, "target": {"shape": [2**40]}}, "expected"),
        ({"input": {"shape": [1] * 9}}, "at most 8"),
        ({"output": {"shape": [48], "strides": [0]}}, "do not overlap"),
        ({"beta": float("nan")}, "beta"),
        ({"beta": "NaN"}, "beta"),
        ({"version": 2}, "version: expected 1, got 2"),
    ],
)
def test_a_bad_problem_is_refused_as_it_is_made(fields, message):
    usual = {"op": "smooth_l1_loss", "reduction": "none", "input": {"shape": [48]}}
    text = json.dumps(usual | {"target": {"shape": []}} | fields)
    with pytest.raises(ValidationError, match=message):
        miopy.problem_from_json(text)


def test_a_problem_too_large_for_memory_is_a_clear_error():
    huge = np.broadcast_to(np.float32(1), (2**58,))
    problem = miopy.MSELoss(input=huge, target=huge, reduction="none")
    with pytest.raises(MemoryError):
        miopy.execute(problem, input=huge, target=huge)
    with pytest.raises(miopy.OutOfMemoryError, match="find"):
        miopy.find(problem, solver="pointwise.strided")
    assert_solves()


@pytest.mark.parametrize("load", [miopy.problem_from_json, miopy.Solution.from_json])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" " * 10_000_000 + "{}", "at most 65536 bytes"),
        ("[" * 60_000, "nested too deeply"),
        ('{"op":' * 10_000, "nested too deeply"),
        ('{"op": "soft', "expected JSON"),
        (b"\xff\xfe\xfd", "expected JSON"),
        ("", "expected JSON"),
        ("1" * 60_000, "expected JSON"),
        ("[]", "expected a JSON object, got list"),
        ("{}", "op: expected one of|version: Field required"),
        ('{"op": ["softmax"], "version": 2}', r"got \['softmax'\]|version: .* got 2"),
        (None, "as str or bytes, got NoneType"),
    ],
    ids=range(11),
)
def test_bad_json_is_refused_quickly(load, text, message):
    start = time.thread_time()
    with pytest.raises(miopy.MiopyError, match=message):
        load(text)
    assert time.thread_time() - start < 1


def test_backwards_cannot_be_nested():
    text = '{"op": "backward", "forward":' * 200 + "{}" + "}" * 200
    with pytest.raises(ValidationError, match="op: expected one of"):
        miopy.problem_from_json(text)
