"""Putting a kernel's text together."""

import shutil

import numpy as np
import pytest

import miopy
from miopy.plan import KERNELS
from miopy.runtime import source
from runtime.kernels import launch, written

DEVICE = miopy.Device("cpu", "wave32", 32)


def test_files_with_crlf_a_bom_and_odd_paths_compile(tmp_path):
    (folder := tmp_path / 'a "quoted" \\ földer').mkdir()
    (folder / "seven.hip").write_bytes(b"\xef\xbb\xbf#pragma once\r\nconstexpr int seven = 7;\r\n")
    kernel = written(folder, "int* out", "*out = seven;", '#include "seven.hip"\r\n' * 2)
    launch(kernel, out := np.zeros(1, np.int32))
    assert out[0] == 7


def test_a_system_header_is_refused_by_line(tmp_path):
    with pytest.raises(miopy.CompileError, match=r"kernel\.hip:1: vector .* system headers"):
        launch(written(tmp_path, "", "", "#include <vector>"))


@pytest.mark.parametrize("defines", [{"A B": 1}, {"A": "1\n#error"}, {"A": "1\\"}])
def test_a_macro_stays_one_macro(defines, tmp_path):
    kernel = miopy.Kernel(written(tmp_path, "", ""), "kernel", defines)
    with pytest.raises(miopy.CompileError, match=r"expected (an identifier|one line)"):
        source.assemble(kernel, DEVICE, aligned=True)


def test_the_digest_does_not_depend_on_where_miopy_is_installed(tmp_path, monkeypatch, restart):
    def digest():
        kernel = miopy.Kernel(source.KERNELS / "losses" / "nll_gather.hip", "kernel")
        return source.assemble(kernel, DEVICE, aligned=True).digest

    here = digest()
    monkeypatch.setattr(source, "KERNELS", shutil.copytree(KERNELS, tmp_path / "kernels"))
    assert digest() == here
