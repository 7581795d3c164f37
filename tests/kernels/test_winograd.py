"""Winograd convolution must be as right as direct convolution, whatever the data hold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutkit as lk
from layoutkit.kernels import host
from tests import reference
from tests.support import poisoned, stored

WINOGRAD = {"algorithm": "winograd", "backend": "numba"}
FILLS = [np.nan, np.inf, -np.inf, 1e20, -9999.0, 300.0]


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def error(actual, expected, where=True):
    """The largest error, over the largest expected value."""
    difference = np.abs(np.asarray(actual) - expected)
    return np.max(difference, where=where, initial=0) / np.max(np.abs(expected), where=where, initial=1e-300)


def implementation(operation, *operands, **options):
    with lk.trace() as steps:
        operation(*operands, backend="numba", **options)
    return next(step.implementation for step in steps if not step.hidden)


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(3, 19), st.integers(3, 19)),
    st.integers(1, 140),
    st.tuples(*[st.tuples(st.integers(0, 4), st.integers(0, 4))] * 2),
    st.sampled_from(["nchw", "nhwc", "nChw8c", "nChw16c"]),
    st.sampled_from([None, "relu", "tanh"]),
)
def test_any_geometry_forward_and_backward(shape, outputs, padding, tag, activation):
    x, w, bias = normal(shape, 0), normal((outputs, shape[1], 3, 3), 1) / shape[1] ** 0.5, normal(outputs, 2)
    dy = normal(reference.conv(x, w, padding=padding).shape, 3)
    fused = {"padding": padding, "activation": activation}
    y = lk.conv(stored(x, tag), w, bias, residual=stored(dy, tag), out=poisoned(dy.shape, tag), **fused, **WINOGRAD)
    linear = reference.conv(x, w, bias, residual=dy, padding=padding)
    assert np.abs(y.numpy() - reference.conv(x, w, bias, residual=dy, **fused)).max() < 1e-5 * np.abs(linear).max()
    gradients = lk.conv_backward(stored(dy, tag), stored(x, tag), w, padding=padding, **WINOGRAD)
    for actual, expected in zip(gradients[:2], reference.conv_backward(dy, x, w, padding=padding), strict=False):
        assert error(actual, expected) < 1e-5


@pytest.mark.parametrize(("channels", "size"), [(64, 40), (512, 20), (2048, 12)])
@pytest.mark.parametrize("mean", [0, 1])
def test_long_sums_stay_accurate(channels, size, mean):
    x, w = normal((2, channels, size, size), 0) + mean, normal((64, channels, 3, 3), 1)
    y = lk.conv(x, lk.constant(w), padding=1, **WINOGRAD)
    assert error(y, reference.conv(x, w, padding=1)) < 1e-5


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("channels", [slice(5, 6), slice(None)], ids=["one channel", "all channels"])
@pytest.mark.parametrize("kernel", [np.ones((3, 3)), [[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ids=["full", "cross"])
@pytest.mark.parametrize("size", [6, 29])
def test_a_fill_value_spoils_only_its_own_windows(fill, channels, kernel, size):
    clean, w = normal((2, 64, size, size), 0), normal((64, 64, 3, 3), 1) * np.float32(kernel)
    marks = np.random.default_rng(2).random((2, 1, size, size)) < 0.03
    x = clean.copy()
    x[:, channels] = np.where(marks, np.float32(fill), clean[:, channels])
    untouched = reference.conv(marks * 1.0, np.ones((1, 1, 3, 3)), padding=1) == 0
    assert 0.3 < untouched.mean() < 1
    y = lk.conv(x, lk.constant(w), padding=1, **WINOGRAD).numpy()
    assert error(y, reference.conv(clean, w, padding=1), untouched) < 1e-4
    direct = lk.conv(x, w, padding=1, algorithm="direct", backend="numba").numpy()
    np.testing.assert_array_equal(np.isfinite(y), np.isfinite(direct))
    dx = lk.conv_backward(x, clean, w, padding=1, req=("write", "null", "null"), **WINOGRAD)[0]
    assert error(dx, reference.conv_backward(clean, clean, w, padding=1)[0], untouched) < 1e-4


@pytest.mark.parametrize("fill", FILLS)
def test_a_fill_value_in_a_corner_spoils_only_the_taps_that_reach_it(fill):
    clean, dy, w = normal((2, 20, 14, 14), 0), normal((2, 24, 12, 12), 1), normal((24, 20, 3, 3), 2)
    x = clean.copy()
    x[0, 3, 0, 0] = fill
    untouched = np.ones(w.shape, bool)
    untouched[:, 3, 0, 0] = False
    dw = lk.conv_backward(dy, x, w, req=("null", "write", "null"), **WINOGRAD)[1]
    assert error(dw, reference.conv_backward(dy, clean, w)[1], untouched) < 1e-4


@pytest.mark.skipif(host.REGISTERS < 32, reason="the sums need 24 registers")
@pytest.mark.parametrize("shape", [(1, 300, 7, 7), (1, 513, 3, 9), (3, 490, 4, 4)], ids=str)
def test_few_tiles_transform_their_weights_in_registers(shape):
    clean, w = normal(shape, 0), lk.constant(normal((270, shape[1], 3, 3), 1))
    assert implementation(lk.conv, clean, w, padding=1, algorithm="winograd").endswith("in registers")
    expected = reference.conv(clean, w.numpy(), padding=1)
    assert error(lk.conv(stored(clean, "nChw8c"), w, padding=1, **WINOGRAD), expected) < 1e-5
    x = clean.copy()
    x[0, :, 0, 0] = 1e20
    assert error(lk.conv(x, w, padding=1, **WINOGRAD)[..., 2:], expected[..., 2:]) < 1e-4


def test_a_tile_at_risk_is_added_only_once():
    x, w, y = normal((1, 32, 16, 16), 0), normal((32, 32, 3, 3), 1), normal((1, 32, 16, 16), 2)
    x[0, :, 7, 7] = -9999
    out = stored(y, "nChw16c")
    lk.conv(x, w, padding=1, residual=out, out=out, req="add", **WINOGRAD)
    np.testing.assert_allclose(out, reference.conv(x, w, padding=1) + 2 * y, rtol=1e-5, atol=0.05)


@pytest.mark.parametrize("shape", [(1, 64, 30, 30), (3, 130, 13, 13), (4, 24, 48, 48)], ids=str)
def test_the_same_bits_at_any_thread_count(set_threads, shape):
    x, w = normal(shape, 0), normal((shape[1], shape[1], 3, 3), 1)
    x[0, 0, 5, 5] = 1e4
    runs = []
    for threads in (1, 2, 3):
        set_threads(threads)
        runs.append([lk.conv(x, w, padding=1, **WINOGRAD), *lk.conv_backward(x, x, w, padding=1, **WINOGRAD)])
    for first, *others in zip(*runs, strict=True):
        assert all(first.buffer.tobytes() == other.buffer.tobytes() for other in others)


def test_auto_takes_winograd_only_where_it_pays():
    w = lk.constant(normal((64, 64, 3, 3), 0))
    assert implementation(lk.conv, normal((1, 64, 28, 28), 1), w, padding=1).startswith("winograd F(4×4")
    assert implementation(lk.conv, normal((1, 64, 3, 3), 1), w) == "direct"
    assert implementation(lk.conv, normal((1, 3, 28, 28), 1), normal((64, 3, 3, 3), 0)) == "direct"


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}], ids=str)
def test_other_geometry_is_refused(options):
    with pytest.raises(lk.Unsupported, match="3×3 kernels in 2-D with stride 1"):
        lk.conv(normal((1, 4, 8, 8), 0), normal((4, 4 // options.get("groups", 1), 3, 3), 1), **options, **WINOGRAD)
