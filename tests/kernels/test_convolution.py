"""The paths of the convolution kernels that small random cases do not reach."""

from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutkit as lk
from layoutkit import dispatch
from layoutkit.kernels import host
from layoutkit.kernels.convolution import direct
from layoutkit.kernels.convolution.axes import segments_of
from layoutkit.problems.window import slide
from tests import reference
from tests.support import assert_close, poisoned, stored


def integers(shape, seed):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float32")


def assert_exact(x_shape, w_shape, tag, **options):
    """Forward, with a bias and a residual, and all three gradients. Small integers leave no room for rounding."""
    x, w, bias = integers(x_shape, 0), integers(w_shape, 1), integers(w_shape[0], 2)
    plain = reference.conv(x, w, bias, **options)
    dy = integers(plain.shape, 3)
    chosen = {"algorithm": "direct", "backend": "numba", **options}
    y = lk.conv(stored(x, tag), w, bias, residual=stored(dy, tag), out=poisoned(dy.shape, tag), **chosen)
    np.testing.assert_array_equal(y, plain + dy)
    gradients = lk.conv_backward(stored(dy, tag), stored(x, tag), w, **chosen)
    for actual, expected in zip(gradients, reference.conv_backward(dy, x, w, **options), strict=True):
        np.testing.assert_array_equal(actual, expected)


@given(*[st.integers(1, high) for high in (12, 5, 4, 3)], st.integers(0, 9), st.integers(0, 9), st.booleans())
def test_segments_list_each_product_once(size, kernel, stride, dilation, before, after, transposed):
    size = max(size, (kernel - 1) * dilation + 1 - before - after)
    (window,) = slide((size,), (kernel,), stride, ((before, after),), dilation)
    expected = [(o, o * stride - before + k * dilation, k) for o in range(window.out) for k in range(kernel)]
    expected = [(i, o, k) if transposed else (o, i, k) for o, i, k in expected if 0 <= i < size]
    segments = segments_of(window, transposed)
    listed = [
        (s.first + j * s.step, s.source + j * s.source_step + t * s.source_tap_step, s.tap + t * s.tap_step)
        for s in segments
        for j in range(s.length)
        for t in range(s.taps)
    ]
    assert sorted(listed) == sorted(expected)
    written = sorted(s.first + j * s.step for s in segments for j in range(s.length))
    assert written == list(range(size if transposed else window.out))


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c", "nChw16c"])
@pytest.mark.parametrize("channels", [(3, 64), (35, 61), (64, 70), (50, 130)], ids=str)
def test_full_and_narrow_panels(tag, channels):
    assert_exact((2, channels[0], 9, 11), (*channels[::-1], 3, 3), tag, padding=1)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [1, 3])
