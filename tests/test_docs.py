"""Runs the manual: each page's `python` blocks and `$ ` lines, in order, on the emulator."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


def run_examples(page):
    """Python blocks share one namespace, and the commands of a block share one shell."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_before + block[2], page, "exec"), namespace)
        else:
            script = "\n".join(COMMAND.findall(block[2]))
            subprocess.run(["bash", "-exo", "pipefail", "-c", script], check=True)


def run_apart(page, folder):
    """In a process, a folder and a cache of its own, with the examples at hand."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    (programs := folder / ".bin").mkdir()
    for name, words in (("python", ""), ("miopy", "-m miopy")):
        (programs / name).write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n'
        )
        (programs / name).chmod(0o755)
    variables = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "MIOPY_BACKEND": "cpu",
        "MIOPY_CACHE_DIR": str(folder / ".cache"),
    }
    return subprocess.run(
        [sys.executable, "-P", __file__, page],
        cwd=folder,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.full] * (page.stem != "README"))
        for page in PAGES
        if BLOCK.search(page.read_text(encoding="utf-8"))
    ],
)
def test_every_example_runs(page, tmp_path):
    done = run_apart(page, tmp_path)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("block", ["python\nassert False", "console\n$ true \\\n  | false\n$ true"])
def test_a_broken_example_fails(block, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_names_everything_public():
    import miopy.testing

    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    mentioned = set(re.findall(r"\w+", " ".join(re.findall("`([^`\n]+)`", text))))
    operators = {operator.__name__ for operator in miopy.problems.BUILT_IN.values()}
    assert set(itertools.chain(miopy.__all__, miopy.testing.__all__)) - operators <= mentioned
    table = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8")
    assert [name for name in operators if f"`{name}`" not in table] == []


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]))
