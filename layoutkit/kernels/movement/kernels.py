"""The kernels that move one box of elements from x to y. They differ in how a line of y lies in x.

Each function runs while its kernel compiles, as an `unrolled` one does. A length or width of None is a whole vector.
"""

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
    join,
    load,
    loop,
    stack,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.transposes import deinterleave, interleave, transpose

_GROUP = 4  # short lines to a turn of the loop
_ALIGNED_VECTORS = 8  # a shorter line does not repay a part of a vector at each end


@cache
def kernel_for(transfer: Transfer, move_panel: Callable[..., None], *sizes: int) -> Callable[..., None]:
    """The kernel that runs one of the functions below on each panel, with these compile-time arguments."""

    @unrolled
    def move(g: Any, panel: Tile, *pointers: Pointer) -> None:
        move_panel(Cursor._make((transfer, g, *pointers, True)).moved_by(g.panels[panel]), *sizes)

    def move_box(g: Geometry, y: Any, x: Any, scales: Any, next_x: Any, slots: Any) -> None:
        for panel in range(g.panel_count):
            move(g, panel, y, x, scales, next_x, slots)

    return move_box


def short_runs(corner: Cursor, lanes: int) -> None:
    """Each line is side by side in x too, and fits in one vector. With one lane, this serves any strides at all."""
    g = corner.g

    def move_line(line: Tile, length: Any, width: Any, streams: Any = False, fetches: Any = False) -> None:
        _move_vector(corner.moved_by(g.lines[line]), 0, lanes, length, width, streams, fetches)

    def move_groups(length: Any, width: Any) -> None:
        loop(0, grouped, _GROUP, lambda first: [move_line(first + line, length, width) for line in range(_GROUP)])

    # In the cache, instructions set the pace, so most lines go in groups and test no flag.
    grouped = where(g.streams | g.fetches == 0, g.line_count & -_GROUP, 0)
    first_case(
        (g.length == lanes, lambda: move_groups(None, None)),
        (g.width == lanes, lambda: move_groups(g.length, None)),
        (True, lambda: move_groups(g.length, g.width)),
    )
    streams = corner.can_stream(0, lanes)
    loop(grouped, g.line_count, 1, lambda line: move_line(line, g.length, g.width, streams, g.fetches))


