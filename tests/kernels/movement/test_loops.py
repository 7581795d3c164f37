"""Boxes visit exactly the offsets that the axes define."""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutkit.kernels.movement.loops import Box, Loop, boxes_along, fused
from layoutkit.placement import Axis

blocks = st.lists(st.tuples(st.sampled_from([2, 3, 4, 8]), st.integers(1, 99)), max_size=2).map(tuple)
axes = st.builds(Axis, st.just(100), st.just(1000), blocks, st.integers(300, 320), st.sampled_from([1, 1, 2, -1, -3]))


@settings(max_examples=200)
@given(st.lists(axes, min_size=1, max_size=3), st.integers(0, 20), st.integers(20, 100))
def test_boxes_hold_each_index_once(operands, first, last):
    visited = [
        tuple(np.add(box.offsets, np.dot(turns, [loop.strides for loop in box.loops])))
        for box in boxes_along(operands, first, last)
        for turns in product(*[range(loop.extent) for loop in box.loops])
    ]
    assert sorted(visited) == sorted(tuple(axis.offset(i) for axis in operands) for i in range(first, last))


def test_whole_blocks_are_one_box_and_the_rest_another():
    assert list(boxes_along([Axis(20, 200, ((8, 1),)), Axis(20, 25)], 0, 20)) == [
        Box((0, 0), (Loop(8, (1, 25)), Loop(2, (200, 200)))),
        Box((400, 400), (Loop(4, (1, 25)),)),
    ]


def test_loops_fuse_only_where_every_operand_goes_on():
    rows, columns, images = Loop(3, (5, 40)), Loop(5, (1, 8)), Loop(2, (15, 999))
    assert fused([images, rows, Loop(1, (7, 7)), columns]) == [Loop(15, (1, 8)), images]
