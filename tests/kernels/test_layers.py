"""What is particular to the kernels of LRN, batch norm and pooling: hard values, and the paths of large tensors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutkit as lk
from layoutkit.kernels import operands
from tests import reference
from tests.support import stored

TAGS = ["nchw", "nhwc", "nChw8c", "nChw16c"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def results(name, *inputs, **options):
    result = getattr(lk, name)(*inputs, **options, backend="numba")
    return [tensor.numpy() for tensor in (result if isinstance(result, tuple) else (result,))]


@pytest.mark.parametrize("beta", [0.75, 0.3, -0.5])
def test_lrn_is_accurate_over_the_range_of_float32(beta):
    x = np.geomspace(1e-17, 1e17, 4000, dtype="float32").reshape(1, -1)
    options = {"size": 1, "alpha": 1.0, "beta": beta, "k": 1e-36}
    rtol = 5e-7 if beta == 0.75 else 6e-6  # a general power loses an ulp for each factor of e in its result
    np.testing.assert_allclose(results("lrn", x, **options)[0], reference.lrn(x, **options), rtol=rtol)


@pytest.mark.parametrize("k", [0.0, 1.0])
@pytest.mark.parametrize("beta", [1.0, 0.75, 0.5, 0.0, -1.0])
def test_lrn_at_zero_subnormals_and_infinity(beta, k):
    x = np.array([[0, 0, 0, 2.0**-70, 0, 0, 1, np.inf, 1, 1, 1, np.nan, 1, 1]], "float32")
    options = {"size": 3, "alpha": 3.0, "beta": beta, "k": k}
    with np.errstate(all="ignore"):
        expected = reference.lrn(x, **options).astype("float32")
    np.testing.assert_allclose(results("lrn", x, **options)[0], expected, rtol=1e-5, atol=1e-44)


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("wild", [1e18, np.inf, np.nan])
def test_lrn_keeps_a_wild_value_to_its_own_windows(tag, wild):
    clean, dy = normal(2, 35, 5, 9), lk.tensor(normal(2, 35, 5, 9, seed=1), tag)
    spoiled = clean.copy()
    spoiled[0, [15, 34], 2, 3] = wild
    for name, leading, reach in (("lrn", (), 2), ("lrn_backward", (dy,), 4)):
        far = np.ones(clean.shape, bool)
        far[0, 15 - reach : 16 + reach, 2, 3] = far[0, 34 - reach :, 2, 3] = False
        before, after = (results(name, *leading, lk.tensor(x, tag), alpha=1.0)[0] for x in (clean, spoiled))
        np.testing.assert_array_equal(after[far], before[far])


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("outlier", [0, 1e4])
def test_batch_statistics_survive_a_large_mean(tag, outlier):
    x, dy = normal(3, 9, 201, 199) + np.float32(1e4), normal(3, 9, 201, 199, seed=1)
    x[0, :, 0, 0] += outlier  # the element that the sums are measured from
    y, mean, var = results("batch_norm_training", lk.tensor(x, tag))
    expected_y, expected_mean, expected_var = reference.batch_norm_training(x)
    np.testing.assert_allclose(mean, expected_mean, rtol=1e-7)
    np.testing.assert_allclose(var, expected_var, rtol=1e-4)
    np.testing.assert_allclose(y, expected_y, rtol=1e-4, atol=1e-5)
    dx = results("batch_norm_training_backward", lk.tensor(dy, tag), lk.tensor(x, tag))[0]
    np.testing.assert_allclose(dx, reference.batch_norm_training_backward(dy, x)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tag", TAGS)
def test_max_pool_gradient_goes_to_the_first_maximum_or_the_last_nan(tag):
    row = np.array([2, 2, 1, np.nan, 9, np.nan, -np.inf, -np.inf, -np.inf], "float32")
    x, dy = (lk.tensor(np.tile(values, (1, 70, 1, 1)), tag) for values in (row, np.float32([1, 2, 3])))
    (dx,) = results("max_pool_backward", dy, x, (1, 3))
    np.testing.assert_array_equal(dx, np.tile([1, 0, 0, 0, 0, 2, 3, 0, 0], (1, 70, 1, 1)))


@pytest.mark.parametrize("tag", [*TAGS, "nChw20c"])
@pytest.mark.parametrize("shape", [(1, 16, 64, 64), (3, 72, 23, 21), (1, 1040, 8, 6)])
@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("activation", 1, {"kind": "relu"}),
        ("lrn", 1, {}),
        ("lrn_backward", 2, {}),
        ("batch_norm_training", 1, {}),
        ("batch_norm_training_backward", 2, {}),
        ("max_pool", 1, {"kernel": 3, "stride": 1, "padding": 1}),
        ("max_pool_backward", 2, {"kernel": 3, "stride": 1, "padding": 2, "dilation": 2}),
        ("avg_pool_backward", 2, {"kernel": 3, "stride": 1, "padding": 1}),
    ],
)
def test_threads_and_streaming_stores_change_no_bit(name, inputs, options, shape, tag, set_threads, monkeypatch):
    arrays = [normal(*shape, seed=seed) for seed in range(inputs)]
    tensors = [lk.tensor(array, tag) for array in arrays]
    set_threads(1)
    serial = results(name, *tensors, **options)
    expected = getattr(reference, name)(*arrays, **options)
    np.testing.assert_allclose(serial[0], expected[0] if len(serial) > 1 else expected, rtol=1e-5, atol=1e-5)
    monkeypatch.setattr(operands, "outgrows_caches", lambda traffic, threads: True)
    set_threads(3)
    for one, other in zip(serial, results(name, *tensors, **options), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("spatial", [(2,), (7, 7), (4, 4), (3, 5, 9), (300, 300)])
@pytest.mark.parametrize("tag", ["abx", "axb", "aBx16b"])
def test_global_average(spatial, tag):
    x, start = normal(2, 19, *spatial) + 5, normal(2, 19, *[1] * len(spatial))
    expected = x.mean(tuple(range(2, x.ndim)), "float64", keepdims=True)
    np.testing.assert_allclose(results("avg_pool", lk.tensor(x, tag), spatial)[0], expected, rtol=3e-6)
    total = results("avg_pool", lk.tensor(x, tag), spatial, out=start.copy(), req="add")[0]
    np.testing.assert_allclose(total, start + expected, atol=2e-5)


@pytest.mark.parametrize(
    ("tag", "index"),
    [
        ("nChw16c", np.s_[:, 16:32]),
        ("nChw8c", np.s_[:, 8:, 1:]),
        ("nchw", np.s_[:, 3:, 1:]),
        ("nhwc", np.s_[:, 5:, :, 1:]),
    ],
)
def test_activation_works_on_views_without_a_copy(tag, index):
    values = normal(2, 48, 5, 7)
    parent = lk.tensor(values, tag)
    with lk.trace() as steps:
        lk.activation(parent[index], "relu", out=parent[index], backend="numba")
    assert len(steps) == 1
    values[index] = np.maximum(values[index], 0)
    np.testing.assert_array_equal(parent.numpy(), values)


@pytest.mark.parametrize("width", [8, 16, 17, 31, 32, 33, 50])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool", {"kernel": 3, "padding": 2, "dilation": 2}),
        ("max_pool", {"kernel": 2, "ceil_mode": True}),
        ("avg_pool", {"kernel": 3, "padding": 1, "ceil_mode": True}),
        ("avg_pool", {"kernel": (2, 3, 4), "padding": [0, 1, (3, 1)], "count_include_pad": False}),
    ],
)
def test_pooling_of_planes_needs_no_reorder(name, options, stride, width):
    x = (normal(2, 6, 3, 5, width + 1) - 1)[..., 1:]
    x[1, 5, 1, 2, [0, -1]] = np.nan
    with lk.trace() as steps:
        (y,) = results(name, x, stride=stride, **options)
    assert len(steps) == 1
    np.testing.assert_allclose(y, getattr(reference, name)(x, stride=stride, **options), atol=1e-6)


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 18, 31, 33])
@pytest.mark.parametrize(("size", "beta"), [(5, 0.75), (3, 1.0), (5, 0.5)])
def test_sliding_lrn_at_each_edge_of_a_tile(size, beta, channels, tag):
    values, options = normal(2, channels, 3, 7), {"size": size, "alpha": 2.0, "beta": beta}
    expected, x = reference.lrn(values, **options), stored(values, tag)
    np.testing.assert_allclose(results("lrn", x, **options)[0], expected, rtol=1e-6)
    np.testing.assert_allclose(results("lrn", x, **options, out=x, req="add")[0], values + expected, rtol=1e-6)


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c", "nChw16c"])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 1), (2, 2), (3, 1), (3, 2)])
@given(st.integers(1, 40), st.integers(3, 11), st.integers(3, 7), st.integers(0, 1), st.booleans(), st.integers(0, 99))
def test_sliding_max_pool_at_each_edge(tag, kernel, stride, channels, height, width, padding, ceil_mode, seed):
    values = normal(2, channels, height, width, seed=seed) - 2
    values[values > 0], values[values < -3] = np.nan, -np.inf
    options = {"kernel": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    expected, x = reference.max_pool(values, **options).astype("float32"), stored(values, tag)
    np.testing.assert_array_equal(results("max_pool", x, **options)[0], expected)
    old = normal(*expected.shape)
    np.testing.assert_array_equal(results("max_pool", x, **options, out=stored(old, tag), req="add")[0], old + expected)


@pytest.mark.parametrize("channels", [70, 1100])  # the second is large enough to be written pixel by pixel
def test_batch_norm_shares_out_pixels_where_channels_lie_side_by_side(channels, set_threads):
    values, (mean, var) = normal(3, channels, 31, 23), np.abs(normal(2, channels))
    x = stored(values, "nhwc")
    set_threads(1)
    serial = results("batch_norm", x, mean, var) + results("batch_norm_training", x)
    set_threads(2)
    shared = results("batch_norm", x, mean, var) + results("batch_norm_training", x)
    expected = reference.batch_norm(values, mean, var), *reference.batch_norm_training(values)
    for one, other, right in zip(serial, shared, expected, strict=True):
        np.testing.assert_array_equal(one, other)
        np.testing.assert_allclose(one, right, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("tag", TAGS)
def test_a_small_mean_is_accurate_whatever_comes_first(tag):
    x = normal(2, 19, 7, 6)
    x[:, :, 0, 0] = 4
    mean = results("batch_norm_training", lk.tensor(x, tag))[1]
    np.testing.assert_allclose(mean, x.mean((0, 2, 3), "float64"), rtol=0, atol=1.5e-7)


def test_a_gradient_that_is_constant_in_each_channel_vanishes_through_the_statistics():
    x, dy = np.full((1, 7), 0.3, "float32"), np.linspace(-3000, 7000, 7, dtype="float32")[None]
    dx, _, _ = lk.batch_norm_training_backward(dy, x, backend="numba")
    np.testing.assert_array_equal(dx, 0)
