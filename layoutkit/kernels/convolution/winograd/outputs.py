"""Turning a tile's products back into pixels of the result.

The transforms mix all of a tile's inputs, so one huge value, infinity or NaN would spoil outputs whose own windows do
not hold it. The rounding error is in proportion to the products, so a tile is computed again, directly, if its
products are far larger than any one of its pixels.
"""

from functools import partial, reduce
from operator import or_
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
    either,
    fma,
    load,
    load_rows,
    local,
    loop,
    splat,
    stack,
    store_rows,
    sum_lanes,
    unrolled,
    when,
)

# By m: how far a channel's squared products may add up to more than the square of a pixel's loudest channel.
_RISK = {2: 3e5, 4: 3e3}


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
    loop(0, channels, x.lanes, lambda c: prefetch_result(g.epilogue, first + c, pixels, m * m, 1, ends))
    floor = _transform_back(m, g, products, channels, outputs) / (channels * _RISK[m])
    with when(reduce(or_, (_is_faint(outputs + source, channels, floor) for source in sources))):
        loop(0, m * m, 1, partial(_convolve_directly, m, g, tile, channels, x, taps, outputs))

    def one_register(c: Tile) -> None:
        finish(load_rows(outputs + c, sources, m * m), 1, g.epilogue, first + c, channels - c, pixels, ends)

    loop(0, channels, x.lanes, one_register)


def _transform_back(m: int, g: Any, products: Pointer, channels: Tile, outputs: Pointer) -> Tile:
    """Write the outputs, and return the sum of the squares of the products."""
    side, step = m + 2, g.product_step

    def one_register(c: Tile, energy: Tile) -> Tile:
        squares = list(energy)

        def read(row: int) -> list[Tile]:
            values = list(load_rows(products + row * side * step + c, step, side))
            for j, value in enumerate(values):
                squares[j % len(squares)] = fma(value, value, squares[j % len(squares)])
            return values

        store_rows(outputs + c, g.panels.width, stack(*both_axes(partial(gather, m, count=m), map(read, range(side)))))
        return stack(*squares)

    energy = loop(0, channels, products.lanes, one_register, splat(0, products, products.lanes, 2))
    return sum_lanes(energy[0] + energy[1])


def _is_faint(pixel: Pointer, channels: Tile, floor: Tile) -> Tile:
    """Whether no channel's square reaches the floor. None reaches a floor that is NaN or infinite."""

    def is_loud(c: Any) -> Tile:
        value = load(pixel + c)
        return any_lane(value * value - floor >= 0)

    def any_other() -> Tile:
        return loop(pixel.lanes, channels, pixel.lanes, lambda c, found: found | is_loud(c), first_is_loud)

    first_is_loud = is_loud(0)
    return ~either(first_is_loud, lambda: first_is_loud, any_other)


def _convolve_directly(
    m: int, g: Any, tile: Tile, channels: Tile, x: Pointer, taps: Pointer, outputs: Pointer, pixel: Tile
) -> None:
    planes, width, runs = g.source.planes, g.panels.width, local("int64", 2 * 9)
    image, top, left = locate(m, g.source, tile)

    def list_tap(tap: Tile, count: Tile) -> Tile:
        row, column = top + pixel / m + tap / 3, left + pixel % m + tap % 3
        runs[2 * count] = row * planes.row_stride + column * planes.column_stride
        runs[2 * count + 1] = tap * g.taps.tap_step
        return count + ((row >= 0) & (row < planes.height) & (column >= 0) & (column < planes.width))

    right = taps, runs, loop(0, 9, 1, list_tap, convert(0, "int64"))
    left_operand = x + image, g.panels.one_run, planes.channels.offsets, g.reads
    multiply_into(g.taps.panels, outputs + pixel * width, 0, 1, channels, left_operand, right)
