"""Runs a Python program with an interpreted AMD GPU as its only `hip` device.

python -m tests.amd.simulate ARCH script.py [ARGUMENT ...]
python -m tests.amd.simulate ARCH -m module [ARGUMENT ...]
"""

import os
import runpy
import sys
import tempfile
from pathlib import Path

from .stand_in import ARCHS, StandIn

USAGE = f"usage: python -m tests.amd.simulate {'|'.join(ARCHS)} (script.py | -m module) [...]"


class _Printed(list):
    """The stand-in's complaints, which say why a HIP call failed."""

    def append(self, complaint):
        print(f"simulate: {complaint}", file=sys.stderr)


def main(arguments):
    if len(arguments) < 2 or arguments[1:] == ["-m"]:
        sys.exit(USAGE)
    arch, *program = arguments
    if arch.lower() not in ARCHS:
        sys.exit(f"the interpreter knows {' and '.join(ARCHS)}, not {arch!r}\n{USAGE}")
    if program[0] != "-m" and not Path(program[0]).exists():
        sys.exit(f"there is no script {program[0]!r}\n{USAGE}")

    with tempfile.TemporaryDirectory() as folder:
        StandIn(folder, [arch.lower()]).complaints = _Printed()
        os.environ["MIOPY_BACKEND"] = "hip"
        if program[0] == "-m":
            sys.argv = program[1:]
            runpy.run_module(program[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = program
            sys.path.insert(0, str(Path(program[0]).resolve().parent))
            runpy.run_path(program[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
