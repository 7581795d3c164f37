"""Max and average pooling, forward and backward, on grids.

A tile is a few vectors of channels at one pixel, so all of it has the same window, at the borders too. A job is one row
of the result, for one image and one band of channels.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import inf, prod
from typing import Any, NamedTuple

from layoutkit.kernels.grid import pixel_strides, three_axes
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.operands import (
    ADD,
    WRITE,
    ceil_div,
    channel_lanes,
    channel_offsets,
    channel_run,
    deliver,
    finished,
    holds_whole_vectors,
    settle,
    storing,
    writing,
)
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_least,
    at_most,
    convert,
    either,
    fetched,
    load_rows,
    prefetch,
    splat,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import Variable, divide, loop, segments
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import AvgPool, AvgPoolBackward, MaxPool, MaxPoolBackward, Problem, Window
from layoutkit.problems.pooling import Pool

_ROWS = 4  # vectors in a tile


class Strides(NamedTuple):
    """Of one operand, in elements."""

    image: int
    depth: int
    height: int
    width: int
    vectors: Table  # where each vector of channels starts


class Geometry(NamedTuple):
    x: Strides
    y: Strides  # or dy
    dx: Strides
    depth: Window
    height: Window
    width: Window
    channels: int
    band: int  # vectors
    bands: int
    count_padding: int
    writing: int


class Taps(NamedTuple):
    """The part of one output's window that is within the input, along one axis."""

    start: Tile
    stop: Tile
    step: Tile
    counted: Tile  # its share of an average's divisor

    def __call__(self) -> Iterator[Tile]:
        return loop(self.start, self.stop, self.step)


class Channels(NamedTuple):
    """The vectors of one tile."""

    image: Tile
    first: Tile
    rows: int
    lanes: int
    count: Tile | None

    def at(self, operand: Pointer, strides: Any, d: Tile, h: Tile, w: Tile) -> Pointer:
        return operand + self.image * strides.image + d * strides.depth + h * strides.height + w * strides.width

    def steps(self, strides: Any) -> tuple[Tile, ...]:
        return tuple(strides.vectors[self.first + row] for row in range(self.rows))

    def reader(self, operand: Pointer, strides: Any) -> Callable[..., Tile]:
        """A function from a pixel to its tile."""
        steps = self.steps(strides)
        return lambda *pixel: load_rows(self.at(operand, strides, *pixel), steps, self.rows, self.lanes, self.count)

    def writer(self, operand: Pointer, strides: Any, mode: Any) -> Callable[..., None]:
        steps = self.steps(strides)
        return lambda tile, *pixel: deliver(self.at(operand, strides, *pixel), steps, tile, self.count, mode)

    def prefetch(self, operand: Pointer, strides: Any, rows_down: Tile, *pixel: Tile) -> None:
        for step in self.steps(strides):
            prefetch(self.at(operand, strides, *pixel) + rows_down * strides.height + step, 2)

    def full(self, value: Any, like: Any) -> Tile:
        return splat(value, like, self.lanes, self.rows)


def _taps(g: Any, window: Any, output: Tile) -> Taps:
    start = output * window.stride - window.before
    stop = start + (window.kernel - 1) * window.dilation + 1
    first = either(start < 0, lambda: start + _steps_to_cover(-start, window.dilation) * window.dilation, lambda: start)
    last = at_most(stop, window.size)
    counted = where(g.count_padding != 0, at_most(stop, window.size + window.after) - start, last - first)
    return Taps(first, last, window.dilation, counted)


def _steps_to_cover(distance: Tile, step: Any) -> Tile:
    return (distance + step - 1) / step


def _cells(depth: Taps, height: Taps, width: Taps) -> Iterator[tuple[Tile, Tile, Tile]]:
    return ((d, h, w) for d in depth() for h in height() for w in width())


Band = Callable[[], Iterator[Channels]]


def _band(g: Any, plane: Tile, lanes: int) -> Band:
    """A loop over the channels of one image's band: whole tiles, and then single vectors."""
    image, band = divide(plane, g.bands)
    first, channels = band * g.band, at_most((band + 1) * g.band * lanes, g.channels)
    end_of_tiles = first + (channels - first * lanes) / (_ROWS * lanes) * _ROWS
    end = _steps_to_cover(channels, lanes)

    def tiles() -> Iterator[Channels]:
        for vector in loop(first, end_of_tiles, _ROWS):
            yield Channels(image, vector, _ROWS, lanes, None)
        for vector in loop(end_of_tiles, end):
            yield Channels(image, vector, 1, lanes, channels - vector * lanes)

    return tiles


