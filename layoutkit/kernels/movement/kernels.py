"""The kernels that move one box of elements from `x` to `y`. Tables of offsets stand in for their outer loops.

Each is called as `kernel(g, y, x, scales, next_y, next_x, slots)`. The next two pointers are where the same box lies
in the next block, which is fetched meanwhile. `slots` holds the addresses of the terms of a sum, x's first.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.compiler import inlined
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
    stack,
    store,
    stream_rows,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.transposes import transpose

Kernel = Callable[..., None]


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
    cached: int  # 1 keeps stores in the cache; with 0, those that are whole and aligned stream past it
    fetch: int  # whether to fetch the next block


class Cursor(NamedTuple):
    """One position in every operand. A kernel holds it as a plain tuple."""

    y: Pointer
    x: Pointer
    scales: Pointer
    next_y: Pointer
    next_x: Pointer


@unrolled
def _moved(cursor: Any, by: Any) -> Cursor:
    y, x, scales, next_y, next_x = cursor
    return Cursor(y + by.y, x + by.x, scales + by.scale, next_y + by.y, next_x + by.x)


def _write(
    transfer: Transfer, g: Any, at: Cursor, index: Any, values: Tile, length: Any = None, width: Any = None
) -> None:
    """Store one vector of a line: `length` results and then zeros, up to `width`. By default, all lanes."""
    y, lanes = at.y + index, values.lanes
    if transfer.work:
        new = narrow(values, transfer.target)
        values = either(g.add, lambda: add_stored(load(y, lanes, length), new, transfer.target), lambda: new)
    if length is not None:
        values = where(lane_numbers(lanes) < length, values, 0)

    def keep() -> None:
        with when(g.fetch & g.cached):
            prefetch(at.next_y + index, 2)
        store(y, values, width)

    if lanes * values.bits < 256:
        return keep()
    misfit = address(y) & min(lanes * values.bits // 8, host.VECTOR_BYTES) - 1 | g.cached
    return either(misfit if width is None else misfit | (width < lanes), keep, lambda: stream_rows(y, 0, values))


def _scaled(transfer: Transfer, g: Any, at: Cursor, index: Any, values: Tile, length: Any = None) -> Tile:
    if not transfer.work:
        return values
    values = widen(values, transfer.source, transfer.work)
    varies = transfer.per_channel and g.scale_stride
    return values * either(
        varies, lambda: load(at.scales + index, values.lanes, length), lambda: splat(at.scales[0], values)
    )


@cache
def run_kernel(transfer: Transfer, lanes: int, long: bool, summing: bool) -> Kernel:
    """For lines that lie side by side in x too. Unless they are long, each is one vector."""

    @unrolled
    def read_one(g: Any, cursor: Any, slots: Pointer, index: Any, length: Any) -> Tile:
        at = Cursor(*cursor)
        with when(g.fetch):
            prefetch(at.next_x + index, 2)
        return _scaled(transfer, g, at, index, load(at.x + index, lanes, length), length)

    @unrolled
    def read_term(g: Any, cursor: Any, slots: Pointer, index: Any, length: Any, term: Any) -> Tile:
        y, x, scales, next_y, next_x = cursor
        x, next_x = (pointer_to(x, address(p) + (slots[term] - slots[0])) for p in (x, next_x))
        return read_one(g, (y, x, scales + term, next_y, next_x), slots, index, length)

    @inlined
    def read_sum(g: Any, cursor: Any, slots: Pointer, index: int, length: Any) -> Tile:
        total = read_one(g, cursor, slots, index, length)
        for term in range(1, g.terms):
            total += read_term(g, cursor, slots, index, length, term)
        return total

    @unrolled
    def write(g: Any, cursor: Any, index: Any, values: Tile, length: Any, width: Any) -> None:
        _write(transfer, g, Cursor(*cursor), index, values, length, width)

    read = read_sum if summing else read_one

    def short_runs(g: Any, y: Any, x: Any, scales: Any, next_y: Any, next_x: Any, slots: Any) -> None:
        for panel in range(g.panel_count):
            corner = _moved((y, x, scales, next_y, next_x), g.panels[panel])
            for line in range(g.line_count):
                at = _moved(corner, g.lines[line])
                write(g, at, 0, read(g, at, slots, 0, g.length), g.length, g.width)

    def long_runs(g: Any, y: Any, x: Any, scales: Any, next_y: Any, next_x: Any, slots: Any) -> None:
        for panel in range(g.panel_count):
            corner = _moved((y, x, scales, next_y, next_x), g.panels[panel])
            for line in range(g.line_count):
                at = _moved(corner, g.lines[line])
                i = 0
                while i < g.width:
                    room = _room(g, at, i, lanes)
                    if room == lanes:
                        while i + lanes <= g.length:
                            write(g, at, i, read(g, at, slots, i, None), None, None)
                            i += lanes
                    if i < g.width:
                        length, width = _least(room, g.length - i), _least(room, g.width - i)
                        write(g, at, i, read(g, at, slots, i, length), length, width)
                        i += room

    return long_runs if long else short_runs


@unrolled
def _least(one: Tile, other: Tile) -> Tile:
    return where(one < other, one, other)


@unrolled
def _room(g: Any, cursor: Any, index: Tile, lanes: int) -> Tile:
    """How many elements bring y to a multiple of a vector. A line of a few vectors is not worth aligning."""
    y = Cursor(*cursor).y + index
    past = address(y) / (y.dtype.bitwidth // 8) & lanes - 1
    return where(g.length > 8 * lanes, lanes - past, lanes)


@cache
def transposing_kernel(transfer: Transfer, lanes: int, lines: int) -> Kernel:
    """For lines that lie side by side in x, element by element. It turns `lanes` elements of `lines` lines at once."""

    @unrolled
    def move_tile(g: Any, cursor: Any, line: Tile, first: Tile) -> None:
        at, lines_left = Cursor(*cursor), g.line_count - line
        length, width = g.length - first, g.width - first
        sources = [g.elements[first + lane].x + line for lane in range(lanes)]
        with when(g.fetch & (line * at.x.dtype.bitwidth & 8 * host.LINE_BYTES - 1 == 0)):
            for source in sources:
                prefetch(at.next_x + source, 2)

        def read(count: Tile | None) -> Tile:
            return stack(*[load(at.x + source, lines, count) for source in sources])

        tile = either(lines_left >= lines, lambda: transpose(read(None)), lambda: transpose(read(lines_left)))

        def write(length: Tile | None, width: Tile | None) -> None:
            for row, values in enumerate(tile):
                with when(lines_left > row):
                    to = _moved(at, g.lines[line + row])
                    _write(transfer, g, to, first, _scaled(transfer, g, to, first, values, length), length, width)

        either(length >= lanes, lambda: write(None, None), lambda: write(length, width))

    def transposes(g: Any, y: Any, x: Any, scales: Any, next_y: Any, next_x: Any, slots: Any) -> None:
        for panel in range(g.panel_count):
            corner = _moved((y, x, scales, next_y, next_x), g.panels[panel])
            first = 0
            while first < g.width:
                line = 0
                while line < g.line_count:
                    move_tile(g, corner, line, first)
                    line += lines
                first += lanes

    return transposes
