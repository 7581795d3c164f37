"""What the movement kernels have in common: the geometry of a box, and reading and writing one vector of it."""

from typing import Any, NamedTuple, Self

from layoutkit.kernels import host
from layoutkit.kernels.movement.conversion import add_stored, narrow, widen
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    either,
    lane_numbers,
    load,
    pointer_to,
    prefetch,
    splat,
    store,
    stream_rows,
    where,
)

_LEAST_STREAMED_BYTES = 32
_FETCH_LEVEL = 2  # the first cache has no room for the next block


class Transfer(NamedTuple):
    """What happens to a value on its way: `y = convert(x * scale)`, or a copy of its bits."""

    source: str
    target: str
    work: str | None = None  # the float that it is scaled in; None copies
    per_channel: bool = False


class Offset(NamedTuple):
    y: int
    x: int
    scale: int


class Geometry(NamedTuple):
    """A box: panels of lines, each line a run of `length` elements that lie side by side in y."""

    panels: Table  # of Offset
    panel_count: int
    lines: Table  # of Offset
    line_count: int
    elements: Table  # of Offset: those of one line, if they are not side by side in x too
    length: int
    width: int  # the length, and then any padding to zero
    scale_stride: int  # along a line: 0 or 1
    terms: int
    add: int
    streams: int  # whether aligned vectors are stored past the caches
    regular: int  # whether elements and lines are evenly spaced, and plain stores and one scale will do
    ahead: int  # from a store to the line that is fetched with it
    fetches: int  # whether the next block is fetched meanwhile


class Cursor(NamedTuple):
    """One position in every operand, while a kernel compiles. An `index` counts elements from there."""

    transfer: Transfer
    g: Any
    y: Pointer
    x: Pointer
    scales: Pointer
    next_x: Pointer  # the same position in the next block
    slots: Pointer  # the addresses of the terms of a sum, x's first
    may_add: bool = True  # False where a kernel has already tested `g.add`

    def moved(self, y: Any, x: Any, scale: Any = 0) -> Self:
        return self._replace(y=self.y + y, x=self.x + x, scales=self.scales + scale, next_x=self.next_x + x)

    def moved_by(self, offset: Offset) -> Self:
        return self.moved(offset.y, offset.x, offset.scale)

    def of_term(self, term: Tile) -> Self:
        x, next_x = (pointer_to(p, address(p) + self.slots[term] - self.slots[0]) for p in (self.x, self.next_x))
        return self._replace(x=x, next_x=next_x, scales=self.scales + term)

    def fetch(self, index: Any, lanes: int = 1) -> None:
        """Start fetching these elements of x's next block."""
        for lane in range(0, lanes, 8 * host.LINE_BYTES // self.x.dtype.bitwidth):
            prefetch(self.next_x + index + lane, _FETCH_LEVEL)

    def can_stream(self, index: Any, lanes: int) -> Any:
        size = lanes * self.y.dtype.bitwidth // 8
        return size >= _LEAST_STREAMED_BYTES and (self.g.streams != 0) & (address(self.y + index) & size - 1 == 0)

    def scaled(self, index: Any, stored: Tile, length: Any = None) -> Tile:
        """A vector of x that belongs at this index of a line, ready to be summed and written."""
        source, _, work, per_channel = self.transfer
        if work is None:
            return stored
        values = widen(stored, source, work)
        return values * either(
            per_channel and self.g.scale_stride,
            lambda: load(self.scales + index, values.lanes, length),
            lambda: splat(self.scales[0], values),
        )

    def write(self, index: Any, values: Tile, length: Any = None, width: Any = None, streams: Any = False) -> None:
        """Store `length` results and then zeros, up to `width`; by default, all lanes. Only all lanes can stream."""
        y, lanes, target = self.y + index, values.lanes, self.transfer.target
        if self.transfer.work:
            new = narrow(values, target)
            adds = self.may_add and streams is not True and self.g.add
            values = either(adds, lambda: add_stored(load(y, lanes, length), new, target), lambda: new)
        if length is not None:
            values = where(lane_numbers(lanes) < length, values, 0)

        def keep() -> None:
            if lanes > 1 and not host.AMD:  # others fetch ahead only of loads, so stores would wait for each line
                prefetch(y + self.g.ahead)
            store(y, values, width)

        either(streams, lambda: stream_rows(y, 0, values), keep)
