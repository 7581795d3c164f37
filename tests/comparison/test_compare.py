import pickle

import ml_dtypes
import numpy as np
import pytest

import layoutkit as lk
from tests import reference
from tests.support import normal, physical, stored

X = normal(2, 19, 7, 6)


def spoiled(where, value=7.0, tag="nChw8c"):
    values = X.copy()
    values[where] = value
    return stored(values, tag, 0)


def test_equal_values_agree_in_any_storage():
    for x in lk.testing.variants(X):
        report = lk.compare(X, x)
        assert report
        assert (report.ok, report.max_error, report.wrong_count) == (True, 0, 0)


def test_the_worst_element_is_given_by_index_and_offset():
    values = np.ones((1, 20, 5, 5), "float32")
    actual = stored(values, "nChw8c", 0)
    actual.buffer[[3, 305]] += [0.5, 2]
    report = lk.compare(actual, values)
    assert not report
    assert (report.wrong_count, report.max_error, report.worst_index, report.worst_offset) == (2, 2, (0, 9, 2, 3), 305)
    assert pickle.loads(pickle.dumps(lk.Mismatch(report))).report == report


BORDER = np.broadcast_to(np.pad(np.zeros((5, 4), bool), 1, constant_values=True), X.shape)
SCATTERED = np.random.default_rng(0).random(X.shape) < 0.05


@pytest.mark.parametrize(
    ("actual", "findings"),
    [
        (spoiled(np.s_[:, 16:]), ["only the last partial block of 8 is wrong, at channels 16 to 18"]),
        (spoiled(np.s_[:, 16:], 0, "nchw"), ["only the last partial block of 8", "all zero"]),
        (spoiled(np.s_[:, 5]), ["only channel 5 is wrong"]),
        (spoiled(np.s_[:, 8:16]), ["only channels 8 to 15 are wrong"]),
        (spoiled(np.s_[1]), ["only n = 1 is wrong"]),
        (spoiled(BORDER), ["only the border is wrong, 1 deep"]),
        (spoiled(np.s_[..., -1]), ["only w = 5 is wrong", "only the border"]),
        (spoiled(np.s_[0, 3, 2, 2], np.nan), ["only actual has NaN, in 1"]),
        (spoiled(SCATTERED), []),
        (X / 3, ["0.333333 times the right ones"]),
        (np.roll(X, 1, axis=2), ["shifted by +1 along h"]),
        (np.roll(X, (-1, -1), axis=(2, 3)), ["shifted by -1 along h and -1 along w"]),
        (physical(X, "acdb").reshape(X.shape), ["the memory is nhwc, but is labelled nchw"]),
    ],
    ids=lambda value: " and ".join(value) if isinstance(value, list) else "",
)
def test_each_pattern_is_named_and_no_other(actual, findings):
    patterns = lk.compare(actual, X).details[1:]
    assert len(patterns) == len(findings), patterns
    assert all(finding in pattern for finding, pattern in zip(findings, patterns, strict=True)), patterns


@pytest.mark.parametrize("dirt", [np.nan, 1e-30])
def test_dirty_padding_fails_although_the_values_agree(dirt):
    report = lk.compare(stored(X, "nChw8c", dirt), X)
    assert (report.ok, report.wrong_count) == (False, 0)
    assert "420 of the 420 padding slots of actual are not zero, first offset 675" in str(report)


def test_negative_zero_and_a_parents_elements_are_not_dirty_padding():
    assert lk.compare(stored(X, "nChw8c", -0.0), X)
    assert lk.compare(stored(X, "nChw8c")[:, :11], X[:, :11])


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_long_sums_pass_and_small_faults_fail_at_any_scale(scale):
    x, w = normal(64, 4608) * np.float32(scale), normal(32, 4608)
    naive = np.cumsum(x[:, None] * w, axis=2, dtype="float32")  # one at a time: the order with the most rounding
    exact = reference.linear(x, w)
    assert lk.compare(naive[..., -1], exact)
    assert not lk.compare(naive[..., -2], exact)
    assert not lk.compare(exact.astype("float32") * np.float32(1.0002), exact)


def test_a_fill_value_does_not_hide_an_error_elsewhere():
    expected = np.where(SCATTERED, np.float32(1e20), X)
    assert lk.compare(expected + np.float32(1e-3), expected).wrong_count == np.count_nonzero(~SCATTERED)


@pytest.mark.parametrize(
    ("dtype", "too_far"), [("float64", 1e-11), ("float32", 1e-3), ("float16", 4e-3), (ml_dtypes.bfloat16, 3e-2)]
)
def test_the_coarser_dtype_sets_the_tolerance(dtype, too_far):
    exact = normal(500, dtype="float64")
    assert lk.compare(exact.astype(dtype), exact)
    assert not lk.compare((exact * (1 + too_far)).astype(dtype), exact)


def test_what_is_not_a_float_must_be_equal():
    for values in np.array([2**62, 5]), np.array([True, False]), np.array(["a", "b"]):
        assert lk.compare(values, values.copy())
        assert lk.compare(values, values[::-1]).wrong_count == 2
    assert not lk.compare(np.array([2**62 + 1]), np.array([2**62]))


def test_nan_and_infinity_equal_only_themselves():
    special = np.array([np.nan, np.inf, -np.inf, 1.0])
    assert lk.compare(special, special)
    for shift in 1, 2, 3:
        report = lk.compare(np.roll(special, shift), special, atol=1e30)
        assert (report.wrong_count, report.max_error) == (4, np.inf)


def test_the_user_can_override_the_tolerance():
    assert lk.compare(X + 0.01, X, atol=0.02)
    assert lk.compare(X * 1.01, X, rtol=0.02)
    assert not lk.compare(np.nextafter(X, np.float32(9)), X, atol=0)
    assert lk.compare(X * 1.00001, X)
    assert not lk.compare(X * 1.00001, X, terms=1)
    with pytest.raises(ValueError, match="rtol must be a finite number of at least 0"):
        lk.compare(X, X, rtol=-1)


def test_shapes_are_never_broadcast():
    assert "actual has shape (19, 7, 6), but expected has (2, 19, 7, 6)" in str(lk.compare(X[0], X))
    assert lk.compare(X[:0], X[:0])
    assert lk.compare(1.0, 1.0)
    assert lk.compare(1.0, 2.0).worst_index == ()


def test_jupyter_gets_a_map_of_a_mismatch():
    assert "<svg" in lk.compare(spoiled(np.s_[:, 16:]), X)._repr_html_()
    assert "<svg" not in lk.compare(X, X)._repr_html_()
    assert "<b>" not in lk.compare(["<b>"], ["x"])._repr_html_()


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "int4"])
def test_the_small_dtypes_compare_as_numbers(name):
    actual = np.array([1, 2], getattr(ml_dtypes, name))
    assert lk.compare(actual, [1.0, 2.0]).ok
    assert lk.compare(actual, [1.0, 4.0]).max_error == 2


def test_not_a_time_equals_itself():
    times = np.array(["NaT", "2000"], "datetime64[s]")
    assert lk.compare(times, times).ok and lk.compare(times, times[::-1]).wrong_count == 2
