"""`Layout` and the offset formula, against worked examples and NumPy's pad, reshape and transpose."""

import copy
import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings

import layoutkit as lk
from tests.calls import layouts
from tests.support import physical


def test_a_blocked_layout_counts_as_onednn_does():
    layout = lk.Layout("nChw8c", (2, 17, 5, 4))
    assert (layout.padded_shape, layout.strides, layout.size) == ((2, 24, 5, 4), (480, 160, 32, 8), 960)
    assert (layout.blocks, layout.physical_shape) == (((1, 8),), (2, 3, 5, 4, 8))
    assert lk.Layout("OIhw4i16o4i", (32, 32, 3, 3)).blocks == ((1, 4), (0, 16), (1, 4))


@given(layouts())
@settings(max_examples=100)
def test_offset_and_index_agree_with_numpy_at_every_slot(layout):
    indices = list(np.ndindex(layout.shape))
    slots = physical(np.arange(len(indices)).reshape(layout.shape), layout.tag, padding=-1)
    assert layout.size == len(slots)
    assert layout.is_padded == (-1 in slots)
    assert [slots[layout.offset(index)] for index in indices] == list(range(len(indices)))
    assert [layout.index(offset) for offset in range(layout.size)] == [indices[n] if n >= 0 else None for n in slots]


@given(layouts())
def test_repr_and_copies_give_the_same_layout(layout):
    for twin in (eval(repr(layout), {"Layout": lk.Layout}), copy.deepcopy(layout), lk.Layout(layout, layout.shape)):
        assert (twin, twin.name) == (layout, layout.name)


def test_layouts_differ_by_shape_order_and_blocks():
    shape = (2, 8, 3, 3)
    different = [lk.Layout(tag, shape) for tag in ("nchw", "nhwc", "nChw8c", "nChw4c")]
    assert len({*different, lk.Layout("nchw", (2, 8, 3, 4)), lk.Layout(None, shape)}) == 5
    assert different[0] != "nchw"


def test_a_layout_is_immutable():
    layout = lk.Layout("nc", (2, 3))
    with pytest.raises(AttributeError, match="immutable"):
        layout.shape = (3, 2)
    with pytest.raises(AttributeError, match="immutable"):
        del layout.shape


def test_offsets_go_past_32_bits():
    layout, last = lk.Layout("nChw16c", np.array([4, 2**10, 2**15, 2**15], "int32")), (3, 1023, 32767, 32767)
    assert layout.offset(np.array(last, "int32")) == 2**42 - 1
    assert layout.index(2**42 - 1) == last


@pytest.mark.parametrize("index", [(1, 20), (-1, 0), (2, 0), (0,), (0, 0, 0)])
def test_an_index_outside_the_shape_is_refused(index):
    with pytest.raises(IndexError, match=r"outside shape \(2, 20\)"):
        lk.Layout("nC8c", (2, 20)).offset(index)


@pytest.mark.parametrize("offset", [-1, 48])
def test_an_offset_outside_the_buffer_is_refused(offset):
    with pytest.raises(IndexError, match="outside a buffer of 48"):
        lk.Layout("nC8c", (2, 20)).index(offset)


@pytest.mark.parametrize(
    ("tag", "shape", "message"),
    [
        (None, (2, -1), "negative size"),
        (None, (2, 2.5), "a shape is a sequence of integers, not (2, 2.5)"),
        (None, "2x3", "a shape is a sequence of integers"),
        (None, None, "a shape is a sequence of integers"),
        (None, (1,) * 13, "more than 12 axes"),
        (None, itertools.count(), "more than 12 axes"),
        (None, (2**24, 2**24 + 1), "limit of 2**48 elements"),
        (None, (0, 2**64), "limit of 2**48 elements"),
        ("AB999999999a999999999b", (1, 1), "limit of 2**48 elements"),
        (lk.Layout("cn", (2, 3)), (3, 2), "is not for shape (3, 2); pass its tag, 'cn'"),
    ],
)
def test_a_bad_shape_is_refused_with_the_cause(tag, shape, message):
    with pytest.raises(lk.LayoutError, match=re.escape(message)):
        lk.Layout(tag, shape)
