"""Process life: threads, fork, the kernel cache on disk, memory and guard pages."""

import asyncio
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from math import prod

import numpy as np
import pytest

import layoutkit as lk
from tests.support import ROOT, python

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, forks or loads libgomp")


def scenario(*arguments, **keywords):
    return python("-m", "tests.scenarios", *arguments, **keywords)


@pytest.fixture(params=["omp", "tbb", "workqueue"])
def layer(request):
    """The environment that selects each of Numba's threading layers."""
    variables = {"NUMBA_THREADING_LAYER": request.param, "NUMBA_NUM_THREADS": 2}
    if request.param == "tbb":
        if os.uname().machine != "x86_64":
            pytest.skip("TBB has no wheel for this processor")
        library = next(file for file in metadata.files("tbb") if file.name == "libtbb.so.12")
        variables["LD_LIBRARY_PATH"] = library.locate().resolve().parent
    return variables


@linux
def test_threads_share_weights(backend, layer):
    scenario("threads_share_weights", backend, layer["NUMBA_THREADING_LAYER"], **layer)


@linux
def test_a_forked_child_works_after_threads_have_run(backend, layer):
    scenario("fork_after_threads", backend, **layer)


@linux
def test_other_libraries_keep_their_thread_counts(backend):
    scenario("other_thread_counts_stay", backend, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=4)


@linux
def test_the_thread_count_governs_each_backend(backend):
    started = scenario("threads_started", backend, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=4)
    assert started.split() == ["0", "1", "2"]


@linux
@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 1),
        ({"NUMBA_NUM_THREADS": 3}, 3),
        ({"OMP_NUM_THREADS": " 4,2", "NUMBA_NUM_THREADS": 3}, 4),
        ({"LAYOUTKIT_NUM_THREADS": 5, "OMP_NUM_THREADS": 4}, 5),
        ({"LAYOUTKIT_NUM_THREADS": "", "OMP_NUM_THREADS": "0"}, 1),
    ],
    ids=str,
)
def test_the_default_thread_count_follows_the_environment_and_then_affinity(variables, count):
    unset = dict.fromkeys(["LAYOUTKIT_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
    one_core = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    source = f"{one_core}; import layoutkit as lk; print(lk.get_num_threads())"
    assert int(python("-c", source, **unset | variables)) == count


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", None, 10**6])
def test_a_bad_thread_count_is_refused(count, set_threads):
    with pytest.raises(ValueError, match="an integer from 1 to"):
        set_threads(count)


def test_importing_loads_no_compiler():
    assert python("-c", "import sys, layoutkit; print({'numba', 'llvmlite', 'rich'} & set(sys.modules))") == "set()"


def in_force():
    """The backend in force, told by whether it refuses float64."""
    try:
        lk.sum([np.ones(2), np.ones(2)])
    except lk.Unsupported:
        return "onednn"
    return "numba"


def test_use_backend_is_local_to_a_thread():
    both_inside = threading.Barrier(2)

    def ask(backend):
        with lk.use_backend(backend):
            both_inside.wait(600)
            found = in_force()
            both_inside.wait(600)
        return found

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ask, ["onednn", "numba"])) == ["onednn", "numba"]


def test_use_backend_is_local_to_a_task():
    async def ask(backend):
        with lk.use_backend(backend):
            await asyncio.sleep(0)
            return in_force()

    async def both():
        return await asyncio.gather(ask("onednn"), ask("numba"))

    assert asyncio.run(both()) == ["onednn", "numba"]


def test_the_environment_sets_the_default_backend():
    source = "import layoutkit as lk\ntry: lk.sum([[1.0]])\nexcept Exception as error: print(repr(error))"
    assert python("-c", source, LAYOUTKIT_BACKEND=" oneDNN\r").startswith("Unsupported(")
    assert "LAYOUTKIT_BACKEND must be one of" in python("-c", source, LAYOUTKIT_BACKEND="mkl")


def test_kernels_release_the_gil(set_threads):
    """With switching all but off, the other thread gets a turn only when this one lets go."""
    set_threads(1)
    x, turns, done = lk.zeros(2**22), [], threading.Event()
    lk.sum([x, x], out=x, backend="numba")

    def take_turns():
        while not done.wait(0.001):
            turns.append(None)

    interval, other = sys.getswitchinterval(), threading.Thread(target=take_turns)
    sys.setswitchinterval(1000)
    try:
        other.start()
        before = len(turns)
        assert any(lk.sum([x, x], out=x, backend="numba") is x and len(turns) > before for _ in range(5000))
    finally:
        done.set()
        other.join()
        sys.setswitchinterval(interval)


