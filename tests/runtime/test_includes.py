"""`#include` means what it means in C++, for each compiler."""

import numpy as np
import pytest

import miopy
from miopy.runtime import backends, kernel_cache
from miopy.runtime.source import assemble
from runtime.kernels import launch, written

FILES = {
    "plus.hip": "+ 1",
    "once.hip": "#pragma once\n+ 1",
    "remark.hip": "/*\n#pragma once\n*/\n+ 1",
    "a.hip": '#ifndef A\n#define A\n#include "b.hip"\n+ 1\n#endif',
    "b.hip": '#ifndef B\n#define B\n#include "a.hip"\n+ 10\n#endif',
    "self.hip": '#ifndef AGAIN\n#define AGAIN\n#include "self.hip"\n#endif\n+ 1',
    "twin/once.hip": "#pragma once\n+ 1",
    "twin/up.hip": '#include "../once.hip"',
}
SUMS = {
    '#include "plus.hip"\n#include "plus.hip"': 2,
    '#include "once.hip"\n#include "once.hip"\n#include "twin/up.hip"': 1,
    '#include "once.hip"\n#include "twin/once.hip"': 2,
    '#include "remark.hip"\n#include "remark.hip"': 2,
    '#if 0\n#include "once.hip"\n#endif\n#include "once.hip"': 1,
    '/*\n#include "once.hip"\n*/\n// #include "plus.hip"\n#include "once.hip"': 1,
    '#if 0\n#include <vector>\n#include NAME\n#endif\n/*\n#include "gone.hip"\n*/': 0,
    '/* a */ # /* b */ include \\\n "plus.hip" /* c\n+ 5 */': 1,
    '#include "a.hip"\n#include "b.hip"': 11,
    '#include "self.hip"': 2,
    '#if __has_include("plus.hip") && !__has_include(<cmath>)\n+ 7\n#endif': 7,
    '#if 0\n#include "a.hip"\n#endif\n+ __LINE__': 5,
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "twin").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("arch", ["wave32", "sm_90", "gfx942"])
@pytest.mark.parametrize("lines", SUMS, ids=range(len(SUMS)))
def test_a_file_counts_as_often_as_cpp_says(folder, lines, arch):
    try:
        device = backends.target(arch)
    except miopy.BackendError as error:
        pytest.skip(str(error))
    before = f'#include "miopy/platform.hip"\n#line 1\nconstexpr int sum = 0\n{lines}\n;'
    source = written(
        folder, "int* out", "*out = sum;", f"{before} static_assert(sum == {SUMS[lines]});"
    )
    assert b"kernel" in kernel_cache.compile_now(
        assemble(miopy.Kernel(source, "kernel"), device, True), device
    )


def test_a_name_from_a_macro_is_refused_since_no_cache_would_see_the_file_change(folder):
    before = f'#define NAME "{folder}/plus.hip"\nconstexpr int sum = 0\n#include NAME\n;'
    with pytest.raises(miopy.CompileError, match=r"kernel\.hip:3: expected a file's name"):
        launch(written(folder, "", "", before))


def test_a_relative_path_and_a_link_are_read_from_where_they_stand(tmp_path, monkeypatch):
    shared = written(tmp_path, "int* out", "*out = value;", '#include "value.hip"')
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "value.hip").write_text(f"constexpr int value = {value};")
        (folder / "kernel.hip").symlink_to(shared)
        monkeypatch.chdir(folder)
        launch("kernel.hip", out := np.zeros(1, np.int32))
        assert out[0] == value
