"""What the backend uses as it is, what it adapts, what it refuses and what it objects to."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layoutkit as lk
from layoutkit import dispatch, kernels
from layoutkit.onednn.loading import Handle
from tests import reference
from tests.calls import layouts, typical
from tests.support import Call, assert_close, check, normal, poisoned, stored

pytestmark = pytest.mark.onednn
SPECIAL = np.array([[[np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30, 100, -100, 6]]], "float32")


@pytest.fixture
def eager_auto(monkeypatch):
    """`auto` as it would be if Numba were never the faster, so that only oneDNN's own objections count."""
    monkeypatch.setattr(kernels, "advantage", lambda request: None)
    dispatch.clear_plans()
    yield
    dispatch.clear_plans()


@pytest.mark.parametrize(
    ("tag", "key"),
    [
        ("nchw", np.s_[:, 3:11, ::2, 1:]),
        ("nhwc", np.s_[1:, :20, ::2]),
        ("nChw8c", np.s_[:, 8:24]),
        ("nChw8c", np.s_[:, 8:24, 1:3, 1:]),
        ("nChw8c", np.s_[:, 9:14]),
        ("nChw16c", np.s_[:, :, 2:3, 1:3]),
    ],
    ids=str,
)
def test_a_view_that_onednn_can_describe_is_not_copied(tag, key):
    values, target = normal(2, 32, 4, 4), np.full((2, 32, 4, 4), 7, "float32")
    x, out = stored(values, tag), stored(target, tag)
    with lk.trace() as steps:
        lk.sum([x[key], x[key]], out=out[key], backend="onednn")
    target[key] = 2 * values[key]
    assert [step.operation for step in steps] == ["sum"]
    assert_close(out, target, exact=True)


@pytest.mark.parametrize("key", [np.s_[:, 3:19], np.s_[:, ::3], np.s_[:, :, ::-1]], ids=str)
def test_any_other_view_is_copied_by_numba_but_is_no_reorder_of_onednns(key):
    values = normal(2, 32, 4, 4)
    x = stored(values, "nChw8c")[key]
    with lk.trace() as steps:
        assert_close(lk.sum([x], backend="onednn"), values[key], exact=True)
    assert [step.backend for step in steps] == ["numba", "onednn"]
    with pytest.raises(lk.Unsupported, match="cannot describe"):
        lk.reorder(x, backend="onednn")


def test_a_result_with_a_gap_after_each_element_is_written_in_full():
    values, parent = normal(218, 57), np.zeros((218, 57, 8), "float32")
    lk.sum([values], out=parent[..., 0], backend="onednn")
    assert np.array_equal(parent.sum(axis=2), values)


def test_a_copy_within_one_padded_format_stays_within_its_buffer():
    memory = np.full(64, 7, "float32")
    out = lk.from_buffer(memory[:18], "nCw3c", (1, 4, 3))
    assert_close(lk.reorder(stored(normal(1, 4, 3), "nCw3c"), out=out, backend="onednn"), normal(1, 4, 3), exact=True)
    assert (memory[18:] == 7).all()


@given(layouts(), st.booleans())
def test_a_reorder_leaves_zero_padding_even_from_a_dirty_source(layout, add):
    values = normal(*layout.shape)
    out = stored(np.ones_like(values), layout.tag)
    lk.reorder(stored(values, layout.tag), out=out, req="add" if add else "write", backend="onednn")
    assert_close(out, values + add)


def test_an_infinity_does_not_dirty_the_padding_of_a_convolution():
    x = stored(np.full((1, 9, 2, 2), np.inf, "float32"), "nChw8c")
    y = lk.conv(x, np.ones((9, 9, 1, 1), "float32"), backend="onednn")
    assert_close(y, np.full((1, 9, 2, 2), np.inf))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16"])
def test_nan_converts_to_the_integer_zero(source, dtype):
    x = lk.reorder(np.array([np.nan, 0.5, 1.5, 2.5, 100], "float32"), dtype=source, backend="onednn")
    assert lk.reorder(x, dtype=dtype, backend="onednn").gather().tolist() == [0, 0, 2, 2, 100]