def _weight(window: Sequence[Taps], like: Pointer) -> Tile:
    """Of each cell in an average."""
    return 1 / convert(prod(taps.counted for taps in window), like)


def _maximum(tile: Channels, x: Pointer, g: Any, window: Sequence[Taps]) -> Tile:
    read, best = tile.reader(x, g.x), Variable(tile.full(-inf, x))
    for cell in _cells(*window):
        so_far = best.value
        best.value = where(so_far == so_far, at_least(read(*cell), so_far), so_far)
    return best.value


def _average(tile: Channels, x: Pointer, g: Any, window: Sequence[Taps]) -> Tile:
    (depth, height, width), read, total = window, tile.reader(x, g.x), Variable(tile.full(0, x))
    for d in depth():
        for h in height():
            row = Variable(tile.full(0, x))  # summed apart, which keeps a large window accurate
            for w in width():
                row.value += read(d, h, w)
            total.value += row.value
    return total.value * _weight(window, x)


@unrolled
def _pool(is_max: bool, lanes: int, share: Any, g: Any, x: Pointer, y: Pointer) -> None:
    g = fetched(g)
    with storing(g.writing, y) as mode:
        for plane, first, last in segments(share.first, share.last, g.depth.out * g.height.out):
            band = _band(g, plane, lanes)
            for row in loop(first, last):
                d, h = divide(row, g.height.out)
                depth, height = _taps(g, g.depth, d), _taps(g, g.height, h)
                for w in loop(0, g.width.out):
                    window = depth, height, _taps(g, g.width, w)
                    for tile in band():
                        tile.writer(y, g.y, mode)((_maximum if is_max else _average)(tile, x, g, window), d, h, w)


def _cell_number(g: Any, d: Tile, h: Tile, w: Tile) -> Tile:
    return (d * g.height.size + h) * g.width.size + w


def _winners(tile: Channels, x: Pointer, g: Any, window: Sequence[Taps]) -> Tile:
    """The number of the cell that holds the window's first maximum, or its last NaN."""
    read, best = tile.reader(x, g.x), Variable(tile.full(-inf, x))
    winners = Variable(tile.full(_cell_number(g, *[taps.start for taps in window]), f"int{x.dtype.bitwidth}"))
    for cell in _cells(*window):
        values = read(*cell)
        wins = (values > best.value) | (values != values)
        best.value, winners.value = where(wins, values, best.value), where(wins, _cell_number(g, *cell), winners.value)
    return winners.value


@unrolled
def _scatter(is_max: bool, lanes: int, share: Any, g: Any, dy: Pointer, x: Pointer, dx: Pointer) -> None:
    """A thread owns rows `top` to `bottom` of dx, at every depth. It visits each window that reaches them, in order."""
    g = fetched(g)
    span = (g.height.kernel - 1) * g.height.dilation + 1
    for plane, top, bottom in segments(share.first, share.last, g.height.size):
        first = _steps_to_cover(at_least(top + g.height.before - span + 1, 0), g.height.stride)
        last = at_most(_steps_to_cover(bottom + g.height.before, g.height.stride), g.height.out)
        band = _band(g, plane, lanes)
        cleared = Variable(top)  # rows are cleared just before their first use, so that they are still in the cache
        for h in loop(at_most(first, last), last + 1):
            height = _taps(g, g.height, h)
            needed = where(h == last, bottom, at_most(height.stop, bottom))
            with when(g.writing != ADD):
                _clear(band, dx, g, cleared.value, needed)
            with when(h < last):
                _scatter_row(is_max, band, g, dy, x, dx, h, height, (top, bottom))
            cleared.value = at_least(needed, cleared.value)


def _clear(band: Band, dx: Pointer, g: Any, top: Tile, bottom: Tile) -> None:
    for d in loop(0, g.depth.size):
        for h in loop(top, bottom):
            for w in loop(0, g.width.size):
                for tile in band():
                    tile.writer(dx, g.dx, WRITE)(tile.full(0, dx), d, h, w)


