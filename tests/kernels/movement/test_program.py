"""The movement engine on any placements. Expected bytes come from NumPy's pad, reshape and transpose."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutkit as lk
from layoutkit.dispatch import clear_plans
from layoutkit.kernels.movement import blocks, program
from layoutkit.kernels.movement.steps import Home
from tests.calls import tags
from tests.support import assert_close, normal, physical, poisoned, stored

IMAGES = ["nchw", "nhwc", "nChw8c", "nChw16c"]


@pytest.fixture(params=["cached", "streamed"])
def regime(request, monkeypatch):
    """Small tensors take the ways of large ones too: many blocks, fetching and streaming."""
    if request.param == "streamed":
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 2048)
        monkeypatch.setattr(program, "home_of", lambda traffic, threads: Home.MEMORY)
        monkeypatch.setattr(program, "outgrows_caches", lambda traffic, threads: True)
    clear_plans()
    yield
    clear_plans()


class Window(NamedTuple):
    """A part of a parent tensor."""

    tag: str
    parent: tuple
    key: tuple

    def parent_of(self, values, around=np.nan):
        whole = np.full(self.parent, around, values.dtype)
        whole[self.key] = values
        return whole

    def holding(self, values):
        return stored(self.parent_of(values), self.tag)[self.key]


@st.composite
def windows(draw, shape):
    parent, key, sliced = [], [], draw(st.booleans())
    for size in shape:
        step, before = draw(st.sampled_from([(1, 0), (1, 5), (1, 8), (2, 1), (-1, 1), (-3, 2)])) if sliced else (1, 0)
        parent.append(before + size * abs(step))
        key.append(slice(before, None, step) if step > 0 else slice(None, before - 1, step))
    return Window(draw(tags(len(shape))), tuple(parent), tuple(key))


shapes = st.lists(st.sampled_from([1, 2, 3, 8, 17, 32, 35]), min_size=1, max_size=3).map(tuple)


def integers(shape, seed=0):
    return np.rint(9 * normal(*shape, seed=seed)) + 0


def assert_writes(data, expected, operation):
    """The operation writes or adds these values into any window, and leaves the rest of the parent alone."""
    window, add = data.draw(windows(expected.shape)), data.draw(st.booleans())
    old = integers(expected.shape, seed=7)
    parent = stored(window.parent_of(old, -5), window.tag)
    out = parent[window.key]
    operation(out=out, req="add" if add else "write", backend="numba")
    whole = window.parent_of(expected + old * add, -5)
    np.testing.assert_array_equal(parent.gather(), whole)
    if out.placement.dense:
        assert_close(out, whole[window.key], exact=True)
    else:
        np.testing.assert_array_equal(parent.buffer, physical(whole, parent.layout.tag, np.nan))


@settings(max_examples=120)
@given(st.data(), shapes)
def test_reorder_between_any_windows(regime, data, shape):
    values = integers(shape)
    x = data.draw(windows(shape)).holding(values)
    assert_writes(data, values, lambda **keywords: lk.reorder(x, **keywords))


@settings(max_examples=60)
@given(st.data(), shapes, st.integers(1, 4))
def test_sum_of_any_windows(regime, data, shape, count):
    terms, scales = [integers(shape, seed) for seed in range(count)], [2.0, -1.0, 0.5, 3.0][:count]
    xs = [data.draw(windows(shape)).holding(values) for values in terms]
    total = sum(map(np.multiply, terms, scales))
    assert_writes(data, total, lambda **keywords: lk.sum(xs, scales, **keywords))


@settings(max_examples=60)
@given(st.data(), shapes)
def test_concat_of_any_windows_and_back(regime, data, shape):
    values, axis = integers(shape), data.draw(st.integers(0, len(shape) - 1))
    parts = np.split(values, sorted(data.draw(st.lists(st.integers(0, shape[axis]), max_size=3))), axis)
    xs = [data.draw(windows(part.shape)).holding(part) if part.size else part for part in parts]
    assert_writes(data, values, lambda **keywords: lk.concat(xs, axis, **keywords))
    dy = data.draw(windows(shape)).holding(values)
    for dx, part in zip(lk.concat_backward(dy, xs, axis, backend="numba"), parts, strict=True):
        assert_close(dx, part, exact=True)


def assert_reorders(values, source, target):
    y = lk.zeros(values.shape, target, dtype=values.dtype)  # aligned, so that it can stream
    y.buffer.view("uint8")[:] = 0xA5
    lk.reorder(stored(values, source, values.flat[0]), out=y, backend="numba")
    expected = physical(values, y.layout.tag, np.zeros((), values.dtype))
    assert y.buffer.tobytes() == expected.tobytes(), f"{values.shape} from {source} to {target}"


@pytest.mark.parametrize(("source", "target"), list(product(IMAGES, repeat=2)))
def test_every_count_of_channels_and_pixels(regime, source, target):
    for channels, pixels in [*product(range(1, 34), [17, 48]), *product([3, 32], range(1, 34))]:
        assert_reorders(normal(2, channels, 1, pixels), source, target)


@pytest.mark.parametrize("target", ["OIhw8i8o", "OIhw16i16o", "OIhw4i16o4i", "hwio", "Ohwi64o"])
@pytest.mark.parametrize("shape", [(64, 32, 3, 3), (70, 3, 7, 7), (20, 37, 1, 1)])
def test_weights(regime, shape, target):
    assert_reorders(normal(*shape), "oihw", target)
    assert_reorders(normal(*shape), target, "oihw")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64", "complex128", "S3", "V12"])
def test_any_item_moves_bit_for_bit(regime, dtype):
    for shape in (2, 35, 4, 16), (1, 3, 5, 7):
        raw = np.random.default_rng(0).bytes(np.prod(shape) * np.dtype(dtype).itemsize)
        for source, target in ("nchw", "nChw16c"), ("nhwc", "nchw"), ("nChw8c", "nhwc"):
            assert_reorders(np.frombuffer(raw, dtype).reshape(shape), source, target)


def test_blocks_that_do_not_divide_each_other():
    assert_reorders(normal(2, 100, 5), "aBc3b", "aBc8b")
    assert_reorders(normal(50, 75, 41), "ABC3a7b5c", "CBA8c5b4a")  # too many boxes, so by tables of offsets


def test_ranks_zero_and_twelve():
    assert lk.reorder(np.float32(3).reshape(()), backend="numba").numpy() == 3
    assert_reorders(normal(*[2, 3] * 6), "abcdefghijkl", "lkjihgfedcBa2b")


def test_a_broadcast_input():
    values = np.broadcast_to(normal(1, 20, 1, 5), (3, 20, 7, 5))
    for target in IMAGES:
        assert_close(lk.reorder(values, target, backend="numba"), values, exact=True)


@pytest.mark.parametrize("count", [40, 2000])
def test_a_long_sum_and_a_long_concat(count):
    terms = [integers((1, 9, 2, 3), seed) for seed in range(count)]
    xs = [stored(values, IMAGES[number % 4]) for number, values in enumerate(terms)]
    assert_close(lk.sum(xs, backend="numba"), sum(terms), exact=True)
    assert_close(lk.concat(xs, layout="nChw8c", backend="numba"), np.concatenate(terms, 1), exact=True)


@pytest.mark.parametrize("position", range(5))
def test_a_sum_into_any_input_makes_no_copy(regime, position):
    terms = [integers((2, 20, 9, 9), seed) for seed in range(5)]
    xs = list(map(stored, terms, ["nChw8c", "nchw", "nChw8c", "nhwc", "nchw"]))
    with lk.trace() as steps:
        lk.sum(xs, out=xs[position], backend="numba")
    assert_close(xs[position], sum(terms), exact=True)
    assert len(steps) == 1


def test_threads_share_a_large_move(set_threads):
    set_threads(2)
    values = normal(3, 70, 37, 41)
    for source, target in product(IMAGES, repeat=2):
        out = poisoned(values.shape, target)
        assert_close(lk.reorder(stored(values, source), out=out, backend="numba"), values, exact=True)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("tag", IMAGES)
def test_the_parts_of_a_large_concat_take_turns(set_threads, tag, threads):
    set_threads(threads)
    parts = [normal(3, channels, 29, 31) for channels in (40, 1, 27)]
    values, xs = np.concatenate(parts, 1), [stored(part, tag) for part in parts]
    y = lk.concat(xs, out=poisoned(values.shape, tag), backend="numba")
    assert_close(y, values, exact=True)
    outs, reqs = (stored(parts[0], tag), None, poisoned(parts[2].shape, "nChw8c")), ("add", "null", "write")
    added, skipped, written = lk.concat_backward(y, xs, out=outs, req=reqs, backend="numba")
    assert_close(added, 2 * parts[0], exact=True)
    assert_close(written, parts[2], exact=True)
    assert skipped is None


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    row = np.arange(2**16 + 1).astype("uint8")
    y = lk.reorder(np.broadcast_to(row, (2**15 + 1, row.size)), "aB16b", backend="numba")
    for index in 0, 2**14, -1:
        np.testing.assert_array_equal(y[index].gather(), row)
    assert y.buffer[-16:].tolist() == [0] * 16
