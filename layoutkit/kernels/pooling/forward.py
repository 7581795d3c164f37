"""Max and average pooling on grids."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import Any

from layoutkit.kernels import host
from layoutkit.kernels.launch import Share
from layoutkit.kernels.operands import (
    storing,
)
from layoutkit.kernels.pooling.windows import Channels, Geometry, Taps, band_of, cells, taps_of, weight
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_least,
    fetched,
    reinterpret,
    splat,
    unrolled,
    where,
)
from layoutkit.kernels.simd.loops import Variable, divide, loop, segments


def larger(so_far: Tile, values: Tile) -> Tile:
    """The maximum, or NaN if either is."""
    unless_lost = at_least(values, so_far)  # this keeps only a NaN among the values
    if host.AVX512:
        return where(so_far == so_far, unless_lost, so_far)
    bits = reinterpret(unless_lost, f"int{so_far.bits}")  # without masks a blend is slow, and all ones is a NaN
    return reinterpret(bits | where(so_far == so_far, 0, splat(-1, bits)), so_far)


def _maximum(tile: Channels, x: Pointer, g: Any, window: Sequence[Taps]) -> Tile:
    read, best = tile.reader(x, g.x), Variable(tile.full(-inf, x))
    for cell in cells(*window):
        best.value = larger(best.value, read(*cell))
    return best.value


def _average(tile: Channels, x: Pointer, g: Any, window: Sequence[Taps]) -> Tile:
    (depth, height, width), read, total = window, tile.reader(x, g.x), Variable(tile.full(0, x))
    for d in depth():
        for h in height():
            row = Variable(tile.full(0, x))  # summed apart, which keeps a large window accurate
            for w in width():
                row.value += read(d, h, w)
            total.value += row.value
    return total.value * weight(window, x)


@unrolled
def _pool(is_max: bool, lanes: int, share: Any, g: Any, x: Pointer, y: Pointer) -> None:
    g = fetched(g)
    with storing(g.writing, y) as mode:
        for plane, first, last in segments(share.first, share.last, g.depth.out * g.height.out):
            band = band_of(g, plane, lanes)
            for row in loop(first, last):
                d, h = divide(row, g.height.out)
                depth, height = taps_of(g, g.depth, d), taps_of(g, g.height, h)
                for w in loop(0, g.width.out):
                    window = depth, height, taps_of(g, g.width, w)
                    for tile in band():
                        tile.writer(y, g.y, mode)((_maximum if is_max else _average)(tile, x, g, window), d, h, w)


@cache
def kernel(is_max: bool, lanes: int) -> Callable[..., None]:
    def pool(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _pool(is_max, lanes, share, g, x, y)

    return pool
