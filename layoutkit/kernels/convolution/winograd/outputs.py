"""Turning a tile's products back into pixels of the result.

The transforms mix all of a tile's inputs, so one huge value, infinity or NaN would spoil outputs whose own windows do
not hold it. The rounding error is in proportion to the products, so a tile is computed again, directly, if its
products are far larger than any one of its pixels.
"""

from collections.abc import Iterator
from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

from layoutkit.kernels.convolution.epilogue import Ends, finish, prefetch_result
from layoutkit.kernels.convolution.product import VECTORS, Panels, multiply_into, panel_channels
from layoutkit.kernels.convolution.winograd.tiles import locate
from layoutkit.kernels.convolution.winograd.transforms import both_axes, gather
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    any_lane,
    at_most,
    convert,
    fma,
    load,
    load_rows,
    local,
    splat,
    stack,
    store_rows,
    sum_lanes,
    unrolled,
    when,
)
from layoutkit.kernels.simd.loops import Variable, loop

# By m: how far a channel's squared products may add up to more than the square of a pixel's loudest channel.
_RISK = {2: 3e5, 4: 1e3}


class Taps(NamedTuple):
    """Where the untransformed weights are."""

    start: int
    panel_step: int
    tap_step: int
    panels: Panels  # whose width is the step from channel to channel


@unrolled
def write_tile(m: int, g: Any, tile: Tile, panel: Tile, products: Pointer, x: Pointer, w: Pointer, ends: Ends) -> None:
    planes, width, channels = g.result.planes, g.panels.width, panel_channels(g.panels, panel)
    first, taps = panel * width, w + g.taps.start + panel * g.taps.panel_step
    image, top, left = locate(m, g.result, tile)
    # Pixels past the image's edge repeat the last within it, which is then written again with the same values.
    picks = [
        (at_most(planes.height - 1 - top, i), at_most(planes.width - 1 - left, j)) for i in range(m) for j in range(m)
    ]
    sources = [(i * m + j) * width for i, j in picks]
    pixels = [image + (top + i) * planes.row_stride + (left + j) * planes.column_stride for i, j in picks]

    outputs = local(x, m * m * VECTORS * x.lanes)  # [pixel][channel]
    for c in loop(0, channels, x.lanes):
        prefetch_result(g.epilogue, first + c, pixels, m * m, 1, ends)
    floor = _transform_back(m, g, products, channels, outputs) / (channels * _RISK[m])
    with when(~reduce(and_, (_is_loud(outputs + source, channels, floor) for source in sources))):
        for pixel in loop(0, m * m):
            _convolve_directly(m, g, tile, pixel, channels, x, taps, outputs + pixel * width)
    for c in loop(0, channels, x.lanes):
        finish(load_rows(outputs + c, sources, m * m), 1, g.epilogue, first + c, channels - c, pixels, ends)


def _transform_back(m: int, g: Any, products: Pointer, channels: Tile, outputs: Pointer) -> Tile:
    """Write the outputs, and return the sum of the squares of the products."""
    side, step, energy = m + 2, g.product_step, Variable(splat(0, products, products.lanes, 2))

    def rows(at: Pointer) -> Iterator[list[Tile]]:
        for row in range(side):
            values = load_rows(at + row * side * step, step, side)
            for pair in range(0, side, 2):
                energy.value = fma(values[pair : pair + 2], values[pair : pair + 2], energy.value)
            yield list(values)

    for c in loop(0, channels, products.lanes):
        store_rows(outputs + c, g.panels.width, stack(*both_axes(partial(gather, m, count=m), rows(products + c))))
    return sum_lanes(sum(energy.value))


def _is_loud(pixel: Pointer, channels: Tile, floor: Tile) -> Tile:
    """Whether any channel's square reaches the floor. None reaches a floor that is NaN or infinite."""

    def reaches(c: Any) -> Tile:
        value = load(pixel + c)
        return any_lane(value * value - floor >= 0)

    found = Variable(reaches(0))
    with when(~found.value):
        for c in loop(pixel.lanes, channels, pixel.lanes):
            found.value |= reaches(c)
    return found.value


def _convolve_directly(
    m: int, g: Any, tile: Tile, pixel: Tile, channels: Tile, x: Pointer, taps: Pointer, sums: Pointer
) -> None:
    planes, runs, count = g.source.planes, local("int64", 2 * 9), Variable(convert(0, "int64"))
    image, top, left = locate(m, g.source, tile)
    for tap in loop(0, 9):
        row, column = top + pixel / m + tap / 3, left + pixel % m + tap % 3
        with when((row >= 0) & (row < planes.height) & (column >= 0) & (column < planes.width)):
            runs[2 * count.value] = row * planes.row_stride + column * planes.column_stride
            runs[2 * count.value + 1] = tap * g.taps.tap_step
            count.value += 1
    window = x + image, g.panels.one_run, planes.channels.offsets, g.reads
    multiply_into(g.taps.panels, sums, 0, 1, channels, window, (taps, runs, count.value))
