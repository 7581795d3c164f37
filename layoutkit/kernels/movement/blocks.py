"""Cutting a move into blocks that fit the cache, and planning the steps of each kind of block.

All blocks are alike, except the last along an axis that they do not divide. So a tensor of any size has a few kinds
of block, and the tables of a kind serve every block of it.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, product
from math import lcm, prod
from typing import NamedTuple

from layoutkit.kernels.movement.loops import Axes, Box, Loop, boxes_along, combined, fused_axes, period_of, strides_of
from layoutkit.kernels.movement.regions import Region
from layoutkit.kernels.movement.steps import Manner, Step, padded_step, step_for, tabulated_step
from layoutkit.placement import Axis

BLOCK_BYTES = 16 * 2**10  # of one operand; a block of two or three operands about fills the first cache
_VECTOR = 16  # elements
_MOST_BOXES = 64  # in a block; past that, planning them costs more than it saves


class Source(NamedTuple):
    axes: tuple[Axis, ...]
    manner: Manner


class Nest(NamedTuple):
    """The loops over the blocks of a move. Their operands are y, the scales, and then each source."""

    loops: list[Loop]  # innermost first
    edges: list[int]  # what the last turn of each loop adds to the number of a block's kind
    kinds: list[list[tuple[int, Step]]]  # the steps of each kind of block, each with the number of its source
    zeroes_lanes: bool  # whether the steps also zero the padding of y's lane axis


class _Kind(NamedTuple):
    shape: tuple[int, ...]
    zeros: int  # slots of padding after the end of the first axis


def plan_nest(y: Region, sources: Sequence[Source]) -> Nest:
    """Each block of y is written from each source in turn, while it is in the cache."""
    per_channel, lane_axis = sources[0].manner.transfer.per_channel, y.lane_axis
    scales = [Axis(axis.extent, int(per_channel and i == 1)) for i, axis in enumerate(y.axes)]
    axes: list[Axes] = list(zip(y.axes, scales, *[source.axes for source in sources], strict=True))
    if lane_axis is None:
        axes, zeros = fused_axes(axes), 0
    else:
        axes, zeros = [axes.pop(lane_axis), *fused_axes(axes)], y.padding[lane_axis]
    block_bytes = BLOCK_BYTES if len(sources) <= 2 else 4 * BLOCK_BYTES  # many layouts need more room for long runs
    elements = block_bytes // y.dtype.itemsize
    loops, edges, kinds = _tiling(axes, _block_shape(axes, zeros, elements), zeros)

    planned: dict[tuple[Source, _Kind], list[Step]] = {}  # a long sum repeats its sources
    steps: list[list[tuple[int, Step]]] = []
    zeroes_lanes = zeros > 0
    for kind in kinds:
        steps.append([])
        for number, source in enumerate(sources):
            if (source, kind) not in planned:
                operands = [(each[0], each[2 + number], each[1]) for each in axes]
                planned[source, kind], zeroed = _steps(operands, kind, source.manner)
                zeroes_lanes &= zeroed
            steps[-1] += [(number, step) for step in planned[source, kind]]
            kind = kind._replace(zeros=0)  # the first source has written them
    return Nest(loops, edges, steps, zeroes_lanes)


def _block_shape(axes: Sequence[Axes], zeros: int, elements: int) -> list[int]:
    """A block in which every operand has long runs: it doubles along the axis where some operand goes on soonest."""
    extents, periods = [each[0].extent for each in axes], list(map(period_of, axes))
    block = list(map(min, periods, extents))
    reaches = [_reach(each, size) for each, size in zip(axes, block, strict=True)]
    while growing := [i for i, extent in enumerate(extents) if block[i] < extent]:
        i = min(growing, key=reaches.__getitem__)
        grown = min(2 * block[i], extents[i])
        slots = prod(block) + (zeros * prod(block[1:]) if block[0] == extents[0] else 0)
        if 2 * slots * grown > 3 * elements * block[i]:
            break
        block[i], reaches[i] = grown, 2 * reaches[i]
    return [_evened(*each) for each in zip(block, extents, periods, strict=True)]


def _evened(size: int, extent: int, period: int) -> int:
    """A size near this one that divides the axis, if there is one. Then there are fewer kinds of block to plan."""
    if extent % size == 0:
        return size
    unit = lcm(period, max(_VECTOR, size // _VECTOR))  # whole vectors, and few sizes to try
    sizes = [near for near in range(size * 3 // 2 // unit * unit, size * 2 // 3, -unit) if extent % near == 0]
    return min(sizes, key=lambda near: abs(near - size), default=size)


def _reach(axes: Axes, indices: int) -> int:
    """The least distance that these indices take y or any source."""
    y, _, *sources = strides_of(axes, indices)
    return min([abs(stride) for stride in (y, *sources) if stride], default=0)


def _tiling(axes: Sequence[Axes], block: Sequence[int], zeros: int) -> tuple[list[Loop], list[int], list[_Kind]]:
    """The loops over the blocks in y's order, the edge of each, and the kinds of block."""
    kinds = [_Kind(tuple(block), zeros if zeros and block[0] == axes[0][0].extent else 0)]
    levels = []
    for i, (each, size) in enumerate(zip(axes, block, strict=True)):
        whole, rest = divmod(each[0].extent, size)
        if size < each[0].extent:
            padded = i == 0 and zeros > 0
            levels.append((Loop(whole + (rest > 0), strides_of(each, size)), len(kinds) if rest or padded else 0))
            if rest or padded:
                kinds += [_Kind((*s[:i], rest or size, *s[i + 1 :]), zeros if padded else z) for s, z in kinds]
    levels.sort(key=lambda level: abs(level[0].strides[0]))
    return [loop for loop, _ in levels], [edge for _, edge in levels], kinds


def _steps(axes: Sequence[Axes], kind: _Kind, manner: Manner) -> tuple[list[Step], bool]:
    """The steps that move one block from one source, and whether they write its zeros too."""
    choices = list(map(_first_boxes, axes, kind.shape))
    if prod(map(len, choices)) > _MOST_BOXES:
        return [tabulated_step(axes, kind.shape, manner)], not kind.zeros
    steps, zeroed = [], True
    for boxes in product(*choices):
        box, step = combined(boxes, operands=3), None
        if kind.zeros and boxes[0] is choices[0][-1]:
            step = padded_step(box, manner, kind.zeros) if len(boxes[0].loops) == 1 else None
            zeroed &= step is not None
        steps.append(step or step_for(box, manner))
    return steps, zeroed


@lru_cache(256)  # the kinds of block share most of their axes
def _first_boxes(axes: Axes, extent: int) -> list[Box]:
    return list(islice(boxes_along(axes, 0, extent), _MOST_BOXES + 1))
