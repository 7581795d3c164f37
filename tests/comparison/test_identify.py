import numpy as np
import pytest
from hypothesis import given

import layoutkit as lk
from tests.support import normal, physical


@pytest.mark.parametrize(
    ("tag", "shape"),
    [
        ("nchw", (1, 16, 4, 5)),
        ("nhwc", (1, 16, 4, 5)),
        ("chwn", (3, 5, 4, 2)),
        ("nChw8c", (2, 19, 4, 5)),
        ("nChw16c", (1, 3, 4, 5)),
        ("nChw3c", (2, 7, 4, 5)),
        ("OIhw8i8o", (20, 12, 3, 3)),
        ("OIhw8o8i", (16, 16, 1, 1)),
        ("OIhw4i16o4i", (20, 3, 3, 3)),
        ("IOhw16i16o", (33, 20, 3, 3)),
        ("OIhw2i4o6i", (9, 30, 3, 2)),
        ("gOIhw8i8o", (2, 9, 10, 3, 3)),
        ("Goihw16g", (20, 1, 1, 3, 3)),
        ("dBAc5a3b2a", (23, 7, 3, 4)),
    ],
)
def test_the_layout_comes_first_despite_rounding_and_dirty_padding(tag, shape):
    layout, values = lk.Layout(tag, shape), normal(*shape, dtype="float64")
    raw = physical(values * (1 + 1e-6), layout.tag, np.nan).astype("float32")
    assert lk.identify(raw, values)[0] == layout


@given(lk.testing.layouts())
def test_whatever_is_found_is_the_same_memory(layout):
    values = np.arange(1, np.prod(layout.shape) + 1).reshape(layout.shape)
    raw = physical(values, layout.tag)
    found = lk.identify(raw, values)
    assert found
    assert len(found[0].blocks) <= len(layout.blocks)
    assert all(np.array_equal(physical(values, other.tag), raw) for other in found)


def test_the_simplest_of_several_tags_comes_first():
    values = normal(2, 8, 3, 3)
    assert [layout.name for layout in lk.identify(physical(values, "aBcd8b"), values)] == ["nhwc", "nChw8c"]


def test_values_that_repeat_are_enough():
    sparse = np.pad(normal(2, 12, 3, 3).clip(0), [(0, 0), (9, 0), (4, 4), (4, 4)])
    integers = np.random.default_rng(0).integers(-1, 2, (10, 20, 3, 3), "int8")
    for values, tag in (sparse, "aBdc6b"), (integers, "BAcd2b8a4b"):
        assert lk.identify(physical(values, tag), values)[0].tag == tag
    found = lk.identify(np.zeros(2**12), np.zeros((2,) * 12))
    assert (len(found), found[0].tag) == (16, "abcdefghijkl")


def test_a_buffer_may_be_bytes_or_have_any_shape():
    values = normal(1, 3, 4, 5)
    raw = physical(values, "acdb")
    for given_raw in raw.tobytes(), raw.reshape(4, 5, 3), raw.astype(">f4"), lk.from_buffer(raw, "nchw", values.shape):
        assert lk.identify(given_raw, values) == [lk.Layout("nhwc", values.shape)]


def test_other_values_fit_no_layout():
    values = normal(2, 19, 7, 6)
    raw = physical(values, "aBcd8b")
    assert lk.identify(raw[:100], values) == []
    raw[1234] += 0.01
    assert lk.identify(raw, values) == []
    assert lk.identify(raw, values, atol=0.02)[0].name == "nChw8c"


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_of_any_kind_take_the_dtype_of_the_values(kind):
    values = np.arange(24, dtype="float32").reshape(1, 2, 3, 4)
    assert lk.identify(kind(values.transpose(0, 2, 3, 1).tobytes()), values)[0].name == "nhwc"
