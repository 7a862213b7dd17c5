"""Plugins as they are installed, each in a process of its own."""

import io
import shlex
import shutil
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import miopy
from execution.fixtures import run_python
from miopy.runtime import backends, kernel_cache
from miopy.runtime.source import assemble

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "plugin"
PACKAGE = EXAMPLE / "miopy_example"


def advertise(folder, *lines):
    """What an installed package leaves behind."""
    (info := folder / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join(["[miopy.solvers]", *lines]))
    return [folder, Path(__file__).with_name("scale_plugin")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    run_python(["-m", "pip", "install", *offline, "--target", target, EXAMPLE])
    return [target]


def test_find_offers_the_examples_solver(installed):
    code = """
        import miopy
        x = miopy.TensorDescriptor(shape=(3001,))
        print(*(solution.solver for solution in miopy.find(miopy.MSELoss(input=x, target=x))))
    """
    done = run_python(code, path=installed, PYTHONWARNINGS="error")
    assert {"example.squares", "pointwise.vector"} <= set(done.stdout.split())


def test_the_command_line_runs_the_examples_loss(installed):
    words = shlex.split(
        "-m miopy run log_cosh_loss --shape 7x33 --sharpness 3 --direction backward"
    )
    done = run_python(words, path=installed, MIOPY_LOG_COMMANDS=1)
    assert "pointwise." in done.stdout
    assert "miopy run log_cosh_loss --shape 7x33" in done.stderr


@pytest.mark.full
def test_the_example_passes_its_conformance_tests(installed, tmp_path):
    for name in ("pytest.ini", "test_conformance.py"):
        shutil.copy(EXAMPLE / name, tmp_path)
    done = run_python(["-m", "pytest", "-q", "-m", "not full", tmp_path], path=installed)
    assert " passed" in done.stdout
    assert "warning" not in done.stdout


def test_the_examples_loss_takes_under_60_lines():
    files = [EXAMPLE / "pyproject.toml", PACKAGE / "__init__.py", *PACKAGE.glob("log_cosh.*")]
    assert len(files) == 4
    assert sum(len(file.read_text().splitlines()) for file in files) < 60


def test_the_tutorial_shows_the_example_as_it_is():
    pages = "writing-a-solver.md", "plain-hip.md"
    tutorial = "".join((ROOT / "docs" / page).read_text() for page in pages)
    for file in (*PACKAGE.glob("[!_]*.*"), *EXAMPLE.glob("test_*")):
        assert file.read_text() in tutorial, file


@pytest.mark.parametrize("arch", ["wave64", "sm_90", "gfx942"])
def test_the_documented_headers_compile(arch):
    try:
        device = backends.target(arch)
    except miopy.BackendError as error:
        pytest.skip(str(error))
    kernel = miopy.Kernel(Path(__file__).with_name("headers.hip"), "uses_every_promise")
    code = kernel_cache.compiled(assemble(kernel, device, aligned=False), device)
    symbols = ELFFile(io.BytesIO(code)).get_section_by_name(".symtab")
    (function,) = symbols.get_symbol_by_name(kernel.name)
    assert function["st_info"]["type"] == "STT_FUNC"
    assert function["st_size"] > 100


@pytest.mark.full
def test_a_new_operator_has_find_json_logging_and_the_command_line(tmp_path):
    path = advertise(tmp_path, "scale = scale:ScaleBlock")
    code = """
        import numpy as np, miopy
        problem = miopy.problem_from_json('{"op": "scale", "input": {"shape": [5]}, "factor": 3}')
        for each, name in ((problem, "input"), (problem.backward(), "grad_output")):
            found = miopy.find(each, exhaustive=True)[0]
            assert miopy.solutions(each)[0].time_us == found.time_us
            loaded = miopy.Solution.from_json(found.to_json())
            print(*loaded.execute(**{name: np.arange(5, dtype="f")}).values())
    """
    done = run_python(code, path=path, MIOPY_LOG_COMMANDS=1)
    assert done.stdout.splitlines() == ["[ 0.  3.  6.  9. 12.]"] * 2
    _forward, backward = done.stderr.splitlines()
    assert "scale.block" in run_python(["-m", *shlex.split(backward)], path=path).stdout


USE = """
    import warnings, miopy
    from execution.toys import assert_solves
    with warnings.catch_warnings(record=True) as caught:
        assert_solves()
    print(*(warning.message for warning in caught), sep="\\n")
"""


def test_each_broken_plugin_is_named_and_the_rest_keeps_working(tmp_path):
    modules = {
        "raises": "1 / 0",
        "exits": "raise SystemExit(3)",
        "copycat": "import miopy\nfor _ in 'ab':\n class Mine(miopy.MSELoss): op = 'mine'",
        "abstract": "import miopy\n@miopy.register_solver\nclass S(miopy.Solver): name = 's'",
        "twin": "from execution.toys import toy\ntoy('pointwise.strided', {'bias': 1}, priority=9)",
    }
    for name, code in modules.items():
        (tmp_path / f"{name}.py").write_text(code)
    entries = [f"{name} = {name}" for name in (*modules, "missing")]
    path = advertise(tmp_path, *entries, "scale = scale:ScaleBlock")
    after = "    assert miopy.solutions(miopy.problem_from_json(%r))"
    lines = run_python(USE + after % '{"op":"scale","input":{"shape":[]}}', path=path).stdout
    named = ["raises", "exits", "copycat", "abstract", "'pointwise.strided'", "missing"]
    for name, line in zip(named, lines.splitlines(), strict=True):
        assert name in line