def _scatter_row(
    is_max: bool, band: Band, g: Any, dy: Pointer, x: Pointer, dx: Pointer, h: Tile, height: Taps, owned: Any
) -> None:
    top, bottom = owned
    skipped = _steps_to_cover(at_least(top - height.start, 0), height.step) * height.step
    own_rows = height._replace(start=height.start + skipped, stop=at_most(height.stop, bottom))
    for d in loop(0, g.depth.out):
        depth = _taps(g, g.depth, d)
        for w in loop(0, g.width.out):
            width = _taps(g, g.width, w)
            window = depth, height, width
            for tile in band():
                gradient, accumulate = tile.reader(dy, g.y)(d, h, w), tile.writer(dx, g.dx, ADD)
                if is_max:
                    winners = _winners(tile, x, g, window)
                    for cell in _cells(depth, own_rows, width):
                        accumulate(where(winners == _cell_number(g, *cell), gradient, 0), *cell)
                        tile.prefetch(x, g.x, g.height.stride, *cell)
                        tile.prefetch(dx, g.dx, g.height.stride, *cell)
                else:
                    gradient *= _weight(window, dy)
                    for cell in _cells(depth, own_rows, width):
                        accumulate(gradient, *cell)


@cache
def _forward(is_max: bool, lanes: int) -> Callable[..., None]:
    def pool(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _pool(is_max, lanes, share, g, x, y)

    return pool


@cache
def _backward(is_max: bool, lanes: int) -> Callable[..., None]:
    def pool_backward(share: Share, g: Geometry, dy: Pointer, x: Pointer, dx: Pointer) -> None:
        _scatter(is_max, lanes, share, g, dy, x, dx)

    return pool_backward


def plan_max_pool(request: Request[MaxPool | AvgPool]) -> Plan:
    x, y = settle([request.input(0), request.target.placement], _suitable)
    run = _launcher(request, request.problem, x, y, None)
    return finished(Plan(run, (x,), (y,), "channel vectors"), request)


plan_avg_pool = plan_max_pool


def plan_max_pool_backward(request: Request[MaxPoolBackward]) -> Plan:
    x, dx, dy = settle([request.input(1), request.target.placement, request.input(0)], _suitable)
    run = _launcher(request, request.problem.forward, x, dy, dx)
    return finished(Plan(run, (dy, x), (dx,), "channel vectors"), request)


def plan_avg_pool_backward(request: Request[AvgPoolBackward]) -> Plan:
    dx, dy = settle([request.target.placement, request.input(0)], _suitable)
    run = _launcher(request, request.problem.forward, dx, dy, dx)
    return finished(Plan(run, (dy, None), (dx,), "channel vectors"), request)


def _suitable(operands: Sequence[Placement]) -> bool:
    return None not in map(pixel_strides, operands) and channel_lanes(operands) is not None


def _launcher(
    request: Request[Problem], problem: Pool, x: Placement, y: Placement, dx: Placement | None
) -> Callable[..., None]:
    operands = [x, y, dx or x]
    lanes = channel_lanes(operands)
    assert lanes is not None
    (images, channels), (depth, height, width) = x.shape[:2], three_axes(problem.windows)
    vectors, rows = ceil_div(channels, lanes), depth.out * height.out if dx is None else height.size
    cycles = images * vectors * (prod(y.shape[2:]) * (problem.taps + 4) + 2 * prod(x.shape[2:])) * (2 if dx else 1)

    # Channels that lie side by side stay in one band, unless the threads need more jobs.
    tiles, parts = ceil_div(vectors, _ROWS), parts_for(cycles, request.threads)
    band = _ROWS * (1 if channel_run(x) else ceil_div(tiles, parts if images * rows < 4 * parts else 1))
    bands = ceil_div(vectors, band)

    def strides(operand: Placement) -> Strides:
        pixel = pixel_strides(operand)
        assert pixel is not None
        return Strides(*pixel, channel_offsets(operand, lanes, vectors))

    geometry = Geometry(
        *(strides(x), strides(y), strides(dx or x), depth, height, width, channels, band, bands),
        count_padding=isinstance(problem, AvgPool) and problem.count_include_pad,
        writing=writing(request, dx or y, aligned=dx is None and holds_whole_vectors(y, lanes)),
    )
    kernel = (_forward if dx is None else _backward)(isinstance(problem, MaxPool), lanes)
    dtypes = [problem.dtype] * (2 if dx is None else 3)
    return launcher(kernel, geometry, dtypes, jobs=images * bands * rows, cycles=cycles, threads=request.threads)
