"""Faults that other layout code has had, each with its right answer. Those of processes are in test_processes.py."""

from itertools import product

import numpy as np
import pytest

import layoutkit as lk
from tests.calls import typical
from tests.support import Call, assert_close, check, normal, poisoned, stored

NAN, INF = np.nan, np.inf


def counting(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def ones(*shape):
    return np.ones(shape, "float32")


def row(*values):
    return np.array([[values]], "float32")


def test_a_partial_block_is_kept(backend):
    x = counting(1, 7, 1, 5) + 1
    buffer = lk.reorder(x, out=poisoned(x.shape, "nChw8c"), backend=backend).buffer
    assert len(buffer) == 40
    assert all(buffer[8 * w + c] == x[0, c, 0, w] for c in range(7) for w in range(5))
    assert not buffer[[7, 15, 23, 31, 39]].any()


def test_blocked_to_blocked_is_as_through_plain(backend):
    x = stored(counting(1, 24, 1, 2), "nChw8c")
    buffer = lk.reorder(x, out=poisoned(x.shape, "nChw16c"), backend=backend).buffer
    assert (len(buffer), buffer[49]) == (64, 35)
    assert not buffer[40:48].any() and not buffer[56:64].any()


@pytest.mark.parametrize(("tag", "offset"), [("OIhw8i8o", 4969), ("OIhw4i16o4i", 5957)])
def test_double_blocking(backend, tag, offset):
    w = counting(32, 32, 3, 3)
    assert lk.Layout(tag, w.shape).offset((17, 5, 1, 2)) == offset
    assert lk.reorder(w, tag, backend=backend).buffer[offset] == w[17, 5, 1, 2]


def test_dirty_padding_does_not_spread(backend):
    y = lk.conv(stored(ones(1, 9, 2, 2), "nChw8c", NAN), ones(3, 9, 1, 1), backend=backend)
    assert_close(y, np.full((1, 3, 2, 2), 9), exact=True)


def test_an_operation_does_not_dirty_the_padding(backend):
    y = lk.activation(lk.zeros((1, 3, 1, 1), "nChw8c"), "sigmoid", backend=backend)
    assert y.buffer.tolist() == [0.5] * 3 + [0] * 5


@pytest.mark.parametrize("order", [1, -1], ids=["blocked first", "plain first"])
def test_a_joined_buffer_has_room_for_its_padding(backend, order):
    wide, narrow = counting(1, 32, 2, 2), -ones(1, 1, 2, 2)
    y = lk.concat([stored(wide, "nChw8c"), narrow][::order], layout="nChw8c", backend=backend)
    assert (y.shape[1], y.buffer.size) == (33, 160)
    assert_close(y, np.concatenate([wide, narrow][::order], 1), exact=True)


def test_a_view_keeps_its_offset(backend):
    item = stored(counting(2, 9, 1, 2), "nChw8c")[1]
    assert item.numpy().ravel().tolist() == list(range(18, 36))
    assert lk.reorder(item, "abc", backend=backend).buffer.tolist() == list(range(18, 36))


def test_reshape_does_not_reuse_blocked_memory(backend):
    with lk.use_backend(backend):
        x = stored(counting(1, 8, 2, 2), "nChw8c").reshape(1, 2, 2, 2, 2, 2)
        assert x.numpy().ravel().tolist() == list(range(32))


@pytest.mark.parametrize(
    "x",
    [
        np.broadcast_to(counting(1, 3, 1, 4), (2, 3, 5, 4)),
        counting(2, 3, 5, 4)[::-1, :, ::-1],
        counting(2, 6, 5, 9)[:, ::2, :, 1::3],
        np.lib.stride_tricks.as_strided(counting(12), (1, 3, 1, 4), (4000, 16, -52, 4)),
        np.lib.stride_tricks.sliding_window_view(counting(2, 3, 6), 4, axis=2),
    ],
    ids=["zero", "negative", "gapped", "size one", "overlapping"],
)
def test_unusual_strides_are_not_taken_for_dense(backend, x):
    assert_close(lk.sum([x, x], layout="nChw8c", backend=backend), 2 * x, exact=True)
    assert_close(lk.tensor(x, "nChw8c"), x, exact=True)


@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize("tag", ["nchw", "nChw8c"])
def test_the_output_may_be_any_input(backend, tag, position):
    xs = [stored(value * ones(2, 9, 3, 3), tag) for value in range(1, 6)]
    assert_close(lk.sum(xs, out=xs[position], backend=backend), 15 * ones(2, 9, 3, 3), exact=True)


@pytest.mark.parametrize("operation", ["conv", "deconv", "linear", "batch_norm", "batch_norm_training"])
def test_each_result_obeys_its_own_request(backend, operation):
    call = typical(f"{operation}_backward", (2, 9, 4, 4), 5)
    placed, expected = call.map(lambda x: stored(x, "aBx8b")), call.expected()
    for reqs in product(("write", "add", "null"), repeat=3):
        outs = [stored(10 * ones(*values.shape), "aBx8b", 0) for values in expected]
        results = placed.run(out=outs, req=reqs, backend=backend)
        for req, result, out, values in zip(reqs, results, outs, expected, strict=True):
            assert result is (None if req == "null" else out)
            assert_close(out, {"write": values, "add": values + 10, "null": 0 * values + 10}[req], name=str(reqs))


def test_add_is_not_ignored(backend):
    outs = row(10, 10), 10 * ones(1), 10 * ones(1)
    lk.batch_norm_backward(row(1, 1), row(1, 3), [0], [1], [2], eps=0, out=outs, req="add", backend=backend)
    assert [out.ravel().tolist() for out in outs] == [[12, 12], [14], [12]]


CHANNELS = np.array([1, 2, 3, 4], "float32").reshape(1, 4, 1, 1)


def test_lrn_divides_alpha_by_the_size(backend):
    y = lk.lrn(CHANNELS, 3, alpha=3, beta=1, k=1, backend=backend)
    assert (CHANNELS / y.numpy()).ravel() == pytest.approx([6, 15, 30, 26])


@pytest.mark.parametrize(("window", "divisors"), [((0, 1), [6, 14, 26, 17]), ((1, 0), [2, 6, 14, 26])])
def test_lrn_with_an_even_window(window, divisors):
    assert (CHANNELS / lk.lrn(CHANNELS, window, alpha=2, beta=1, k=1).numpy()).ravel() == pytest.approx(divisors)
    check(Call("lrn", {"x": CHANNELS}, {"size": window, "alpha": 2, "beta": 1}), "onednn")  # right, or refused


def test_dilation_is_not_off_by_one(backend):
    assert_close(lk.conv(row(1, 2, 3, 4, 5), row(1, 1, 1), dilation=2, backend=backend), row(9), exact=True)


def test_stride_with_dilation_in_deconvolution(backend):
    y = lk.deconv(row(1, 2, 3), row(1, 10), stride=2, dilation=2, backend=backend)
    assert_close(y, row(1, 0, 12, 0, 23, 0, 30), exact=True)


def test_the_average_in_ceil_mode(backend):
    x, options = row(1, 2, 3, 4), {"kernel": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    assert_close(lk.avg_pool(x, **options, backend=backend), row(1, 3, 2))
    assert_close(lk.avg_pool(x, **options, count_include_pad=False, backend=backend), row(1.5, 3, 4))


def test_exp_does_not_overflow(backend):
    y = lk.activation(row(100, 1000, 0, -100), "softplus", backend=backend)
    assert y.numpy().ravel() == pytest.approx([100, 1000, 0.6931472, 0], rel=1e-6, abs=1e-30)


@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("tag", ["ncw", "nCw8c"])
def test_nan_is_not_swallowed(backend, tag):
    x, one = stored(row(NAN, 1, 1, NAN, -INF, -INF), tag), ones(1)
    assert_close(lk.max_pool(x, 2, backend=backend), row(NAN, NAN, -INF))
    for kind in ("relu", "relu6"):
        expected = row(NAN, 1, 1, NAN, 0, 0)
        assert_close(lk.activation(x, kind, backend=backend), expected)
        assert_close(lk.conv(x, row(1), activation=kind, backend=backend), expected)
        assert_close(lk.batch_norm(x, 0 * one, one, eps=0, activation=kind, backend=backend), expected)


def test_empty_and_impossible_sizes(backend):
    x, w = normal(2, 3, 4, 4), ones(5, 3, 3, 3)
    assert lk.conv(x[:0], w, backend=backend).numpy().shape == (0, 5, 2, 2)
    assert_close(lk.concat([x[:, :0], stored(x, "nChw8c")], backend=backend), x, exact=True)
    with pytest.raises(ValueError, match="stride"):
        lk.conv(x, w, stride=0, backend=backend)


@pytest.mark.parametrize(
    ("operation", "changes"),
    [
        ("reorder", {"scale": [-1, -2]}),  # whose hashes are equal in Python
        ("sum", {"scales": [(1, 1, -1), (1, 1, -2)]}),
        ("concat", {"axis": [-1, -2]}),
        ("activation", {"kind": ["tanh", "gelu"]}),
        ("lrn", {"size": [3], "alpha": [1], "beta": [0.5], "k": [2]}),
        ("batch_norm", {"eps": [0.2], "activation": ["relu"]}),
        ("max_pool", {"kernel": [2], "stride": [2], "dilation": [2], "padding": [[(2, 0), 1], [(0, 2), 1]]}),
        ("avg_pool", {"count_include_pad": [False]}),
        ("conv", {"stride": [2], "dilation": [2], "activation": ["relu"], "padding": [[(2, 0), 1], [(0, 2), 1]]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_calls_that_differ_in_one_parameter_do_not_share_an_answer(backend, operation, changes):
    call = typical(operation, (1, 4, 5, 5))
    for change in [{}, *[{name: value} for name, values in changes.items() for value in values], {}]:
        check(Call(operation, call.inputs, call.options | change), backend)


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw16c"])
@pytest.mark.parametrize("shape", [(2, 3, 5, 5), (8, 3, 250, 250)], ids=["small", "large"])
def test_the_variance_is_right_when_the_mean_is_10000_times_the_spread(shape, tag):
    x = normal(*shape) + 10_000
    _, _, var = lk.batch_norm_training(stored(x, tag))
    assert var.numpy() == pytest.approx(x.astype("float64").var((0, 2, 3)), rel=1e-3)


def test_changed_weights_are_never_served_stale(backend):
    x, w = stored(ones(1, 8, 6, 6), "nChw8c"), ones(8, 8, 3, 3)
    tensor, constant = lk.tensor(w), lk.constant(w)
    for factor in (1, 2):
        w[...] = factor
        for weights, value in ((w, 72 * factor), (tensor, 72 * factor), (constant, 72)):
            assert_close(lk.conv(x, weights, backend=backend), np.full((1, 8, 4, 4), value))
