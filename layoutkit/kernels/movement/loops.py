"""Loop nests that visit the same elements of several operands. It sees only axes and strides, never a tag.

A blocked axis has no single stride, but it is made of a few boxes that do. Channels 0 to 19 of an `nChw8c` operand
are two boxes: 2 blocks of 8 channels, and then 4 channels. A tensor's boxes are the products of its axes' boxes.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import gcd, lcm, prod
from operator import add
from typing import NamedTuple

from layoutkit.placement import Axis

Axes = tuple[Axis, ...]  # one logical axis, as each operand has it


class Loop(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # for each operand, in elements


class Box(NamedTuple):
    """A nest of loops, and where it starts in each operand."""

    offsets: tuple[int, ...]
    loops: tuple[Loop, ...]


def boxes_along(axes: Axes, first: int, last: int) -> Iterator[Box]:
    """Boxes that hold each of these indices of one axis once. Blocks that do not divide each other give many."""
    while first < last:
        blocks = [_largest_block_left(axis, first, last - 1) if axis.blocks else 1 for axis in axes]
        period = lcm(*[block // gcd(block, axis.step) for axis, block in zip(axes, blocks, strict=True)])
        repeats = (last - first) // period
        if period == 1:
            yield Box(tuple([axis.offset(first) for axis in axes]), (Loop(repeats, strides_of(axes, 1, first)),))
            return
        if repeats > 1:
            end, outer = first + period * repeats, Loop(repeats, strides_of(axes, period, first))
            yield from (Box(box.offsets, (*box.loops, outer)) for box in boxes_along(axes, first, first + period))
        else:
            block = max(blocks)
            end = _next_block(axes[blocks.index(block)], first, block)
            yield from boxes_along(axes, first, end)
        first = end


def combined(boxes: Iterable[Box], operands: int) -> Box:
    """The product of one box from each axis, with its loops fused."""
    offsets = (0,) * operands
    loops: list[Loop] = []
    for box in boxes:
        offsets = tuple(map(add, offsets, box.offsets))
        loops += box.loops
    return Box(offsets, tuple(fused(loops)))


def fused(loops: Iterable[Loop]) -> list[Loop]:
    """The fewest loops that do the same, innermost first by the first operand's strides."""
    result: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: abs(loop.strides[0])):
        if result and loop.strides == tuple([stride * result[-1].extent for stride in result[-1].strides]):
            result[-1] = Loop(result[-1].extent * loop.extent, result[-1].strides)
        elif loop.extent != 1:
            result.append(loop)
    return result


def fused_axes(axes: Sequence[Axes]) -> list[Axes]:
    """The fewest axes that hold the same elements: height and width become one where every operand allows it."""
    blocked = [each for each in axes if any(axis.blocks for axis in each)]
    plain = [Loop(each[0].extent, tuple([axis.stride for axis in each])) for each in axes if each not in blocked]
    return blocked + [tuple([Axis(extent, stride) for stride in strides]) for extent, strides in fused(plain)]


def period_of(axes: Axes) -> int:
    """The least number of indices after which every operand's pattern of offsets repeats."""
    blocks = [prod([size for size, _ in axis.blocks]) for axis in axes]
    return lcm(*[block // gcd(block, axis.step) for axis, block in zip(axes, blocks, strict=True)])


def strides_of(axes: Axes, indices: int, first: int = 0) -> tuple[int, ...]:
    """How far this many indices take each operand."""
    return tuple([axis.offset(first + indices) - axis.offset(first) for axis in axes])


def _largest_block_left(axis: Axis, first: int, final: int) -> int:
    """The size, in positions, of the largest block that holds one of the two indices but not the other."""
    one, other, block = axis.start + axis.step * first, axis.start + axis.step * final, 1
    for size, _ in reversed(axis.blocks):
        if one // (block * size) == other // (block * size):
            break
        block *= size
    return block


def _next_block(axis: Axis, index: int, block: int) -> int:
    """The first index after this one that lies in another block of this size."""
    within = (axis.start + axis.step * index) % block
    room = block - 1 - within if axis.step > 0 else within
    return index + room // abs(axis.step) + 1
