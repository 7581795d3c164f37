"""The kernels that move one box of elements from x to y. They differ in how a line of y lies in x."""

from collections.abc import Callable
from functools import cache
from typing import Any

from layoutkit.kernels import host
from layoutkit.kernels.movement.cursor import Cursor, Geometry, Transfer
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    at_most,
    either,
    first_case,
    load,
    loop,
    stack,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.transposes import deinterleave, interleave, transpose

_ALIGNED_VECTORS = 8  # a shorter line does not repay a part of a vector at each end


@cache
def kernel_for(transfer: Transfer, move_panel: Callable[..., None], *sizes: int) -> Callable[..., None]:
    """The kernel that runs one of the functions below on each panel, with these compile-time arguments."""

    @unrolled
    def move(g: Any, panel: Tile, *pointers: Pointer) -> None:
        move_panel(Cursor(transfer, g, *pointers).moved_by(g.panels[panel]), *sizes)

    def move_box(g: Geometry, y: Any, x: Any, scales: Any, next_x: Any, slots: Any) -> None:
        for panel in range(g.panel_count):
            move(g, panel, y, x, scales, next_x, slots)

    return move_box


def short_runs(corner: Cursor, lanes: int) -> None:
    """Each line is side by side in x too, and fits in one vector. With one lane, this serves any strides at all."""
    g = corner.g

    def move_lines(length: Any, width: Any, streams: Any, fetches: Any) -> None:
        def move_line(line: Tile) -> None:
            _move_vector(corner.moved_by(g.lines[line]), 0, lanes, length, width, streams, fetches)

        loop(0, g.line_count, 1, move_line)

    streams = corner.can_stream(0, lanes)
    first_case(
        ((g.length == lanes) & (g.streams | g.fetches == 0), lambda: move_lines(None, None, False, False)),
        (True, lambda: move_lines(g.length, g.width, streams, g.fetches)),
    )


def long_runs(corner: Cursor, lanes: int, summing: bool) -> None:
    """Each line is side by side in x too. It is cut so that the stores of its whole vectors are aligned."""
    g = corner.g

    def move_line(line: Tile) -> None:
        at = corner.moved_by(g.lines[line])

        def move_part(first: Any, last: Tile) -> None:
            length, width = at_most(g.length, last) - first, last - first
            _move_vector(at, first, lanes, at_most(length, lanes), width, False, g.fetches, summing)

        to_aligned = -(address(at.y) / (at.y.dtype.bitwidth // 8)) & lanes - 1
        head = where(g.length > _ALIGNED_VECTORS * lanes, to_aligned, 0)
        tail = head + (g.length - head & -lanes)
        streams = at.can_stream(head, lanes)
        with when(head):
            move_part(0, head)
        loop(head, tail, lanes, lambda i: _move_vector(at, i, lanes, None, None, streams, g.fetches, summing))
        loop(tail, g.width, lanes, lambda i: move_part(i, g.width))

    loop(0, g.line_count, 1, move_line)


def _move_vector(
    at: Cursor, index: Any, lanes: int, length: Any, width: Any, streams: Any, fetches: Any, summing: bool = False
) -> None:
    def read(term: Cursor) -> Tile:
        either(fetches, lambda: term.fetch(index, lanes), lambda: None)
        return term.scaled(index, load(term.x + index, lanes, length), length)

    values = read(at)
    if summing:
        values = loop(1, at.g.terms, 1, lambda term, total: total + read(at.of_term(term)), values)
    at.write(index, values, length, width, streams)


def transposes(corner: Cursor, lanes: int, lines: int) -> None:
    """The lines are side by side in x, element by element. A tile is `lanes` elements of `lines` lines."""
    g, streams = corner.g, corner.can_stream(0, lanes)
    side = min(lines, lanes // 2, host.VECTOR_BYTES * 4 // corner.x.dtype.bitwidth)

    def move_tile(_: Tile, position: Tile) -> Tile:
        line, first = position
        lines_left, length, width = g.line_count - line, g.length - first, g.width - first
        at, sources = corner.moved(first, line), [g.elements[first + lane].x for lane in range(lanes)]
        targets = [at.moved_by(g.lines[line + row]) for row in range(lines)]

        with when((g.fetches != 0) & (line * at.x.dtype.bitwidth & 8 * host.LINE_BYTES - 1 == 0)):
            for source in sources:
                at.fetch(source)

        def read_whole() -> Tile:
            parts = [stack(*[load(at.x + row + x, side) for x in sources]) for row in range(0, lines, side)]
            return stack(*map(transpose, parts))

        def read_part() -> Tile:
            return transpose(stack(*[load(at.x + x, lines, lines_left) for x in sources]))

        def write_whole(streams: bool) -> None:
            for target, values in zip(targets, tile, strict=True):
                target.write(0, target.scaled(first, values), streams=streams)

        def write_part() -> None:
            for row, (target, values) in enumerate(zip(targets, tile, strict=True)):
                with when(lines_left > row):
                    target.write(0, target.scaled(first, values, length), length, width, streams)

        tile = either(lines_left >= lines, read_whole, read_part)
        either(
            (lines_left >= lines) & (length >= lanes),
            lambda: either(streams, lambda: write_whole(True), lambda: write_whole(False)),
            write_part,
        )
        goes_on = lines_left > lines
        return stack(where(goes_on, line + lines, 0), where(goes_on, first, first + lanes))

    # One flat loop: in a nest, LLVM would work out every source's address beforehand, and has no registers for them.
    tiles = (g.line_count + lines - 1) / lines * ((g.width + lanes - 1) / lanes)
    loop(0, tiles, 1, move_tile, stack(tiles, tiles) * 0)


def interleaves(corner: Cursor, lanes: int, length: int) -> None:
    """Like `transposes`, for very short lines that follow each other in y, such as the pixels of an RGB image."""
    g, streams = corner.g, corner.can_stream(0, lanes)

    def move_lines(line: Tile, count: Any) -> None:
        sources = [corner.moved(0, line + g.elements[element].x) for element in range(length)]
        target = corner.moved(line * length, 0)
        tile = interleave(stack(*[load(source.x, lanes, count) for source in sources]))
        with when(g.fetches):
            for source in sources:
                source.fetch(0, lanes)
        for row, values in enumerate(tile):
            left = None if count is None else count * length - row * lanes
            target.write(row * lanes, target.scaled(0, values), left, left, count is None and streams)

    _by_vectors(g.line_count, lanes, move_lines)


def deinterleaves(corner: Cursor, lanes: int, lines: int) -> None:
    """The reverse of `interleaves`: very few lines, whose elements take turns in x."""
    g, streams = corner.g, corner.can_stream(0, lanes)

    def move_elements(first: Tile, count: Any) -> None:
        sources = [corner.moved(0, first * lines + row * lanes) for row in range(lines)]
        lefts = [None if count is None else count * lines - row * lanes for row in range(lines)]
        tile = deinterleave(stack(*[load(source.x, lanes, left) for source, left in zip(sources, lefts, strict=True)]))
        with when(g.fetches):
            for source in sources:
                source.fetch(0, lanes)
        for line, values in enumerate(tile):
            target = corner.moved_by(g.lines[line])
            target.write(first, target.scaled(first, values, count), count, count, count is None and streams)

    _by_vectors(g.length, lanes, move_elements)


def _by_vectors(total: Tile, lanes: int, move: Callable[[Tile, Any], None]) -> None:
    """Call `move(first, count)` on each vector of a range. The count of a whole one is None."""
    whole = total & -lanes
    loop(0, whole, lanes, lambda first: move(first, None))
    with when(total > whole):
        move(whole, total - whole)
