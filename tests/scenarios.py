"""What test_processes.py runs, each in a process of its own: `python -m tests.scenarios NAME ARGUMENTS...`."""

import ctypes
import gc
import multiprocessing
import os
import random
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import layoutkit as lk
from tests import guards, reference
from tests.support import assert_close, normal, stored

W = normal(16, 16, 3, 3)


def convolve(backend, seed=0, w=W, times=1):
    """A checked convolution and sum, each large enough to be threaded."""
    values = normal(2, 16, 64, 64, seed=seed)
    x, expected = stored(values, "nChw16c"), reference.conv(values, W, padding=1) + values
    for _ in range(times):
        y = lk.conv(x, w, padding=1, algorithm="direct", backend=backend)
        assert_close(lk.sum([y, x], backend=backend), expected)


def threads_share_weights(backend, layer):
    """The threads start together, so they also race to load the backend, plan and pack."""
    lk.set_num_threads(2)
    weights, start = (stored(W, "OIhw8i8o"), lk.constant(W)), threading.Barrier(4)
    before = [w.buffer.tobytes() for w in weights]

    def work(seed):
        for w in weights:
            start.wait(600)
            convolve(backend, seed, w, times=15)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert [w.buffer.tobytes() for w in weights] == before
    if backend == "numba":
        assert sys.modules["numba"].threading_layer() == layer


def fork_after_threads(backend):
    """Another thread is still at work when each child is forked. A child forks in its turn."""
    lk.set_num_threads(2)
    w, done = lk.constant(W), threading.Event()

    def in_child(generations):
        convolve(backend, w=w)
        lk.set_num_threads(2)
        convolve(backend)
        if generations:
            fork(generations - 1)

    def fork(generations):
        child = multiprocessing.get_context("fork").Process(target=in_child, args=[generations])
        child.start()
        child.join(300)
        status = child.exitcode
        child.kill()
        assert status == 0, f"the child's status is {status}"

    def keep_busy():
        while not done.is_set():
            convolve(backend, w=w, times=5)

    convolve(backend, w=w)
    convolve(backend)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            fork(1)
            fork(0)
        finally:
            done.set()
    busy.result()
    convolve(backend, w=w)


def other_thread_counts_stay(backend):
    openmp = ctypes.CDLL("libgomp.so.1")
    openmp.omp_set_num_threads(5)
    for count in (2, 1):
        lk.set_num_threads(count)
        convolve(backend)
        assert openmp.omp_get_max_threads() == 5

    import numba

    numba.set_num_threads(3)
    lk.set_num_threads(2)
    convolve(backend)
    assert numba.get_num_threads() == 3


def threads_started(backend):
    """How many threads the process has gained, after work at each count in turn."""
    before = len(os.listdir("/proc/self/task"))
    for count in (1, 2, 3):
        lk.set_num_threads(count)
        convolve(backend)
        print(len(os.listdir("/proc/self/task")) - before)


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def growth_over_many_shapes(backend):
    """The megabytes gained over the last 15,000 of 20,000 different widths. The first 5,000 fill every cache."""
    widths, memory, w = list(range(3, 20_003)), np.ones(8 * 20_003, "float32"), lk.constant(normal(8, 8, 3))
    random.Random(0).shuffle(widths)
    operations = [
        lambda x: lk.reorder(x, "nwc"),
        lambda x: lk.sum([x, x]),
        lambda x: lk.conv(x, w),
        lambda x: lk.max_pool(x, 2),
        lambda x: lk.lrn(x),
    ]
    with lk.use_backend(backend):
        for number, width in enumerate(widths):
            if number == 5_000:
                before = resident_megabytes()
            operations[number % len(operations)](lk.from_buffer(memory, "nCw8c", (1, 8, width)))
    print(resident_megabytes() - before)


def huge_options(backend):
    """Options at their limit on tiny tensors. Within 4 GiB more of address space, nothing can grow with them."""
    most, x, w = 2**31 - 1, np.array([[[1, 2, 3]]], "float32"), np.full((1, 1, 1), 2, "float32")
    cases = {
        "lrn": (lambda: lk.lrn(x, most, alpha=0), [1, 2, 3]),
        "lrn_backward": (lambda: lk.lrn_backward(x, x, most, alpha=0), [1, 2, 3]),
        "max_pool": (lambda: lk.max_pool(x, most, padding=[(most - 3, 0)]), [3]),
        "max_pool_backward": (lambda: lk.max_pool_backward(w, x, most, padding=[(most - 3, 0)]), [0, 0, 2]),
        "avg_pool": (lambda: lk.avg_pool(x, most, padding=[(0, most - 3)], count_include_pad=False), [2]),
        "conv stride": (lambda: lk.conv(x, w, stride=most, padding=most), [0, 2, 0]),
        "conv dilation": (lambda: lk.conv(x, x[..., :2], dilation=most, padding=[(most, 0)]), [2, 4, 6]),
        "conv_backward": (lambda: lk.conv_backward(x, x, w, stride=most, padding=most)[0], [4, 0, 0]),
        "deconv": (lambda: lk.deconv(x, w, stride=most, padding=most), [4]),
    }
    lk.set_num_threads(1)
    convolve(backend)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**32, mapped + 2**32))
    for name, (run, expected) in cases.items():
        print(name, flush=True)
        try:
            with lk.use_backend(backend):
                assert run().gather().ravel().tolist() == expected
        except lk.Unsupported:
            assert backend == "onednn"


def step_outside(side):
    """Tell a kernel that its input is one element longer than it is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    guards.install(side)
    x = guards.copy(np.ones(100, "float32"))
    assert_close(lk.reorder(x, backend="numba"), x)
    print("inside", flush=True)
    lk.reorder(np.lib.stride_tricks.as_strided(x if side == "after" else x[::-1], (101,)), backend="numba")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
