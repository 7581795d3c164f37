"""The gradients of pooling on grids. Max pooling finds each window's winner again, so it keeps no state."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import Any

from layoutkit.kernels.launch import Share
from layoutkit.kernels.operands import (
    ADD,
    WRITE,
)
from layoutkit.kernels.pooling.windows import (
    Band,
    Channels,
    Geometry,
    Taps,
    band_of,
    cells,
    steps_to_cover,
    taps_of,
    weight,
)
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_least,
    at_most,
    fetched,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import Variable, loop, segments


def _cell_number(g: Any, d: Tile, h: Tile, w: Tile) -> Tile:
    return (d * g.height.size + h) * g.width.size + w


def _winners(tile: Channels, x: Pointer, g: Any, window: Sequence[Taps]) -> Tile:
    """The number of the cell that holds the window's first maximum, or its last NaN."""
    read, best = tile.reader(x, g.x), Variable(tile.full(-inf, x))
    winners = Variable(tile.full(_cell_number(g, *[taps.start for taps in window]), f"int{x.dtype.bitwidth}"))
    for cell in cells(*window):
        values = read(*cell)
        wins = ~(values <= best.value)
        best.value = where(wins, where(values < inf, values, inf), best.value)  # a NaN yields only to another
        winners.value = where(wins, _cell_number(g, *cell), winners.value)
    return winners.value


@unrolled
def _scatter(is_max: bool, lanes: int, share: Any, g: Any, dy: Pointer, x: Pointer, dx: Pointer) -> None:
    """A thread owns rows `top` to `bottom` of dx, at every depth. It visits each window that reaches them, in order."""
    g = fetched(g)
    span = (g.height.kernel - 1) * g.height.dilation + 1
    for plane, top, bottom in segments(share.first, share.last, g.height.size):
        first = steps_to_cover(at_least(top + g.height.before - span + 1, 0), g.height.stride)
        last = at_most(steps_to_cover(bottom + g.height.before, g.height.stride), g.height.out)
        band = band_of(g, plane, lanes)
        cleared = Variable(top)  # rows are cleared just before their first use, so that they are still in the cache
        for h in loop(at_most(first, last), last + 1):
            height = taps_of(g, g.height, h)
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
    skipped = steps_to_cover(at_least(top - height.start, 0), height.step) * height.step
    own_rows = height._replace(start=height.start + skipped, stop=at_most(height.stop, bottom))
    for d in loop(0, g.depth.out):
        depth = taps_of(g, g.depth, d)
        for w in loop(0, g.width.out):
            width = taps_of(g, g.width, w)
            window = depth, height, width
            if is_max:
                for tile in band():
                    gradient, winners = tile.reader(dy, g.y)(d, h, w), _winners(tile, x, g, window)
                    accumulate = tile.writer(dx, g.dx, ADD)
                    for cell in cells(depth, own_rows, width):
                        # Adding -0.0 changes no value, so LLVM makes this one masked addition.
                        accumulate(where(winners == _cell_number(g, *cell), gradient, -0.0), *cell)
            else:
                share = weight(window, dy)
                for cell in cells(depth, own_rows, width):
                    for tile in band():
                        tile.writer(dx, g.dx, ADD)(tile.reader(dy, g.y)(d, h, w) * share, *cell)


@cache
def kernel(is_max: bool, lanes: int) -> Callable[..., None]:
    def pool_backward(share: Share, g: Geometry, dy: Pointer, x: Pointer, dx: Pointer) -> None:
        _scatter(is_max, lanes, share, g, dy, x, dx)

    return pool_backward
