"""Workload files."""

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


@pytest.mark.parametrize("tail", ["; touch made", " $(touch made)", " `touch made`", " > made"])
def test_no_shell_sees_a_line(tail):
    with pytest.raises(miopy.MiopyError, match="log:1: "):
        read(f"miopy run softmax --shape 2{tail}")
    assert not Path("made").exists()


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
