"""Cutting a move into blocks that fit the cache, and planning the steps of each kind of block.

All blocks are alike, except the last along an axis that they do not divide. So a tensor of any size has a few kinds
of block, and the tables of a kind serve every block of it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import prod
from typing import NamedTuple

from layoutkit.kernels.movement.loops import Axes, Loop, boxes_along, combined, fused_axes, period_of, strides_of
from layoutkit.kernels.movement.regions import Region
from layoutkit.kernels.movement.steps import Manner, Step, step_for, tabulated_step
from layoutkit.placement import Axis

BLOCK_BYTES = 16 * 2**10  # of one operand; a block of two or three operands about fills the first cache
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


def plan_nest(y: Region, sources: Sequence[Source]) -> Nest:
    """Each block of y is written from each source in turn, while it is in the cache."""
    per_channel, lane_axis = sources[0].manner.transfer.per_channel, y.lane_axis
    scales = [Axis(axis.extent, int(per_channel and i == 1)) for i, axis in enumerate(y.axes)]
    axes: list[Axes] = list(zip(y.axes, scales, *[source.axes for source in sources], strict=True))
    if lane_axis is None:
        axes, zeros = fused_axes(axes), 0
    else:
        axes, zeros = [axes.pop(lane_axis), *fused_axes(axes)], y.padding[lane_axis]
    block = _block_shape(axes, zeros, BLOCK_BYTES // y.dtype.itemsize)

    levels = []
    shapes = [(block, 0 if axes and block[0] < axes[0][0].extent else zeros)]
    for i, (each, size) in enumerate(zip(axes, block, strict=True)):
        if size < each[0].extent:
            count, last = -(-each[0].extent // size), each[0].extent % size
            ends_lanes = i == 0 and zeros > 0
            levels.append((Loop(count, strides_of(each, size)), len(shapes) if last or ends_lanes else 0))
            if last or ends_lanes:
                shapes += [([*s[:i], last or size, *s[i + 1 :]], zeros if ends_lanes else z) for s, z in shapes]
    levels.sort(key=lambda level: abs(level[0].strides[0]))

    kinds, zeroes_lanes = [], zeros > 0
    for shape, trailing in shapes:
        steps: list[tuple[int, Step]] = []
        planned: dict[tuple[Source, int], list[Step]] = {}  # a long sum repeats its sources
        for number, source in enumerate(sources):
            key = source, trailing if number == 0 else 0
            if key not in planned:
                planned[key], zeroed = _steps([(e[0], e[2 + number], e[1]) for e in axes], shape, source.manner, key[1])
                zeroes_lanes &= zeroed
            steps += [(number, step) for step in planned[key]]
        kinds.append(steps)
    return Nest([loop for loop, _ in levels], [edge for _, edge in levels], kinds, zeroes_lanes)


def _block_shape(axes: Sequence[Axes], zeros: int, elements: int) -> list[int]:
    """A block in which every operand has long runs: it doubles along the axis where some operand goes on soonest."""
    extents = [each[0].extent for each in axes]
    block = [min(period_of(each), extent) for each, extent in zip(axes, extents, strict=True)]
    reach = [min(filter(None, map(abs, _data_strides(each, size))), default=0) for each, size in zip(axes, block, strict=True)]
    while growing := [i for i, extent in enumerate(extents) if block[i] < extent]:
        i = min(growing, key=reach.__getitem__)
        size = prod(block) if not zeros or block[0] < extents[0] else prod(block[1:]) * (block[0] + zeros)
        if 3 * size >= 2 * elements and 2 * extents[i] > 3 * block[i] or size > elements:
            break
        block[i], reach[i] = min(2 * block[i], extents[i]), 2 * reach[i]
    return block


def _data_strides(axes: Axes, indices: int) -> Iterator[int]:
    y, _, *sources = strides_of(axes, indices)
    return iter((y, *sources))


def _steps(axes: Sequence[Axes], shape: Sequence[int], manner: Manner, zeros: int) -> tuple[list[Step], bool]:
    """The steps that move one block, and whether they write this many zeros after the end of its first axis."""
    choices = [list(islice(boxes_along(each, 0, n), _MOST_BOXES + 1)) for each, n in zip(axes, shape, strict=True)]
    if prod(map(len, choices)) > _MOST_BOXES:
        return [tabulated_step(axes, shape, manner)], not zeros
    steps, zeroed = [], True
    for boxes in product(*choices):
        box, step = combined(boxes, 3), None
        if zeros and boxes[0] is choices[0][-1]:
            step = step_for(box, manner, zeros) if len(boxes[0].loops) == 1 else None
            zeroed &= step is not None
        steps.append(step or step_for(box, manner))
    return steps, zeroed
