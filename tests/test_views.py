"""Indexing and reshaping, and the placements that they give, against NumPy. No kernel runs here."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import layoutkit as lk
from layoutkit import views
from tests.calls import layouts, reshapes
from tests.support import physical, stored

PADDING = -1


def numbered(shape, tag=None):
    values = np.arange(prod(shape), dtype="float32").reshape(shape)
    return stored(values, tag, PADDING), values


def assert_is_view_of(view, values, parent):
    """The view holds these values, within the parent's memory, and all that its placement claims is true."""
    placement = view.placement
    assert np.array_equal(view.gather(), values)
    assert view.layout.shape == values.shape
    if not values.size:
        return
    low, high = (view.address + end - parent.address for end in placement.span)
    assert 0 <= low < high <= parent.buffer.nbytes
    if placement.dense:  # so kernels will zero what it calls padding
        assert np.array_equal(view.buffer, physical(values, view.layout.tag, PADDING))
    else:
        assert (placement.offsets().min() * 4, placement.offsets().max() * 4 + 4) == placement.span


@given(layouts(), st.data())
@settings(max_examples=250)
def test_any_chain_of_indices_and_reshapes_reads_what_numpy_reads(layout, data):
    parent, values = numbered(layout.shape, layout)
    view = parent
    for _ in range(3):
        if data.draw(st.integers(0, 2)):
            key = data.draw(basic_indices(view.shape, allow_newaxis=True, max_dims=view.ndim + 1))
            view, values = view[key], np.asarray(values[key])
        elif views.reshape(view.placement, shape := data.draw(reshapes(view.shape))):
            view, values = view.reshape(shape), values.reshape(shape)
        assert_is_view_of(view, values, parent)


@pytest.mark.parametrize("tag", ["A4a", "A2a3a", "aB4b", "Ba4b", "AB2a4b", "AB4b2a", "AB2b2a2b"])
def test_every_slice_of_a_blocked_axis(tag):
    parent, values = numbered((3, 9) if "B" in tag else (9,), tag)
    rows = [()] if parent.ndim == 1 else [(slice(None),), (slice(2, None),), (slice(1, 2),), (0,)]
    slices = [
        slice(start, stop, step) for start in range(9) for stop in (None, 1, 4, 8) for step in (1, 2, 3, 4, -1, -4)
    ]
    for key in [(*row, columns) for row in rows for columns in (*slices, *range(9))]:
        assert_is_view_of(parent[key], np.asarray(values[key]), parent)


@pytest.mark.parametrize(
    ("key", "dense"),
    [
        (np.s_[1], True),
        (np.s_[1:], True),
        (np.s_[:1, 8:16], True),
        (np.s_[:1, 16:], True),
        (np.s_[:1, :4], False),
        (np.s_[:, 8:16], False),
        (np.s_[:1, 3:11], False),
        (np.s_[..., ::-1], False),
    ],
    ids=str,
)
def test_a_view_has_a_buffer_only_if_it_is_dense(key, dense):
    view = lk.zeros((2, 20, 3, 3), "nChw8c")[key]
    if dense:
        assert view.buffer.size == view.layout.size
    else:
        with pytest.raises(ValueError, match=r"no dense buffer.*\.copy\(\)"):
            view.buffer  # noqa: B018


def test_a_view_keeps_its_parents_format():
    x = lk.zeros((2, 20, 3, 3), "nChw8c")
    assert x[1:, 3:11].layout == lk.Layout("nChw8c", (1, 8, 3, 3))
    assert x[:, :, 0].layout == lk.Layout("nCw8c", (2, 20, 3))
    assert x[:, 0].layout == lk.Layout(None, (2, 3, 3))
    assert x[:, :, None].layout == lk.Layout("nCdhw8c", (2, 20, 1, 3, 3))


@pytest.mark.parametrize(
    ("tag", "shape", "is_view"),
    [
        ("nchw", (2, 144), True),
        ("nhwc", (2, 16, 9), True),
        ("nhwc", (2, 4, 4, 3, 3), True),
        ("nhwc", (2, 144), False),
        ("nChw8c", (2, 16, 9), True),
        ("nChw8c", (2, 16, 1, 3, 3), True),
        ("nChw8c", (2, 144), False),
    ],
)
def test_reshape_is_a_view_where_the_layout_allows(tag, shape, is_view):
    assert (views.reshape(lk.zeros((2, 16, 3, 3), tag).placement, shape) is not None) == is_view


def test_a_view_of_a_huge_tensor_costs_nothing():
    x = lk.tensor(np.broadcast_to(np.float32(7), (2**20, 2**20)))
    assert float(x[3:, ::-5].reshape(2**20 - 3, 1, -1)[-1, 0, -1]) == 7


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "index 2 is outside axis 0, of size 2"),
        ((0, -10), IndexError, "index -10 is outside axis 1, of size 9"),
        ((0, 0, 0), IndexError, "3 indices for a tensor of 2 axes"),
        ((..., ...), IndexError, "only one ellipsis"),
        ([0, 1], IndexError, r"index its \.numpy\(\)"),
        (np.array([0]), IndexError, r"index its \.numpy\(\)"),
        (np.array(0.0), IndexError, r"index its \.numpy\(\)"),
        (np.array(True), IndexError, r"index its \.numpy\(\)"),
        (True, IndexError, r"index its \.numpy\(\)"),
        (0.0, IndexError, r"index its \.numpy\(\)"),
        (np.s_[::0], ValueError, "step cannot be zero"),
        ((None,) * 11, lk.LayoutError, "more than 12 axes"),
    ],
)
def test_a_bad_index_is_refused_with_the_cause(key, error, message):
    with pytest.raises(error, match=message):
        lk.zeros((2, 9), "nC8c")[key]
