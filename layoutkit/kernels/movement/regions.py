"""The part of an operand that one move reads or writes."""

from typing import Any, NamedTuple, Self

import numpy as np

from layoutkit.placement import Axis, Placement

_WIDEST_LANE_BLOCK = 256


class Region(NamedTuple):
    """Like a placement, but its axes need not be canonical, so they can go on into the padding."""

    dtype: np.dtype[Any]
    axes: tuple[Axis, ...]
    padding: tuple[int, ...]  # the indices after the end of each axis that must be zeroed
    offset: int = 0  # from the operand's address, in elements

    @classmethod
    def read(cls, x: Placement) -> Self:
        return cls(x.dtype, x.axes, (0,) * len(x.axes))

    @classmethod
    def written(cls, y: Placement) -> Self:
        if not y.has_padding:
            return cls.read(y)
        layout = y.layout
        padding = tuple([padded - extent for padded, extent in zip(layout.padded_shape, y.shape, strict=True)])
        axes = [
            Axis(axis.extent, layout.strides[i], layout.blocks_of(i)) if padding[i] else axis
            for i, axis in enumerate(y.axes)
        ]
        return cls(y.dtype, tuple(axes), padding)

    @property
    def lane_axis(self) -> int | None:
        """The axis whose padding lies straight after its last element, as the channels' does in nChw16c."""
        for i, (axis, padding) in enumerate(zip(self.axes, self.padding, strict=True)):
            if padding and axis.blocks[-1][1] == 1 and padding < axis.blocks[-1][0] <= _WIDEST_LANE_BLOCK:
                return i
        return None

    def part(self, along: int, first: int, last: int) -> Self:
        """A range of one axis of a whole operand. The part that ends the axis keeps its padding."""
        axis, padding = self.axes[along], self.padding[along]
        if padding and last == axis.extent:
            return self._with(along, axis._replace(extent=last - first, start=first), padding)
        offset, axis = axis.select(range(first, last))
        return self._with(along, axis, 0)._replace(offset=offset)

    def paddings(self) -> list[Self]:
        """The padding as regions that do not overlap. That of the lane axis comes first, and holds no other's."""
        rest, lane_axis, regions = self._replace(padding=(0,) * len(self.axes)), self.lane_axis, []
        for i in sorted(range(len(self.axes)), key=lambda i: i != lane_axis):
            axis, padding = self.axes[i], self.padding[i]
            if padding:
                regions.append(rest._with(i, axis._replace(extent=padding, start=axis.start + axis.extent), 0))
                rest = rest._with(i, axis._replace(extent=axis.extent + padding), 0)
        return regions

    def as_words(self) -> Self:
        """The same bytes as unsigned integers. An item that is no integer's size gets a last axis of its words."""
        size = self.dtype.itemsize
        word = np.dtype(f"u{min(size & -size, 8)}")
        words = size // word.itemsize
        if words == 1:
            return self._replace(dtype=word)
        axes = [
            axis._replace(stride=axis.stride * words, blocks=tuple([(n, stride * words) for n, stride in axis.blocks]))
            for axis in self.axes
        ]
        return type(self)(word, (*axes, Axis(words, 1)), (*self.padding, 0), self.offset * words)

    def _with(self, i: int, axis: Axis, padding: int) -> Self:
        axes, paddings = list(self.axes), list(self.padding)
        axes[i], paddings[i] = axis, padding
        return self._replace(axes=tuple(axes), padding=tuple(paddings))