def paired_runs(corner: Cursor, lanes: int) -> None:
    """Each line is one vector, whose two halves lie apart in x, as blocks of 8 channels do."""
    g, streams = corner.g, corner.can_stream(0, lanes)
    second = g.elements[1].x

    def move_line(line: Tile) -> None:
        at = corner.moved_by(g.lines[line])
        with when(g.fetches):
            at.fetch(0)
            at.fetch(second)
        at.write(0, at.scaled(0, join(load(at.x, lanes // 2), load(at.x + second, lanes // 2))), streams=streams)

    loop(0, g.line_count, 1, move_line)


def long_runs(corner: Cursor, lanes: int, summing: bool) -> None:
    """Each line is side by side in x too. It is cut so that the stores of its whole vectors are aligned."""
    g = corner.g

    def move_line(line: Tile) -> None:
        at = corner.moved_by(g.lines[line])

        def move_part(first: Any, last: Tile) -> None:
            length, width = at_most(g.length, last) - first, last - first
            _move_vector(at, first, lanes, at_most(length, lanes), width, False, g.fetches, summing)

        def move_whole(at: Cursor, streams: Any = False, fetches: Any = False) -> None:
            loop(head, tail, lanes, lambda i: _move_vector(at, i, lanes, None, None, streams, fetches, summing))

        to_aligned = -(address(at.y) / (at.y.dtype.bitwidth // 8)) & lanes - 1
        head = where(g.length > _ALIGNED_VECTORS * lanes, to_aligned, 0)
        tail = head + (g.length - head & -lanes)
        streams = at.can_stream(head, lanes)
        with when(head):
            move_part(0, head)
        first_case(
            (g.streams | g.fetches | g.add == 0, lambda: move_whole(at._replace(may_add=False))),
            (True, lambda: move_whole(at, streams, g.fetches)),
        )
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
    side = min(lines, lanes // 2, host.VECTOR_BYTES * 4 // corner.x.dtype.bitwidth)  # at most half a register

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

        def write_whole(length: Tile | None, streams: Any) -> None:
            for target, values in zip(targets, tile, strict=True):
                target.write(0, target.scaled(first, values, length), length, None, streams)

        def write_part() -> None:
            for row, (target, values) in enumerate(zip(targets, tile, strict=True)):
                with when(lines_left > row):
                    target.write(0, target.scaled(first, values, length), length, width, streams)

        tile = either(lines_left >= lines, read_whole, read_part)
        first_case(
            ((lines_left < lines) | (width < lanes), write_part),
            (length < lanes, lambda: write_whole(length, streams)),
            (streams, lambda: write_whole(None, True)),
            (True, lambda: write_whole(None, False)),
        )
        # Lines of two tiles are finished at once. Longer ones would keep too many rows of x in the cache.
        down = where(lines_left > lines, stack(line + lines, first), stack(line * 0, first + lanes))
        across = where(width > lanes, stack(line, first + lanes), stack(line + lines, first * 0))
        return where(g.width > 2 * lanes, down, across)

    # One flat loop: in a nest, LLVM would work out every source's address beforehand, and has no registers for them.
    tiles = (g.line_count + lines - 1) / lines * ((g.width + lanes - 1) / lanes)
    loop(0, tiles, 1, move_tile, stack(tiles, tiles) * 0)


def interleaves(corner: Cursor, lanes: int, width: int) -> None:
    """Like `transposes`, for lines of at most a vector that follow each other in y, such as RGB pixels."""
    g, streams = corner.g, corner.can_stream(0, lanes)
    sources = [corner.moved(0, g.elements[element].x) for element in range(width)]

    def move_lines(line: Tile, count: Any) -> None:
        rows = [load(source.x + line, lanes, count) for source in sources]
        tile = interleave(stack(*[where(g.length > element, row, 0) for element, row in enumerate(rows)]))
        with when(g.fetches):
            for source in sources:
                source.fetch(line, lanes)
        target = corner.moved(line * width, 0)
        for row, values in enumerate(tile):
            left = None if count is None else count * width - row * lanes
            target.write(row * lanes, target.scaled(0, values), left, left, count is None and streams)

    _by_vectors(g.line_count, lanes, move_lines)


def deinterleaves(corner: Cursor, lanes: int, pitch: int) -> None:
    """The reverse of `interleaves`: a few lines whose elements take turns in x, where each turn is `pitch` long."""
    g, streams = corner.g, corner.can_stream(0, lanes)
    gap = pitch - g.line_count  # the one after the last turn is not x's to read

    def move_elements(first: Tile, count: Any) -> None:
        sources = [corner.moved(0, first * pitch + row * lanes) for row in range(pitch)]
        lefts = [None if count is None else count * pitch - gap - row * lanes for row in range(pitch)]
        tile = deinterleave(stack(*[load(source.x, lanes, left) for source, left in zip(sources, lefts, strict=True)]))
        with when(g.fetches):
            for source in sources:
                source.fetch(0, lanes)
        for line, values in enumerate(tile):
            with when(g.line_count > line):
                target = corner.moved_by(g.lines[line])
                target.write(first, target.scaled(first, values, count), count, count, count is None and streams)

    _by_vectors(g.length, lanes, move_elements, spare=gap > 0)


def _by_vectors(total: Tile, lanes: int, move: Callable[[Tile, Any], None], spare: Any = 0) -> None:
    """Call `move(first, count)` on each vector of a range. The count is None if it is whole, with `spare` after it."""
    whole = total - spare & -lanes
    loop(0, whole, lanes, lambda first: move(first, None))
    with when(total > whole):
        move(whole, total - whole)
