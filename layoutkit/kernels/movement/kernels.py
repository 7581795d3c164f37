"""The kernels that move one box of elements from x to y. They differ in how a line of y lies in x.

Each function runs while its kernel compiles, as an `unrolled` one does. A length or width of None is a whole vector.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from layoutkit.kernels import host
from layoutkit.kernels.movement.cursor import Cursor, Geometry, Transfer
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    Variable,
    address,
    at_most,
    either,
    first_case,
    in_register,
    join,
    load,
    load_rows,
    loop,
    splat,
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
    def move_panels(g: Any, y: Pointer, x: Pointer, scales: Pointer, next_x: Pointer, slots: Pointer) -> None:
        for panel in loop(0, g.panel_count):
            move_panel(Cursor(transfer, g, y, x, scales, next_x, slots).moved_by(g.panels[panel]), *sizes)

    def move_box(g: Geometry, y: Any, x: Any, scales: Any, next_x: Any, slots: Any) -> None:
        move_panels(g, y, x, scales, next_x, slots)

    return move_box


def short_runs(corner: Cursor, lanes: int) -> None:
    """Each line is side by side in x too, and fits in one vector. With one lane, this serves any strides at all."""
    g, streams = corner.g, corner.can_stream(0, lanes)

    # In the cache, instructions set the pace, so most lines go in groups and test no flag.
    grouped = where(g.streams | g.fetches == 0, g.line_count & -_GROUP, 0)
    for fits, length, width in [
        (g.length == lanes, None, None),
        ((g.length < lanes) & (g.width == lanes), g.length, None),
        (g.width < lanes, g.length, g.width),
    ]:
        with when(fits):
            for first in loop(0, grouped, _GROUP):
                for line in range(_GROUP):
                    _move_vector(corner.moved_by(g.lines[first + line]), 0, lanes, length, width)
    for rest in loop(grouped, g.line_count):
        _move_vector(corner.moved_by(g.lines[rest]), 0, lanes, g.length, g.width, streams, g.fetches)


def paired_runs(corner: Cursor, lanes: int) -> None:
    """Each line is one vector, whose two halves lie apart in x, as blocks of 8 channels do."""
    g, streams, second = corner.g, corner.can_stream(0, lanes), corner.g.elements[1].x
    for line in loop(0, g.line_count):
        at = corner.moved_by(g.lines[line])
        with when(g.fetches):
            at.fetch(0)
            at.fetch(second)
        at.write(0, at.scaled(0, join(load(at.x, lanes // 2), load(at.x + second, lanes // 2))), streams=streams)


def long_runs(corner: Cursor, lanes: int, summing: bool) -> None:
    """Each line is side by side in x too. It is cut so that the stores of its whole vectors are aligned."""
    g = corner.g
    flags = g.streams | g.fetches | g.add
    for line in loop(0, g.line_count):
        at = corner.moved_by(g.lines[line])
        to_aligned = -(address(at.y) / (at.y.dtype.bitwidth // 8)) & lanes - 1
        head = where(g.length > _ALIGNED_VECTORS * lanes, to_aligned, 0)
        tail = head + (g.length - head & -lanes)
        with when(head):
            _move_vector(at, 0, lanes, head, head, False, g.fetches, summing)
        with when(flags == 0):
            for i in loop(head, tail, lanes):
                _move_vector(at._replace(may_add=False), i, lanes, summing=summing)
        with when(flags):
            streams = at.can_stream(head, lanes)
            for i in loop(head, tail, lanes):
                _move_vector(at, i, lanes, None, None, streams, g.fetches, summing)
        for i in loop(tail, g.width, lanes):
            _move_vector(at, i, lanes, at_most(g.length - i, lanes), g.width - i, False, g.fetches, summing)


def _move_vector(
    at: Cursor,
    index: Any,
    lanes: int,
    length: Any = None,
    width: Any = None,
    streams: Any = False,
    fetches: Any = False,
    summing: bool = False,
) -> None:
    def read(term: Cursor) -> Tile:
        either(fetches, lambda: term.fetch(index, lanes), lambda: None)
        return term.scaled(index, load(term.x + index, lanes, length), length)

    total = Variable(read(at))
    if summing:
        for term in loop(1, at.g.terms):
            total.value += read(at.of_term(term))
    at.write(index, total.value, length, width, streams)


def transposes(corner: Cursor, lanes: int, lines: int) -> None:
    """The lines are side by side in x, element by element. A tile is `lanes` elements of `lines` lines."""
    g, streams = corner.g, corner.can_stream(0, lanes)
    done = (g.line_count & -lines) * g.regular, (g.length & -lanes) * g.regular
    _regular_tiles(corner, lanes, lines, *done)
    for line, first in _tiles(g, lanes, lines, *done):
        at, lines_left = corner.moved(first, line), g.line_count - line
        with when((g.fetches != 0) & (line * at.x.dtype.bitwidth & 8 * host.LINE_BYTES - 1 == 0)):
            for lane in range(lanes):
                at.fetch(g.elements[first + lane].x)

        # Each path looks up its own offsets: held from before a branch, they would not fit in the registers.
        length, width = g.length - first, g.width - first
        with when(lines_left >= lines):
            move = partial(_move_tile, at, line, first, lanes, lines)
            first_case(
                (length < lanes, partial(move, length, width, streams)),
                (streams, partial(move, None, None, True)),
                (True, partial(move, None, None, False)),
            )
        with when(lines_left < lines):
            for row, values in enumerate(_turned(at, first, lanes, lines, lines_left)):
                with when(lines_left > row):
                    target = at.moved_by(g.lines[line + row])
                    target.write(0, target.scaled(first, values, length), length, width, streams)


def _regular_tiles(corner: Cursor, lanes: int, lines: int, line_count: Tile, length: Tile) -> None:
    """Whole tiles whose rows and lines are evenly spaced. Stepping from one to the next beats looking them up."""
    g, side = corner.g, _side(corner, lanes, lines)
    x_step, y_step = g.elements[1].x, g.lines[1].y
    for first in loop(0, length, lanes):
        for line in loop(0, line_count, side):
            at = corner.moved(first + line * y_step, first * x_step + line)
            with when((g.fetches != 0) & (line & at.x.line - 1 == 0)):
                for source in _stepping(at.next_x, x_step, lanes):
                    at._replace(next_x=source).fetch(0)
            tile = transpose(stack(*[load(source, side) for source in _stepping(at.x, x_step, lanes)]))
            for target, values in zip(_stepping(at.y, y_step, side), tile, strict=True):
                at._replace(y=target).write(0, at.scaled(0, values))


def _stepping(start: Pointer, step: Tile, count: int) -> Iterator[Pointer]:
    """Each is made from the one before, or LLVM would keep them all, in more registers than there are."""
    for _ in range(count):
        yield (start := in_register(start))
        start += step


def _side(at: Cursor, lanes: int, lines: int) -> int:
    """The lines to turn at once. Halves of registers are loaded, since joining them saves a round of shuffles."""
    return min(lines, lanes // 2, host.VECTOR_BYTES * 4 // at.x.dtype.bitwidth)


def _move_tile(
    at: Cursor, line: Tile, first: Tile, lanes: int, lines: int, length: Any, width: Any, streams: Any
) -> None:
    """A tile with all its lines."""
    side = _side(at, lanes, lines)
    for part in range(0, lines, side):
        for row, values in enumerate(_turned(at.moved(0, part), first, lanes, side), part):
            target = at.moved_by(at.g.lines[line + row])
            target.write(0, target.scaled(first, values, length), length, width, streams)


def _turned(at: Cursor, first: Tile, lanes: int, lines: int, lines_left: Any = None) -> Tile:
    """One vector of each of these lines."""
    sources = tuple(at.g.elements[first + lane].x for lane in range(lanes))
    return transpose(load_rows(at.x, sources, lanes, lines, lines_left))


def _tiles(g: Any, lanes: int, lines: int, lines_done: Tile, length_done: Tile) -> Iterator[tuple[Tile, Tile]]:
    """The first line and element of each tile below those that are done, and then of each tile beside them."""
    for beside in loop(0, 2):
        top, left, right = where(
            beside != 0, stack(beside * 0, length_done, g.width), stack(lines_done, beside * 0, length_done)
        )
        # In a nest of loops, LLVM would work out all addresses too early.
        position = Variable(stack(top, left))
        for _ in loop(0, (g.line_count - top + lines - 1) / lines * ((right - left + lanes - 1) / lanes)):
            line, first = position.value
            yield line, first
            # Lines of two tiles are finished at once. Longer ones would keep too many rows of x in the cache.
            down = where(line + lines < g.line_count, stack(line + lines, first), stack(top, first + lanes))
            across = where(first + lanes < right, stack(line, first + lanes), stack(line + lines, left))
            position.value = where(g.width > 2 * lanes, down, across)


def interleaves(corner: Cursor, lanes: int, width: int, filled: int) -> None:
    """Like `transposes`, for lines of at most a vector that follow each other in y, such as RGB pixels.

    No more than `filled` elements of a line come from x.
    """
    g, streams = corner.g, corner.can_stream(0, lanes)
    sources = [corner.moved(0, g.elements[element].x) for element in range(filled)]
    for line, count in _vectors(g.line_count, lanes):
        rows = [load(source.x + line, lanes, count) for source in sources]
        rows = [where(g.length > element, row, 0) for element, row in enumerate(rows)]
        tile = interleave(stack(*rows, *[splat(0, rows[0])] * (width - filled)))
        with when(g.fetches):
            for source in sources:
                source.fetch(line, lanes)
        target = corner.moved(line * width, 0)
        for row, values in enumerate(tile):
            left = None if count is None else count * width - row * lanes
            target.write(row * lanes, target.scaled(0, values), left, left, count is None and streams)


def deinterleaves(corner: Cursor, lanes: int, pitch: int) -> None:
    """The reverse of `interleaves`: a few lines whose elements take turns in x, where each turn is `pitch` long."""
    g, streams = corner.g, corner.can_stream(0, lanes)
    gap = pitch - g.line_count  # the one after the last turn is not x's to read
    for first, count in _vectors(g.length, lanes, spare=gap > 0):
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


def _vectors(total: Tile, lanes: int, spare: Any = 0) -> Iterator[tuple[Tile, Tile | None]]:
    """The start and count of each vector of a range. The count is None if it is whole, with `spare` more after it."""
    whole = total - spare & -lanes
    for first in loop(0, whole, lanes):
        yield first, None
    with when(total > whole):
        yield whole, total - whole
