"""Winograd convolution of a block of tiles at a time: transform them, multiply point by point, and transform back.

The transforms mix all of a tile's inputs, so one huge value, infinity or NaN would spoil outputs whose own windows do
not hold it. The rounding error is in proportion to the products, so a tile is computed again, directly, if its
products are far larger than any one of its pixels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_vectors
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of, finish
from layoutkit.kernels.convolution.product import ROWS, UNROLL, Panels, panel_channels, panels_of
from layoutkit.kernels.convolution.winograd.tiles import Tiling, locate, spaced, tiling_of, transformer
from layoutkit.kernels.convolution.winograd.transforms import both_axes, gather
from layoutkit.kernels.convolution.winograd.weights import packing_of
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    any_lane,
    at_most,
    call,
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
)
from layoutkit.plan import Plan

# The most that the squares of a tile's products may add up to, over the square of its faintest pixel's loudest channel.
RISK = {2: 3e5, 4: 3e3}
_BLOCK, _LEAST, _PANELS, _AHEAD, _INPUT_BYTES = 4, 2, 1, 4, 5 * 2**20
DEPTH = 256  # the longest sum in one product; the error of longer ones would pass 1e-5


class Winograd(NamedTuple):
    source: Tiling
    result: Tiling
    transform: int  # the address of the routine
    tiles: int
    blocks: int  # of tiles; a job is one slice of the panels for one block
    slices: int
    reads: int
    panels: Panels
    counting: Table  # 0, 1, 2...
    tile_offsets: Table  # of one product's rows
    tile_step: int  # of the transformed inputs, which are [point][tile][channel]
    point_step: int
    product_step: int  # of the products, which are [point][panel][tile][channel]
    ahead_step: int
    risk: float
    epilogue: Epilogue


@cache
def _kernel(m: int) -> Callable[..., None]:
    points = (m + 2) ** 2

    def winograd(
        share: Share, g: Winograd, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer
    ) -> None:
        """The weights are [point][panel][channel][width], and then the untransformed [panel][tap][channel][width]."""
        width, runs = g.panels.width, local("int64", 18)
        panel_size, row_tiles = g.reads * width, -(-g.tiles // ROWS)
        inputs = share.scratch
        products = inputs + points * g.point_step
        outputs = products + points * g.product_step
        for job in range(share.first, share.last):
            block, part = job // g.slices, job % g.slices
            first_tile = row_tiles * block // g.blocks * ROWS
            tiles = min(row_tiles * (block + 1) // g.blocks * ROWS, g.tiles) - first_tile
            first_panel = g.panels.count * part // g.slices
            panels = g.panels.count * (part + 1) // g.slices - first_panel
            if job == share.first or part == 0:
                call(g.transform, g.source, x, first_tile, tiles, 0, g.reads, inputs, g.tile_step, g.point_step)

            runs[0] = runs[1] = 0
            for point in range(points):
                for panel in range(panels):
                    index = point * g.panels.count + first_panel + panel
                    ahead = w + (index + (1 if panel < panels - 1 else g.panels.count - panel)) * panel_size
                    channels = panel_channels(g.panels, first_panel + panel)
                    for start in range(0, g.reads, DEPTH):
                        weights, depth = w + index * panel_size + start * width, min(DEPTH, g.reads - start)
                        for tile in range(0, tiles, ROWS):
                            sums, height = (
                                products + point * g.product_step + (panel * tiles + tile) * width,
                                min(ROWS, tiles - tile),
                            )
                            values = inputs + point * g.point_step + tile * g.tile_step + start
                            call(
                                g.panels.product,
                                sums,
                                width,
                                start,
                                height,
                                channels,
                                values,
                                g.tile_offsets,
                                g.counting,
                                depth,
                                weights,
                                runs,
                                1,
                                ahead,
                                g.ahead_step,
                            )
                            ahead += g.ahead_step * depth

            for panel in range(panels):
                first, channels = (first_panel + panel) * width, panel_channels(g.panels, first_panel + panel)
                for tile in range(tiles):
                    image, top, left = locate(m, g.result, first_tile + tile)
                    rows, columns = min(m, g.result.height - top), min(m, g.result.width - left)
                    at = image + top * g.result.row_stride + left * g.result.column_stride
                    if _transform_back(
                        m, g, products + (panel * tiles + tile) * width, channels, rows, columns, outputs
                    ):
                        untransformed = w + (points * g.panels.count + 9 * (first_panel + panel)) * panel_size
                        for pixel in range(m * m):
                            _convolve_directly(
                                m,
                                g,
                                x,
                                first_tile + tile,
                                pixel,
                                untransformed,
                                channels,
                                runs,
                                outputs + pixel * width,
                            )
                    _write(m, g, outputs, first, channels, at, rows, columns, bias, residual, y)

    return winograd


@unrolled
def _transform_back(
    m: int, g: Any, products: Pointer, channels: Tile, rows: Tile, columns: Tile, outputs: Pointer
) -> Tile:
    """Write one tile's outputs as [pixel][channel], and return whether they are at risk."""
    width, side, lanes = g.panels.width, m + 2, products.lanes

    def one_register(c: Tile, energy: Tile) -> Tile:
        squares = list(energy)

        def read(row: int) -> list[Tile]:
            values = list(load_rows(products + row * side * g.product_step + c, g.product_step, side))
            for j, value in enumerate(values):
                squares[j % len(squares)] = fma(value, value, squares[j % len(squares)])
            return values

        store_rows(outputs + c, width, stack(*both_axes(partial(gather, m, count=m), map(read, range(side)))))
        return stack(*squares)

    energy = loop(0, channels, lanes, one_register, splat(0, products, lanes, 2))
    floor = sum_lanes(energy[0] + energy[1]) / (channels * g.risk)

    def is_faint(pixel: int) -> Tile:
        """A NaN or an infinity in the floor makes every pixel faint."""

        def loud(c: Any) -> Tile:
            value = load(outputs + pixel * width + c)
            return any_lane(value * value - floor >= 0)

        def elsewhere() -> Tile:
            outside = (rows <= pixel // m) | (columns <= pixel % m)
            return ~loop(lanes, channels, lanes, lambda c, found: found | loud(c), outside)

        first_is_loud = loud(0)
        return either(first_is_loud, lambda: ~first_is_loud, elsewhere)

    risky = is_faint(0)
    for pixel in range(1, m * m):
        risky |= is_faint(pixel)
    return risky


@unrolled
def _convolve_directly(
    m: int, g: Any, x: Pointer, tile: Tile, pixel: Tile, w: Pointer, channels: Tile, runs: Pointer, sums: Pointer
) -> None:
    source, width = g.source, g.panels.width
    image, top, left = locate(m, source, tile)

    def list_tap(tap: Tile, count: Tile) -> Tile:
        row, column = top + pixel / m + tap / 3, left + (pixel & m - 1) + tap - tap / 3 * 3
        runs[2 * count] = row * source.row_stride + column * source.column_stride
        runs[2 * count + 1] = tap * g.reads * width
        return count + ((row >= 0) & (row < source.height) & (column >= 0) & (column < source.width))

    count = loop(0, 9, 1, list_tap, convert(0, "int64"))
    call(
        g.panels.product,
        sums,
        width,
        0,
        1,
        channels,
        x + image,
        g.counting,
        source.channels.offsets,
        g.reads,
        w,
        runs,
        count,
        w,
        0,
    )


@unrolled
def _write(
    m: int,
    g: Any,
    outputs: Pointer,
    first: Tile,
    channels: Tile,
    at: Tile,
    rows: Tile,
    columns: Tile,
    *operands: Pointer,
) -> None:
    """Pixels past the image's edge repeat the last within it, which is then written again with the same values."""
    picks = [(at_most(rows - 1, i), at_most(columns - 1, j)) for i in range(m) for j in range(m)]
    sources = [(i * m + j) * g.panels.width for i, j in picks]
    pixels = [at + i * g.result.row_stride + j * g.result.column_stride for i, j in picks]

    def one_register(c: Tile) -> None:
        finish(load_rows(outputs + c, sources, m * m), 1, g.epilogue, first + c, channels - c, pixels, *operands)

    loop(0, channels, outputs.lanes, one_register)


def plan_winograd(task: Correlation, m: int, cycles: float) -> Plan:
    conv, itemsize, reads = task.conv, task.conv.dtype.itemsize, task.reads
    source, y = as_vectors(task.source, reads), task.destination(task.writes)
    top, left = (2 - window.before if task.transposed else window.before for window in conv.windows)
    inputs, outputs = tiling_of(source, y, m, top, left), tiling_of(y, y, m)
    panels, points = panels_of(task.writes, conv.dtype), (m + 2) ** 2
    tiles = conv.batch * outputs.rows * outputs.columns
    row_tiles, parts = -(-tiles // ROWS), parts_for(cycles, task.threads)

    weight_bytes = points * reads * panels.count * panels.width * itemsize
    tile_bytes = points * reads * itemsize
    # The further the weights overflow the cache, the more tiles must share each fetch of them.
    block = max(min(round(_BLOCK * (weight_bytes / host.L2_BYTES) ** 0.5), _INPUT_BYTES // (ROWS * tile_bytes)), _LEAST)
    blocks = max(round(row_tiles / block), 1)
    slices = -(-panels.count // _PANELS)
    while blocks * slices % parts and blocks < row_tiles:
        blocks += 1
    most_tiles, most_panels = -(-row_tiles // blocks) * ROWS, -(-panels.count // slices)
    tile_step = spaced(reads, itemsize)
    point_step, product_step = (
        spaced(most_tiles * tile_step, itemsize),
        spaced(most_panels * most_tiles * panels.width, itemsize),
    )
    ahead_step = min(-(-panels.width * ROWS // most_tiles), host.LINE_BYTES // itemsize // UNROLL * _AHEAD)
    geometry = Winograd(
        inputs, outputs, transformer(m, True, inputs, source), tiles, blocks, slices, reads, panels,
        np.arange(DEPTH), np.arange(ROWS) * tile_step, tile_step, point_step, product_step, ahead_step, RISK[m],
        epilogue_of(y, task.writes, conv.activation, task.adds(y)),
    )  # fmt: skip
    scratch = (points * (point_step + product_step) + m * m * panels.width) * itemsize
    run = launcher(
        _kernel(m),
        geometry,
        [conv.dtype] * 5,
        jobs=blocks * slices,
        cycles=cycles,
        threads=task.threads,
        scratch_bytes=scratch,
    )
    weights = panel_weights(conv, panels.width, task.transposed)
    plan = task.plan(run, source, weights, y, f"winograd F({m}×{m}, 3×3)")
    return replace(plan, packings={1: packing_of(m, task, weights, panels)})
