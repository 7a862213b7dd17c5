"""Workload files."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import miopy
from miopy.cli import options, workload

LOG = """\
# miopy workload 1
epoch 1: loss 0.25
[rank0]: miopy run softmax --shape 2x3 --dim 1
[rank1]: miopy run softmax --shape 2x3 --dim 1
miopy DEBUG: pointwise.vector solves miopy run l1_loss --shape 8 --strides=-1

MIOpen(HIP): Command [LogCmdSoftmax] ./bin/MIOpenDriver softmaxfp16 -n 8 -c 21 -H 4 -W 4 -F 1
MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 8 -c 3
MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 8 -c 3
$ python -m miopy run mse_loss --backend cuda --no-verify --seed=3 --shape 5  # slow
miopy driver softmaxv3 -I 2x3 --device 1
# miopy run huber_loss --shape 1
"""
PROBLEMS = [
    options.parse(words.split())
    for words in (
        "softmax --shape 2x3 --dim 1",
        "l1_loss --shape 8 --strides -1",
        "softmax --shape 8x21x4x4 --dtype float16 --dim 1",
        "mse_loss --shape 5",
    )
]


def read(content):
    Path("log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return workload.read(Path("log"))


def test_a_raw_log():
    assert read(LOG) == (
        PROBLEMS,
        "4 problems from 6 commands; skipped 2 other lines and 2 MIOpenDriver commands",
    )


def test_an_unreadable_miopen_line_is_skipped_with_its_line_and_cause(capsys):
    lines = [
        "MIOpenDriver softmax -q 1",
        "MIOpenDriver softmaxv3 -I 2x3",
        "miopy driver softmax -n many",
        "MIOpenDriver rope -X 2x3",
        "MIOpenDriver softmax -n '2",
        "MIOpenDriver rope -q 2",
        *(f"MIOpenDriver convfp16 -n {n % 3}" for n in range(13)),
    ]
    assert read("\n".join(lines)).problems == PROBLEMS[:1]
    causes = {
        1: "no such option: '-q'; --help lists the options (also at 6)",
        3: "--batchsize (-n): expected an integer, got 'many'",
        4: "cos: expected an even last size of at most 3, got 3",
        5: "a quotation is not closed",
        7: "miopy lacks convfp16 (also at 8, 9, 10, 11, 12, 13, 14, 15, 16, 17 and 2 more)",
    }
    assert capsys.readouterr().err.splitlines() == [
        f"miopy: warning: log:{line}: skipped: {cause}" for line, cause in causes.items()
    ]


@pytest.mark.parametrize(
    "saved",
    [
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace("\n", " \t\n\n"),
        LOG.replace(" ", "\t"),
        LOG.replace(" ", "\u00a0"),
        LOG.replace("\n", "\x1b[0m\n\x1b[1;32m"),
        LOG.replace("[rank0]: ", " 10%|#  | 1/10\r 20%|## | 2/10 [1.0it/s]"),
        LOG.replace("[rank0]: ", "step 20").replace("[rank1]: miopy run", "x"),
        LOG.replace("MIOpenDriver", "miopendriver.exe"),
        LOG.encode("utf-8-sig"),
        LOG.encode() + b"\xff\x00 caf\xe9",
    ],
    ids=range(11),
)
def test_as_users_save_it(saved):
    assert read(saved).problems == PROBLEMS


def test_a_logged_run_is_a_workload(monkeypatch, capsys):
    monkeypatch.setenv("MIOPY_LOG_COMMANDS", "1")
    x = np.ones((7, 26), np.float32)[::-1, ::2]
    problem = miopy.Softmax(input=x, dim=0)
    miopy.execute(problem, input=x)
    assert read(capsys.readouterr().err).problems == [problem]


def test_each_malformed_command_is_reported_with_its_line():
    lines = [
        "bar\rbar\rbar",
        "miopy run softmax --shape 2x",
        "miopy run softmax --shape 2",
        "miopy run softmax -q 1",
        "miopy run softmax --shape '2",
        "miopy run softmax --shape 2 \\",
        "miopy run softmax --data input=x.npy",
        "miopy run softmax --shape 2 " + "--dim 0 " * 2000,
    ]
    with pytest.raises(miopy.MiopyError) as error:
        read("\n".join(lines))
    starts = [
        "log:2: --shape: expected integers",
        "log:4: no such option: '-q'",
        "log:5: a quotation is not closed",
        "log:6: expected the whole command on one line",
        "log:7: --data: a workload reads no arrays",
        "log:8: expected a command of at most 8,192 characters",
    ]
    for message, start in zip(str(error.value).splitlines(), starts, strict=True):
        assert message.startswith(start)


@pytest.mark.parametrize("tail", [" $(touch made)", " `touch made`"])
def test_no_shell_sees_a_line(tail):
    with pytest.raises(miopy.MiopyError, match="log:1: "):
        read(f"miopy run softmax --shape 2{tail}")
    assert not Path("made").exists()


COMMANDS = [
    "./bin/MIOpenDriver softmaxfp16 -n 8 -c 21 -H 4 -W 4 -F 1",
    "miopy run softmax --shape 8x21x4x4 --dtype float16 --dim 1",
]


def in_json(text, **more):
    return json.dumps({**more, "log": text, "stream": "stderr"}, separators=(",", ":"))


WRAPPINGS = [
    *(
        text.format
        for text in (
            *(
                "{} 2>&1 | tee made",
                "{} > made",
                "{} >made",
                "{} >>made 2>/dev/null &",
                "{} &>made",
            ),
            *("{}; touch made", "make MIOpenDriver && {} || exit 1", "{} |& tee made", "{} < made"),
            *('{} > "a b|c.txt" -V 1', "({})", "x=$({})", "{} (took 3 s)", "Running {}..."),
            *("Running '{}'", 'Running "{}" now', "it's `{}`.", "bash -c '{} > made' 2>&1"),
            *("Command '{}' returned non-zero exit status 1.", r"stderr=b'{}\nnext line\n'"),
            *("{}\x1b[K", "{}\x1b[A 10%|# |", "{}\x1b[2K\x1b[1G next", "{}\x1b(B\x1b[m", "{}\x1b7"),
            *("\x1b]0;MIOpenDriver - title\x07{}\x1b[?25h", "{}\b\b\b 3/10", "{}\x1b[2 q"),
        )
    ),
    lambda c: re.sub("MIOpenDriver|miopy run", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", c),
    lambda c: c.replace("./bin/MIOpenDriver", '"/opt/my rocm/MIOpenDriver"'),
    lambda c: c.replace(" -c ", " 2>made -c ").replace(" --dim", " > made --dim"),
    lambda c: c.replace(" -", " \\\r\n    -"),
    lambda c: c.replace("Driver ", "Driver \\\n") + " \\\n  > made",
    lambda c: f"Running [{c}] now",
    lambda c: f"Running {c}.",
    lambda c: in_json(f"{c}\n"),
    lambda c: in_json(f"10%\r\x1b[32m[x] {c}\x1b[0m\r\nnext\n", name="MIOpenDriver"),
    lambda c: in_json(f"{c} 2>&1 > made\n").replace(">", r"\u003e").replace("/", r"\/"),
    lambda c: "2026-01-01T00:00:00Z " + in_json(in_json(f'Running "{c}"')),
    lambda c: f"Command '{c.split()}' returned non-zero exit status 1.",
    lambda c: in_json("x", args=c.split()),
]


@pytest.mark.parametrize("command", COMMANDS, ids=["MIOpenDriver", "miopy"])
@pytest.mark.parametrize("wrapped", WRAPPINGS, ids=range(len(WRAPPINGS)))
def test_a_line_that_holds_a_command_gives_that_command(wrapped, command, capsys):
    line = wrapped(command)
    found = read(line.replace(" -V 1", "") if "miopy" in command else line)
    assert (found.problems, capsys.readouterr().err) == (PROBLEMS[2:3], ""), line
    assert not Path("made").exists()


def test_a_list_needs_no_quotes():
    found = read("miopy run layer_norm --shape 2x3x4 --normalized-shape [3,4]").problems
    assert found[0].normalized_shape == (3, 4)


def test_quoted_values_keep_their_signs_and_a_line_may_hold_several_commands():
    line = "sh -c \"miopy run l1_loss --shape 8 --strides '-1' --config 'a=|;>'\"; "
    assert read(line + "miopy run mse_loss --shape=5 --config=block=64").problems == PROBLEMS[1::2]


@pytest.mark.parametrize(
    "line",
    [
        "[100%] Built target MIOpenDriver",
        "/opt/rocm/bin/MIOpenDriver",
        "-- Installing: /opt/rocm/bin/MIOpenDriver\x1b[K",
        "cmake --build . --target MIOpenDriver -j 8",
        "make MIOpenDriver --jobs=8",
        "ls -l MIOpenDriver | wc",
        "MIOpenDriver is not installed",
        "MIOpenDriver softmax failed with exit code 1",
        "Usage: ./MIOpenDriver *base_arg* *other_args*",
        "MIOpenDriver softmax --help",
        "MIOpenDriver (version: 3.3.0)",
        "Running 'miopy run ...'",
        "use miopy run to time it, or `miopy run`",
        "miopy run --help",
        "miopy run softmax took 3 s",
        '{"log":"[100%] Built target MIOpenDriver\\n"}',
    ],
)
def test_a_line_that_only_mentions_a_program_is_no_command(line, capsys):
    found = read(f"{line}\n{COMMANDS[0]}")
    assert found == (PROBLEMS[2:3], "1 problem from 1 command; skipped 1 other line")
    assert not capsys.readouterr().err


@pytest.mark.parametrize("line", ["sofmax --shape 2", "softmax", "softmax 2x3", "--shape 2"])
def test_a_mistyped_command_is_still_one(line):
    with pytest.raises(miopy.MiopyError, match="log:2: "):
        read(f"{COMMANDS[0]}\nmiopy run {line}")


@pytest.mark.parametrize("bar", [" 9%\r", "\x1b[A 9%|\u2588 |\r", " 9%|\u2588 |\b\b\b"])
def test_a_log_of_progress_bars_takes_little_more_memory_than_its_size(bar):
    Path("log").write_text(f"{bar * 300_000}{COMMANDS[0]}\r{bar}\n\nmiopy run x --shape 1")
    size = Path("log").stat().st_size
    tracemalloc.start()
    try:
        with pytest.raises(miopy.MiopyError, match="log:3: "):
            workload.read(Path("log"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size + (12 << 20)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "expected UTF-8 text with `miopy run` or MIOpenDriver commands"),
        (LOG.encode("utf-16"), "expected UTF-8 text"),
        ("MIOpenDriver conv -n 1", "skipped 0 other lines and 1 MIOpenDriver command"),
        (LOG.replace("workload 1", "workload 2"), "log:1: expected workload version 1, got 2"),
    ],
    ids=["empty", "utf-16", "nothing-known", "newer"],
)
def test_files_that_give_nothing(content, message):
    with pytest.raises(miopy.MiopyError, match=message):
        read(content)


def test_limits(refusal):
    with Path("huge").open("wb") as file:
        file.truncate(workload.MAX_BYTES + 1)
    assert "at most 256 MiB" in refusal("tune huge")
    with pytest.raises(miopy.MiopyError, match="at most 100,000 distinct commands"):
        read("".join(f"miopy run softmax --shape {n}\n" for n in range(100_001)))
    assert refusal("tune missing") == "missing: No such file or directory"
    assert refusal("tune .") == ".: Is a directory"
