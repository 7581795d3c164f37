"""Conversion among the seven dtypes, against NumPy, ml_dtypes and worked examples."""

from itertools import permutations

import ml_dtypes
import numpy as np
import pytest

import layoutkit as lk
from layoutkit.dtypes import CONVERTED
from tests import reference
from tests.support import normal, physical, stored

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype("float16"), BFLOAT16]


def converted(values, dtype, **keywords):
    return lk.reorder(values, dtype=dtype, backend="numba", **keywords).gather()


def assert_same(actual, expected):
    """The same numbers with the same signs, and NaN in the same places."""
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype("float64"), expected.astype("float64")
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0])


def every_value(half):
    return np.arange(2**16, dtype="uint16").view(half)


def positive_values(half):
    """In order, from zero to the largest."""
    return every_value(half)[: np.array(np.inf, half).view("uint16")].astype("float64")


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_widens_exactly(half):
    assert_same(converted(every_value(half), "float32"), every_value(half).astype("float32"))


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_float32_rounds_as_numpy_does_at_every_tie(half):
    values = positive_values(half)
    ties = (values + np.diff(values, append=2 * values[-1] - values[-2]) / 2).astype("float32")
    bits = np.concatenate([ties.view("uint32") + step for step in np.array([-1, 0, 1]).astype("uint32")])
    special = np.array([0, 1, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF], "uint32")
    x = np.concatenate([bits, special, bits | 2**31, special | 2**31]).view("float32")
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same(converted(x, half), x.astype(half))


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_float64_is_rounded_once(half):
    values = positive_values(half)
    ties = (values[:-1] + values[1:]) / 2  # through float32, both neighbours would become the tie itself
    assert_same(converted(np.nextafter(ties, np.inf), half), values[1:].astype(half))
    assert_same(converted(-np.nextafter(ties, 0), half), (-values[:-1]).astype(half))


def test_int32_is_rounded_once():
    x = np.array([2**30 + 2**22 + 1, 2**30 + 2**22], "int32")
    assert converted(x, BFLOAT16).astype("float64").tolist() == [2**30 + 2**23, 2**30]


EDGES = [0.0, -0.0, 0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -128.5, 254.5, 255.5, 65504, 65520, 1e-7, 1e-40, 1e-300]
EDGES += [2**31 - 128, 2**31 - 1, 2**31, -(2**31), -(2**31) - 256, 1e30, 1e300, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(("source", "target"), list(permutations(CONVERTED, 2)))
def test_every_pair_at_its_edges(source, target):
    with np.errstate(over="ignore", invalid="ignore"):
        x = reference.reorder(np.array(EDGES * 3), dtype=source)
        assert_same(converted(x, target), reference.reorder(x, dtype=target))


@pytest.mark.parametrize(
    ("source", "target"), [("nchw", "nChw16c"), ("nhwc", "nChw8c"), ("nChw8c", "nchw"), ("nchw",) * 2]
)
def test_a_scale_for_each_channel(source, target):
    x, scales = normal(2, 21, 5, 7) * 9, np.resize([0.5, 4, -2, 16, 1], 21)
    y = lk.reorder(stored(x, source), target, dtype="int8", scale=scales, backend="numba")
    np.testing.assert_array_equal(y.buffer, physical(reference.reorder(x, dtype="int8", scale=scales), y.layout.tag))


def test_a_scale_that_float32_cannot_hold():
    assert_same(converted(np.array([2.0**-100, 0], "float32"), None, scale=2.0**200), np.array([2**100, 0], "float32"))


@pytest.mark.parametrize(
    ("dtype", "old", "new", "total"),
    [
        ("int8", [100, -100, 1], [100, -100, 2], [127, -128, 3]),
        ("uint8", [200, 1], [100, 2], [255, 3]),
        ("int32", [2**31 - 2, 2**30], [5, 1], [2**31 - 1, 2**30 + 1]),
        ("float16", [2048, 65504], [1, 16], [2048, np.inf]),
    ],
)
def test_add_rounds_and_saturates(dtype, old, new, total):
    y = np.array(old, dtype)
    lk.reorder(np.array(new, dtype), out=y, req="add", backend="numba")
    assert y.tolist() == total