# A kernel whose helper lies in another file. It prints its answer, and whether anything was compiled.
PROBE = """
from typing import NamedTuple
import numpy as np
from numba.core import event
from layoutkit.kernels.launch import launcher
from layoutkit.kernels.probe_helper import answer

class Geometry(NamedTuple):
    position: int

def probe(share, g, y):
    y[g.position] = answer()

y = np.zeros(1)
with event.install_recorder("numba:run_pass") as passes:
    launcher(probe, Geometry(0), [y.dtype], jobs=1, cycles=1, threads=1)(y.ctypes.data)
print(y[0], "compiled" if passes.buffer else "cached")
"""
HELPER = "from layoutkit.kernels.simd import unrolled\n@unrolled\ndef answer():\n    return {}\n"


@pytest.fixture
def kernels(tmp_path):
    """The kernels' folder in a copy of the package, with the probe and an empty cache."""
    shutil.copytree(ROOT / "layoutkit", tmp_path / "layoutkit", ignore=shutil.ignore_patterns("__pycache__"))
    folder = tmp_path / "layoutkit/kernels"
    (folder / "probe.py").write_text(PROBE)
    (folder / "probe_helper.py").write_text(HELPER.format(1.0))
    return folder


def probe(kernels, **variables):
    return python("-Bc", "import layoutkit.kernels.probe", cwd=kernels.parents[1], NUMBA_CACHE_DIR=None, **variables)


def test_the_cache_serves_processes_at_once_and_is_never_stale(kernels):
    with ThreadPoolExecutor(3) as pool:
        assert [output[:3] for output in pool.map(probe, [kernels] * 3)] == ["1.0"] * 3
    assert probe(kernels) == "1.0 cached"

    helper = kernels / "probe_helper.py"
    times = helper.stat()
    helper.write_text(HELPER.format(2.0))
    os.utime(helper, ns=(times.st_atime_ns, times.st_mtime_ns))  # so that only its content has changed
    assert probe(kernels) == "2.0 compiled"


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_mended(kernels, suffix):
    probe(kernels)
    for file in kernels.rglob(f"*.{suffix}"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert [probe(kernels), probe(kernels)] == ["1.0 compiled", "1.0 cached"]


@linux
def test_it_works_with_no_writable_cache_folder(kernels):
    """Permissions do not bind root, so files stand where the folders would go."""
    (kernels / "__pycache__").touch()
    assert probe(kernels, HOME=os.devnull, XDG_CACHE_HOME=None) == "1.0 compiled"
    assert not list(kernels.parents[1].rglob("*.nb?"))


@linux
def test_huge_options_on_tiny_tensors_cost_nothing(backend):
    scenario("huge_options", backend)


@linux
@pytest.mark.slow
def test_memory_stays_level_over_20000_shapes(backend):
    assert float(scenario("growth_over_many_shapes", backend)) < 30


@pytest.mark.slow
def test_a_reorder_of_more_than_2_to_the_31_elements(backend):
    shape = (1, 23, 9700, 9700)
    size = prod(shape)
    x = np.tile(np.arange(251, dtype="uint8"), size // 251 + 1)[:size].reshape(shape)  # a prime, so that no slip hides
    assert x.size > 2**31
    blocks = lk.reorder(x, "nChw8c", backend=backend).buffer.reshape(3, 9700, 9700, 8)
    for channel in range(24):
        assert (blocks[channel // 8, ..., channel % 8] == (x[0, channel] if channel < 23 else 0)).all()


@linux
@pytest.mark.parametrize("side", ["before", "after"])
def test_guard_pages_catch_a_step_outside(side):
    assert scenario("step_outside", side, status=-signal.SIGSEGV) == "inside"


@linux
@pytest.mark.parametrize("side", ["before", "after"])
def test_no_kernel_steps_outside_its_memory(side):
    """A quick sample. `.ci/run` runs all the tests of operations under guard pages."""
    tests = "tests/test_operations.py::test_random_geometry"
    python("-m", "pytest", "-qx", "-p", "no:cacheprovider", f"--guard-pages={side}", tests, "-k", "numba")
