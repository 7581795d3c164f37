"""Finding the library, and doing without it."""

import ctypes.util
import sys
from pathlib import Path

import pytest

from layoutkit.onednn import availability, loading
from tests.support import python

REPORT = """
import numpy as np, layoutkit as lk
from layoutkit.onednn import availability
x = np.array([1, 2], "float32")
print(availability().path)
try:
    print(lk.sum([x, x], backend="onednn").gather())
except lk.Unsupported as refusal:
    print(refusal)
    with lk.trace() as steps:
        print(lk.sum([x, x]).gather(), steps[0].backend)
"""


def reason_with(monkeypatch, path):
    monkeypatch.setenv("LAYOUTKIT_DNNL", str(path))
    return loading._load.__wrapped__()


def test_without_the_library_auto_uses_numba(tmp_path):
    path, refusal, result = python("-c", REPORT, LAYOUTKIT_DNNL=tmp_path / "absent.so").splitlines()
    assert path == "None"
    assert "LAYOUTKIT_DNNL" in refusal and "absent.so" in refusal
    assert result == "[2. 4.] numba"


@pytest.mark.onednn
def test_the_backend_runs_without_numba():
    program = REPORT + "import sys; print('numba' in sys.modules)"
    assert python("-c", program).splitlines()[1:] == ["[2. 4.]", "False"]


@pytest.mark.onednn
@pytest.mark.parametrize("name", ["lib/libdnnl.so.3", "lib", "."])
@pytest.mark.skipif(sys.platform != "linux", reason="the file has another name")
def test_the_variable_may_name_the_file_its_folder_or_its_prefix(monkeypatch, tmp_path, name):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libdnnl.so.3").symlink_to(availability().path)
    assert reason_with(monkeypatch, tmp_path / name).availability.path == str(tmp_path / "lib/libdnnl.so.3")


def test_another_library_is_refused(monkeypatch):
    assert "it is not oneDNN 3.x" in reason_with(monkeypatch, ctypes.util.find_library("m"))


def test_a_file_that_is_no_library_is_refused(monkeypatch):
    assert reason_with(monkeypatch, __file__).startswith(f"oneDNN cannot be loaded from LAYOUTKIT_DNNL={__file__}")


@pytest.mark.parametrize(
    ("version", "reason"), [((2, 6, 3, b"", 2), "version 2.6.3, but 3.x"), ((3, 9, 0, b"", 512), "built for SYCL")]
)
def test_an_unsuitable_build_is_refused(monkeypatch, version, reason):
    class Other:
        def __init__(self, path):
            self.dnnl_version = lambda: ctypes.pointer(loading.api.Version(*version))

    monkeypatch.setattr(loading.ctypes, "CDLL", Other)
    assert reason in reason_with(monkeypatch, "libdnnl.so")


def test_a_clash_of_cpp_runtimes_says_what_to_do(tmp_path):
    (tmp_path / "libstdc++.so.6").touch()
    error = OSError("/lib/libstdc++.so.6: version `CXXABI_1.3.15' not found")
    assert loading._explain(error, Path(tmp_path, "libdnnl.so.3")).endswith(f"LD_PRELOAD={tmp_path}/libstdc++.so.6")
