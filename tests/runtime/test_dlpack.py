"""Both directions of DLPack on the host, as the array API standard has them."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import miopy
import miopy.functional

X, Y = np.random.default_rng(0).standard_normal((2, 300, 400), np.float32)


class Producer:
    def __init__(self, export):
        self.export = export

    def __dlpack__(self, **options):
        return self.export(**options)

    def __dlpack_device__(self):
        return 1, 0


def unflagged(array):
    return Producer(lambda **options: array.copy().__dlpack__(**options))


def from_before_version_1(array):
    return Producer(lambda stream=None: array.copy().__dlpack__())


def by_the_standard(array):
    def export(copy=None, **options):
        if copy is False:
            raise BufferError("it takes a copy")
        return array.__dlpack__(copy=True, **options)

    return Producer(export)


copiers = pytest.mark.parametrize("copier", [unflagged, from_before_version_1, by_the_standard])


@copiers
def test_an_exported_copy_is_read(copier):
    for x, y in ((X, Y), (2 * X, Y), (X[:2, :3], Y[:2, :3])):
        loss = np.from_dlpack(miopy.functional.mse_loss(copier(x), copier(y)))
        assert loss == pytest.approx(np.mean((x - y) ** 2), rel=1e-5)


@copiers
@pytest.mark.parametrize("name", ["output", "workspace"])
def test_an_exported_copy_is_never_written(copier, name):
    written = {"output": np.zeros((), np.float32), "workspace": np.zeros(4096, np.uint8)}
    with pytest.raises(miopy.OperandError, match=f"^{name}: .* exports a copy"):
        miopy.execute(
            miopy.MSELoss(input=X, target=Y), input=X, target=Y, **{name: copier(written[name])}
        )


def test_a_producer_that_starts_to_copy_is_noticed():
    problem, output, copies = miopy.MSELoss(input=X, target=Y), np.zeros((), np.float32), []
    given = Producer(lambda **options: (output.copy() if copies else output).__dlpack__(**options))
    miopy.execute(problem, input=X, target=Y, output=given)
    assert output == pytest.approx(np.mean((X - Y) ** 2), rel=1e-5)
    copies.append(True)
    with pytest.raises(miopy.OperandError, match="exports a copy"):
        miopy.execute(problem, input=X, target=Y, output=given)


def words_of(capsule):
    """The major version is at 0, and the flags at 6."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return (ctypes.c_uint32 * 7).from_address(address)


def test_a_capsule_of_another_major_version_is_refused():
    def export(**options):
        words_of(capsule := X.__dlpack__(**options))[0] = 2
        return capsule

    with pytest.raises(miopy.OperandError, match=r"^input: expected DLPack version 1, got 2"):
        miopy.functional.softmax(Producer(export), 1)


def test_what_is_no_unused_capsule_is_refused():
    used = X.__dlpack__()
    np.from_dlpack(Producer(lambda **_: used))
    for capsule in (used, None):
        with pytest.raises(miopy.OperandError, match="expected an unused DLPack capsule"):
            miopy.functional.softmax(Producer(lambda capsule=capsule, **_: capsule), 1)


@pytest.mark.parametrize("copy", [None, False, True])
def test_our_export_copies_when_asked_and_says_so(copy):
    result = miopy.functional.softmax(Producer(np.zeros((2, 4), np.float32).__dlpack__), 1)
    np.from_dlpack(result, copy=copy)[...] = 7
    assert (np.from_dlpack(result) == (0.25 if copy else 7)).all()
    capsule = result.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=copy)
    assert words_of(capsule)[6] == (2 if copy else 0)
    with pytest.raises(BufferError):
        result.__dlpack__(dl_device=(2, 0), copy=copy)


def test_a_jax_tracer_is_refused_with_the_cure(monkeypatch):
    class Tracer(Producer):
        def __dlpack_device__(self):
            raise AttributeError("DynamicJaxprTracer has no attribute __dlpack_device__")

    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(core=SimpleNamespace(Tracer=Tracer)))
    with pytest.raises(miopy.OperandError, match=r"^target: .* under jax\.jit.*jax\.pure_callback"):
        miopy.functional.l1_loss(X, Tracer(None))


def test_whatever_else_an_export_raises_names_the_operand():
    with pytest.raises(miopy.OperandError, match=r"^input: .* can export: division by zero"):
        miopy.functional.softmax(Producer(lambda **_: 1 / 0), dim=0)