@pytest.mark.parametrize("source", ["float16", "bfloat16", "int32", "int8", "uint8"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
@pytest.mark.parametrize("scale", [None, 2])
def test_each_pair_of_types_converts(source, dtype, scale):
    values = np.arange(54, dtype="float32").reshape(2, 9, 3)
    x = lk.reorder(values, dtype=source, backend="onednn")
    y = lk.reorder(x, "nCw8c", dtype=dtype, scale=scale, backend="onednn")
    assert np.array_equal(y.gather().astype("float32"), values * (scale or 1))


@pytest.mark.parametrize("size", [1, 7, 15])
def test_lrn_backward_is_right_where_onednns_channels_last_kernel_is_not(size):
    x = normal(2, 19, 3, 5)
    check(Call("lrn_backward", {"dy": x[::-1], "x": x}, {"size": size, "alpha": 1}), "onednn", lambda shape: "nhwc")


def test_a_linear_layer_with_one_output_reads_its_weights_in_order():
    check(typical("linear", (1, 3, 2, 2), outputs=1), "onednn", lambda shape: "axb")


def test_a_linear_layers_gradient_may_have_the_batch_innermost():
    check(typical("linear_backward", (19, 32), outputs=35), "onednn", lambda shape: "ba"[-len(shape) :])


def test_the_weights_gradient_does_not_read_the_gaps_of_a_view():
    dy, x, w = normal(6, 3, 4, 5), normal(6, 3, 4, 5, seed=1), normal(3, 1, 1, 1)
    dw = lk.conv_backward(lk.tensor(dy)[::2], lk.tensor(x)[::2], w, groups=3, backend="onednn")[1]
    assert_close(dw, reference.conv_backward(dy[::2], x[::2], w, groups=3)[1])


def test_a_convolution_is_staged_rather_than_left_to_the_reference_code():
    call = typical("conv", (1, 32, 6, 6)).map(lambda x: stored(x, "aBx4b" if x.ndim > 1 else None))
    with lk.trace() as steps:
        call.run(backend="onednn")
    assert [step.operation for step in steps if "ref" not in step.implementation and not step.hidden] == ["conv"]


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (lambda x: lk.sum([x.astype("float64")]), "no float64"),
        (lambda x: lk.reorder(x.astype("int16")), "no int16"),
        (lambda x: lk.lrn(x, (0, 1)), "centred"),
        (lambda x: lk.conv(x, x, algorithm="winograd"), "no Winograd"),
        (lambda x: lk.conv(x, x, stride=5000), "stride or padding of 5,000"),
        (lambda x: lk.deconv(x, x, dilation=2, output_padding=1), "output_padding"),
        (lambda x: lk.max_pool(x, 2, dilation=4, padding=1), "dilation wider"),
        (lambda x: lk.sum([x] * 1025), "inputs of 1,025"),
        (lambda x: lk.reorder(x.reshape(*x.shape, *[1] * 8), "aBx8b"), "axes and blocks of 13"),
    ],
)
def test_a_refusal_gives_its_reason(run, reason):
    with lk.use_backend("onednn"), pytest.raises(lk.Unsupported, match=reason):
        run(np.ones((3, 3, 3, 3), "float32"))


@pytest.mark.parametrize("kind", reference.ACTIVATIONS)
def test_auto_gives_the_defined_activation_of_special_values(eager_auto, kind):
    with np.errstate(all="ignore"):
        expected = reference.activation(SPECIAL, kind)
    np.testing.assert_allclose(lk.activation(SPECIAL, kind).gather(), expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    ("operation", "backend"),
    [("conv", "onednn"), ("avg_pool", "onednn"), ("max_pool", "numba"), ("batch_norm_training", "numba")],
)
def test_auto_passes_over_a_plan_only_if_its_answer_may_differ(eager_auto, operation, backend):
    with lk.trace() as steps:
        typical(operation, (1, 16, 4, 4)).run()
    assert [step.backend for step in steps if not step.hidden] == [backend]


def test_by_name_it_gives_onednns_own_answer_for_nan():
    assert lk.max_pool(np.array([[[np.nan, 1]]], "float32"), 2, backend="onednn").gather().item() == 1


def test_a_dropped_plan_frees_its_handles():
    def live():
        dispatch.clear_plans()
        gc.collect()
        return sum(type(each) is Handle for each in gc.get_objects())

    before, call = live(), typical("conv_backward", (1, 16, 4, 4))
    call.run(backend="onednn")
    assert sum(type(each) is Handle for each in gc.get_objects()) > before
    assert live() == before


def test_one_plan_serves_operands_at_new_addresses():
    xs = [normal(1, 16, 4, 4, seed=seed) for seed in range(3)]
    outs = [lk.reorder(x, out=poisoned(x.shape, "nhwc"), backend="onednn") for x in xs]
    for x, out in zip(xs, outs, strict=True):
        assert_close(out, x, exact=True)


@pytest.mark.parametrize(
    ("tag", "kernel", "options", "expected"),
    [
        ("nhwc", 1, {}, "onednn"),
        ("nhwc", 3, {"stride": 2}, "onednn"),
        ("nhwc", 3, {}, "numba"),
        ("nhwc", 1, {"activation": "relu"}, "numba"),
        ("nhwc", 1, {"layout": "any"}, "numba"),
        ("nchw", 1, {}, "numba"),
    ],
)
def test_auto_sends_onednn_the_convolutions_that_it_is_faster_at(tag, kernel, options, expected):
    x, w = lk.tensor(np.ones((1, 64, 20, 20), "float32"), tag), np.ones((64, 64, kernel, kernel), "float32")
    with lk.trace() as steps:
        y = lk.conv(x, w, **options)
    assert [step.backend for step in steps if not step.hidden] == [expected]
    np.testing.assert_allclose(y, 64 * kernel**2, rtol=1e-5)