def test_a_small_cache_cuts_the_work_into_chunks_slices_and_boxes(monkeypatch, kernel, stride):
    monkeypatch.setattr(host, "L2_BYTES", 16 * 1024)
    dispatch.clear_plans()
    assert_exact((2, 70, 23, 18), (135, 70, kernel, kernel), "nChw8c", stride=stride, padding=kernel // 2)
    dispatch.clear_plans()


@pytest.mark.parametrize("groups", [1, 20])
def test_many_pixels_are_summed_in_slabs(groups):
    assert_exact((3, 20, 61, 67), (20, 20 // groups, 3, 3), "nChw16c", padding=1, groups=groups)


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c"])
@pytest.mark.parametrize("size", [1, 2, 4, 8, 16, 24])
def test_groups_of_each_size(tag, size):
    assert_exact((2, 5 * size, 9, 16), (5 * size, size, 3, 3), tag, padding=1, stride=(2, 1), groups=5)


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c"])
@pytest.mark.parametrize(
    ("reads", "writes", "groups"), [(12, 9, 1), (44, 29, 1), (16, 16, 3), (32, 32, 2), (6, 8, 1), (8, 90, 2)]
)
def test_narrow_panels_are_folded(tag, reads, writes, groups):
    assert_exact((2, reads * groups, 19, 23), (writes * groups, reads, 3, 3), tag, padding=1, groups=groups)


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c"])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((1, 48, 7, 7), (112, 48, 5, 5), {"padding": 2}),
        ((2, 70, 5, 8), (93, 70, 3, 3), {"padding": 1}),
        ((1, 128, 9, 7), (200, 128, 3, 3), {"padding": ((2, 1), (0, 3)), "stride": 2}),
        ((1, 160, 6, 7), (64, 80, 3, 5), {"padding": 4, "dilation": (1, 2), "groups": 2}),
    ],
    ids=str,
)
def test_small_padded_images_go_tap_by_tap(monkeypatch, tag, x_shape, w_shape, options):
    launches = Mock(wraps=direct.launch_by_taps)
    monkeypatch.setattr(direct, "launch_by_taps", launches)
    dispatch.clear_plans()
    assert_exact(x_shape, w_shape, tag, **options)
    assert launches.called


@pytest.mark.parametrize("operation", ["conv_backward", "deconv_backward"])
def test_gradients_of_wide_layers_in_nhwc(operation):
    dy, x, w = integers((2, 260, 9, 13), 0), integers((2, 260, 9, 13), 1), integers((260, 260, 1, 1), 2)
    gradients = getattr(lk, operation)(stored(dy, "nhwc"), stored(x, "nhwc"), w, backend="numba")
    for actual, expected in zip(gradients, getattr(reference, operation)(dy, x, w), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("channels", "groups"), [(128, 1), (100, 1), (1, 1), (24, 2), (12, 12)])
def test_a_gradient_in_any_layout_is_left_where_it_was_computed(channels, groups):
    dy, x, w = integers((2, channels, 5, 5), 0), integers((2, 12, 7, 7), 1), integers((channels, 12 // groups, 3, 3), 2)
    options = {"groups": groups, "algorithm": "direct", "req": ("null", "write", "null"), "backend": "numba"}
    with lk.trace() as steps:
        _, dw, _ = lk.conv_backward(dy, x, w, layout=(None, "any", None), **options)
    assert_close(dw, reference.conv_backward(dy, x, w, groups=groups)[1], exact=True)
    assert groups > 1 or channels == 1 or steps[-1].operation == "conv_backward"


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c", "nChw16c"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
@given(st.sampled_from([2, 16, 37]), st.integers(5, 14), st.integers(5, 9), st.integers(0, 6), st.sampled_from([1, -1]))
def test_sliding_depthwise_at_each_edge(tag, kernel, stride, channels, height, width, padding, direction):
    values, w = integers((2, channels, height, width), 0), integers((channels, 1, kernel, kernel), 1)
    bias, x = integers(channels, 2), stored(values, tag)[..., ::direction]
    options = {"stride": stride, "padding": padding, "groups": channels, "activation": "relu6"}
    expected = reference.conv(values[..., ::direction], w, bias, **options)
    assert_close(lk.conv(x, w, bias, **options, out=poisoned(expected.shape, tag), backend="numba"), expected, True)


@pytest.mark.parametrize("outputs", [256, 300, 1000])
@pytest.mark.parametrize("batch", [1, 7, 8, 13, 14])
def test_linear_layers_of_few_rows(batch, outputs):
    x, w, bias = integers((batch, 270), 0), integers((outputs, 270), 1), integers(outputs, 2)
    dy = integers((batch, outputs), 3)
    np.testing.assert_array_equal(lk.linear(x, w, bias, out=dy.copy(), req="add", backend="numba"), dy + x @ w.T + bias)
    np.testing.assert_array_equal(lk.linear_backward(dy, x, w, backend="numba")[0], dy @ w)


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c"])
@pytest.mark.parametrize("options", [{}, {"padding": ((1, 0), (0, 0)), "stride": 2}], ids=str)
def test_an_image_of_one_pixel(tag, options):
    assert_exact((1, 261, 1, 1), (290, 261, 1, 1), tag, **options)


@pytest.mark.parametrize("operation", ["conv_backward", "deconv_backward"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("dy_channels", "x_channels", "groups"), [(12, 24, 12), (24, 12, 12), (24, 24, 1), (36, 9, 3)])
@pytest.mark.parametrize("req", list(product(["write", "null"], repeat=3))[:-1], ids="-".join)
def test_every_gradient_reads_the_same_form_of_a_large_planar_dy(
    operation, dtype, dy_channels, x_channels, groups, req
):
    outputs, inputs = (dy_channels, x_channels) if operation == "conv_backward" else (x_channels, dy_channels)
    shapes = (2, dy_channels, 40, 41), (2, x_channels, 40, 41), (outputs, inputs // groups, 1, 1)
    operands = [integers(shape, seed).astype(dtype) for seed, shape in enumerate(shapes)]
    gradients = getattr(lk, operation)(*operands, groups=groups, req=req, backend="numba")
    for actual, expected in zip(gradients, getattr(reference, operation)(*operands, groups=groups), strict=True):
        if actual is not None:
            np.testing.assert_array_equal(actual, expected)


def test_one_long_axis_is_cut_into_boxes():
    assert_exact((1, 2, 9001), (3, 2, 40), "ncw", padding="same")


@pytest.mark.parametrize("threads", [2, 3, 70])
def test_each_job_is_done_once_when_threads_take_over_from_each_other(set_threads, threads):
    set_threads(threads)
    x, w, y = integers((3, 40, 40, 40), 0), integers((200, 40, 1, 1), 1), integers((3, 200, 40, 40), 2)
    out = lk.conv(stored(x, "nhwc"), w, out=stored(y, "nhwc"), req="add", backend="numba")
    np.testing.assert_array_equal(out, y + reference.conv(x, w))
