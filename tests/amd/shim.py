"""A shared library whose C functions are the methods of a Python object."""

import ctypes
import inspect
import subprocess

_C_TYPES = {ctypes.c_int: "int", ctypes.c_uint: "unsigned", ctypes.c_uint64: "unsigned long"}
_callbacks = []
"""The library is never unloaded, so what it calls must outlive whoever loaded it."""


def _parameters(method):
    """An annotation gives a parameter's ctype. Without one it is an address or a size."""
    given = inspect.signature(method).parameters.values()
    return [ctypes.c_uint64 if p.annotation is p.empty else p.annotation for p in given]


def load(path, methods, around):
    """Build and load a library that exports `methods`. Each returns `around(method, arguments)`."""
    source = ""
    for method in methods:
        name, types = method.__name__, _parameters(method)
        declared = ", ".join(f"{_C_TYPES[kind]} a{i}" for i, kind in enumerate(types))
        passed = ", ".join(f"a{i}" for i in range(len(types)))
        source += f"int (*behind_{name})({declared});\n"
        source += f'extern "C" int {name}({declared}) {{ return behind_{name}({passed}); }}\n'
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(path)
    for method in methods:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *_parameters(method))
        _callbacks.append(prototype(lambda *given, m=method: around(m, given)))
        slot = ctypes.c_void_p.in_dll(library, f"behind_{method.__name__}")
        slot.value = ctypes.cast(_callbacks[-1], ctypes.c_void_p).value
    return library
