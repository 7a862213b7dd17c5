"""The user's own arrays, as .npy files."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from miopy import dtypes
from miopy.cli.destinations import expect_replaceable
from miopy.dtypes import Array
from miopy.errors import MiopyError
from miopy.layout import Layout, dense_strides
from miopy.runtime import files
from miopy.tuning import samples


def paths_of(pairs: Iterable[str]) -> dict[str, Path]:
    """The file of each `NAME=FILE`."""
    paths: dict[str, Path] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not path:
            raise MiopyError(f"--data: expected OPERAND=FILE, such as input=x.npy, got {pair!r}")
        if (name := name.replace("-", "_")) in paths:
            raise MiopyError(f"--data: {name} is given twice")
        paths[name] = Path(path).expanduser()
    return paths


def load(path: Path) -> Array:
    """The file is mapped, so a header cannot ask for memory."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise MiopyError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged header fails in whichever parser meets it first
        raise MiopyError(f"{path}: expected a .npy file of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise MiopyError(
            f"{path}: expected real numbers, got {array.dtype}; "
            "store bfloat16 as float32, and convert it with --dtype"
        )
    return np.asarray(array)


def layout_of(array: Array) -> Layout:
    order = range(array.ndim)
    strides = dense_strides(array.shape, order if array.flags.c_contiguous else order[::-1])
    return Layout(array.shape, strides, array.dtype.name)


def replace(data: dict[str, Array], arrays: Mapping[str, Array]) -> None:
    """Put `arrays` in the place of their samples, with the samples' dtypes and strides."""
    for name, array in arrays.items():
        if name not in data:
            raise MiopyError(f"--data: this problem reads {', '.join(data)}, not {name!r}")
        sample = data[name]
        if array.shape != sample.shape:
            raise MiopyError(f"{name}: expected a file of shape {sample.shape}, got {array.shape}")
        strides = tuple(stride // sample.itemsize for stride in sample.strides)
        layout = Layout(sample.shape, strides, sample.dtype.name)
        with np.errstate(all="ignore"):
            wanted = array.astype(sample.dtype) if layout.dtype in dtypes.FLOATS else array
        if (lost := array[np.isfinite(array) & ~np.isfinite(wanted)]).size:
            raise MiopyError(f"{name}: the file's {lost[0]:g} is too large for {layout.dtype}")
        data[name] = samples.laid_out(wanted, layout)
        if not np.array_equal(data[name], wanted, equal_nan=True):
            raise MiopyError(f"{name}: the file's values do not fit {layout}")


def _storable(array: Array) -> Array:
    """The format has no bfloat16."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def expect_room(
    folder: Path, results: Iterable[str], drawn: Mapping[str, Array], read: Mapping[str, Path]
) -> None:
    """Results replace earlier ones. But a file that is named as a `drawn` operand may be data."""
    others = [(f"the data of {name}", path) for name, path in read.items()]
    for name in (*results, *drawn):
        expect_replaceable("--results", path := folder / f"{name}.npy", others)
        if name in drawn and path.exists():
            with suppress(MiopyError):
                if np.array_equal(load(path), _storable(drawn[name])):
                    continue
            raise MiopyError(
                f"--results: {path} would be replaced by the random {name}; "
                "pass it with --data, or move it"
            )


def save(folder: Path, arrays: Mapping[str, Array]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:  # all are written before any takes its place
        for name, array in arrays.items():
            draft = drafts.enter_context(files.replacing(folder / f"{name}.npy"))
            with draft.open("wb") as file:
                # Given a real file, NumPy writes past Python, and can miss a full disk.
                np.save(SimpleNamespace(write=file.write), _storable(array))
