"""Where the elements of any operand lie: a dense layout, a view of one, or a strided NumPy array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit import tags
from layoutkit.layout import Layout, Shape, axis_offset

_REMEMBERED = 4096  # placements are compared by identity in the plan cache, so equal ones are reused


class Axis(NamedTuple):
    """One axis's term of an offset. Index `i` is at position `start + step * i` of a possibly blocked axis.

    Axes are canonical. One that a single stride can describe has no blocks, start 0 and step 1, and an axis
    of fewer than two elements has stride 0.
    """

    extent: int
    stride: int  # of the outer index, in elements
    blocks: tuple[tuple[int, int], ...] = ()  # (size, stride), outermost first
    start: int = 0
    step: int = 1

    def offset(self, index: int) -> int:
        return axis_offset(self.start + self.step * index, self.stride, self.blocks)

    def offsets(self, indices: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
        indices = np.arange(self.extent, dtype=np.int64) if indices is None else indices
        return axis_offset(self.start + self.step * indices, self.stride, self.blocks)

    def select(self, indices: range) -> tuple[int, "Axis"]:
        """The canonical axis that holds these indices, and the offset at which it starts."""
        extent, start, step = len(indices), self.start + self.step * indices.start, self.step * indices.step
        if extent <= 1:
            return (self.offset(indices.start) if extent else 0), Axis(extent, 0)
        shift, stride, blocks = 0, self.stride, list(self.blocks)
        while blocks and step % blocks[-1][0] == 0:  # the innermost digit never changes
            size, block_stride = blocks.pop()
            shift, start, step = shift + start % size * block_stride, start // size, step // size
        while blocks:
            period = prod(size for size, _ in blocks)
            first, last = sorted((start // period, (start + step * (extent - 1)) // period))
            shift, start = shift + first * stride, start - first * period
            if first != last and stride != prod(blocks[0]):
                return shift, Axis(extent, stride, tuple(blocks), start, step)
            _, stride = blocks.pop(0)  # the outer digit never changes, or only continues the next
        return shift + start * stride, Axis(extent, stride * step)


@dataclass(frozen=True, eq=False)
class Placement:
    """All that a backend needs to know of an operand, bar its address. Use `matches` to compare two.

    An element lies at the sum of its axes' terms, in elements from the operand's address.
    """

    layout: Layout  # for a view, its parent's format at the view's shape
    dtype: np.dtype[Any]
    axes: tuple[Axis, ...]
    dense: bool  # the memory is exactly `layout`, and the padding is this operand's to write
    constant: bool  # the values never change, so packing them is paid for once

    @cached_property
    def shape(self) -> Shape:
        return self.layout.shape

    @cached_property
    def size(self) -> int:
        """The number of elements, without padding."""
        return prod(self.shape)

    @cached_property
    def has_padding(self) -> bool:
        """Whether there is padding that belongs to this operand. A view through a block has none."""
        return self.dense and self.layout.is_padded

    @cached_property
    def strides(self) -> tuple[int, ...] | None:
        """The stride of each axis in elements, if that is enough to describe the operand."""
        return None if any(axis.blocks for axis in self.axes) else tuple(axis.stride for axis in self.axes)

    @cached_property
    def span(self) -> tuple[int, int]:
        """The range of bytes, from the operand's address, that holds all of it."""
        if self.dense or not self.size:
            return 0, self.layout.size * self.dtype.itemsize
        ends = [(axis.offset(0), axis.offset(axis.extent - 1)) for axis in self.axes]
        return sum(map(min, ends)) * self.dtype.itemsize, (sum(map(max, ends)) + 1) * self.dtype.itemsize

    @cached_property
    def key(self) -> str:
        """Equal for placements that put the same elements, and the same padding, at the same offsets."""
        return repr((self.dtype, self.axes, self.layout.digits if self.has_padding else None))

    def matches(self, other: "Placement") -> bool:
        return self is other or self.key == other.key

    def offsets(self, indices: Sequence[NDArray[np.int64]] = ()) -> NDArray[np.int64]:
        """The offset of every element in an array of the logical shape, or of those at these indices of each axis."""
        total = np.zeros((), np.int64)
        for position, axis in enumerate(self.axes):
            total = np.add.outer(total, axis.offsets(indices[position] if indices else None))
        return total

    def compact(self, dtype: np.dtype[Any] | None = None) -> "Placement":
        """The dense placement of the same format and shape."""
        return dense(self.layout.format, self.shape, self.dtype if dtype is None else dtype)

    def describe(self) -> str:
        return (self.layout.name or "scalar") if self.dense else f"view of {self.layout.name}"


@lru_cache(_REMEMBERED)
def place(format: tags.Format, dtype: np.dtype[Any], axes: tuple[Axis, ...], padded: bool, constant: bool) -> Placement:
    """The placement of these canonical axes. `padded` says whether the format's padding would be its own."""
    layout = Layout(format, [axis.extent for axis in axes])
    is_dense = not layout.size or (axes == _axes_of(layout) and (padded or not layout.is_padded))
    return Placement(layout, dtype, axes, is_dense, constant)


@lru_cache(_REMEMBERED)
def dense(tag: str | tags.Format | None, shape: Shape, dtype: np.dtype[Any], constant: bool = False) -> Placement:
    """The placement of a whole buffer in this format."""
    layout = Layout(tag, shape)
    return place(layout.format, dtype, _axes_of(layout), True, constant)


def strided(shape: Shape, strides: Sequence[int], dtype: np.dtype[Any], constant: bool = False) -> Placement:
    """The placement of an array with these strides, in elements."""
    axes = tuple(Axis(extent, stride if extent > 1 else 0) for extent, stride in zip(shape, strides, strict=True))
    order = _order_by_stride([abs(axis.stride) for axis in axes])
    return place(tags.format_of(order), dtype, axes, False, constant)


def padded_axes(layout: Layout) -> list[Axis]:
    """The axes of a layout, each as long as its padding makes it, and not canonical."""
    return [Axis(size, layout.strides[axis], layout.blocks_of(axis)) for axis, size in enumerate(layout.padded_shape)]


def _axes_of(layout: Layout) -> tuple[Axis, ...]:
    return tuple(axis.select(range(extent))[1] for axis, extent in zip(padded_axes(layout), layout.shape, strict=True))


def _order_by_stride(strides: list[int]) -> tuple[int, ...]:
    """The axes, outermost first. Those of stride 0 could go anywhere, so a familiar order wins if it fits."""

    def fits(order: Iterable[int]) -> bool:
        steps = [strides[axis] for axis in order if strides[axis]]
        return steps == sorted(steps, reverse=True)

    plain = tuple(range(len(strides)))
    channels_last = plain[:1] + plain[2:] + plain[1:2]
    by_stride = tuple(sorted(plain, key=lambda axis: (strides[axis] != 0, -strides[axis])))
    return next(filter(fits, (plain, channels_last, plain[::-1], by_stride)))
