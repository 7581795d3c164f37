"""Winograd convolution, a block of tiles at a time: transform them, multiply point by point, and transform back."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_vectors
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of
from layoutkit.kernels.convolution.product import ROWS, UNROLL, Panels, multiply_into, panel_channels, panels_of
from layoutkit.kernels.convolution.winograd.outputs import write_tile
from layoutkit.kernels.convolution.winograd.tiles import Tiling, spaced, tiling_of, transformer
from layoutkit.kernels.convolution.winograd.weights import packing_of
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import Pointer, call
from layoutkit.plan import Plan

_BLOCK, _LEAST, _PANELS, _AHEAD, _INPUT_BYTES = 4, 2, 1, 4, 5 * 2**20
LIN = 1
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
    tile_offsets: Table  # in the transformed inputs, which are [point][tile][channel]
    steps: Table
    spread_by: int
    point_step: int
    product_step: int  # from point to point in the products, which are [point][panel][tile][channel]
    ahead_step: int  # how fast the next panel's weights are fetched
    epilogue: Epilogue


@cache
def _kernel(m: int) -> Callable[..., None]:
    points = (m + 2) ** 2

    def winograd(
        share: Share, g: Winograd, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer
    ) -> None:
        """The weights are [point][panel][channel][width], and then the untransformed [panel][tap][channel][width]."""
        width = g.panels.width
        panel_size, row_tiles = g.reads * width, -(-g.tiles // ROWS)
        inputs, products = share.scratch, share.scratch + points * g.point_step
        for job in range(share.first, share.last):
            block, part = job // g.slices, job % g.slices
            first_tile, first_panel = row_tiles * block // g.blocks * ROWS, g.panels.count * part // g.slices
            tiles = min(row_tiles * (block + 1) // g.blocks * ROWS, g.tiles) - first_tile
            panels = g.panels.count * (part + 1) // g.slices - first_panel
            if job == share.first or part == 0:
                call(
                    g.transform,
                    g.source,
                    x,
                    first_tile,
                    tiles,
                    0,
                    g.reads,
                    inputs,
                    g.tile_offsets,
                    g.spread_by,
                    g.point_step,
                )

            for point in range(points):
                for panel in range(panels):
                    weights = w + (point * g.panels.count + first_panel + panel) * panel_size
                    ahead = weights + (1 if panel < panels - 1 else g.panels.count - panel) * panel_size
                    channels = panel_channels(g.panels, first_panel + panel)
                    for start in range(0, g.reads, DEPTH):
                        right, depth = (weights + start * width, g.panels.one_run, 1), min(DEPTH, g.reads - start)
                        for tile in range(0, tiles, ROWS):
                            left = inputs + point * g.point_step, g.tile_offsets + tile, g.steps + start, depth
                            sums = products + point * g.product_step + (panel * tiles + tile) * width
                            multiply_into(
                                g.panels,
                                sums,
                                start,
                                min(ROWS, tiles - tile),
                                channels,
                                left,
                                right,
                                (ahead, g.ahead_step),
                            )
                            ahead += g.ahead_step * depth

            for panel in range(panels):
                span = (first_panel + panel) * width, panel_channels(g.panels, first_panel + panel)
                taps = w + (points * g.panels.count + 9 * (first_panel + panel)) * panel_size
                for tile in range(tiles):
                    write_tile(
                        m,
                        g,
                        first_tile + tile,
                        span,
                        products + (panel * tiles + tile) * width,
                        x,
                        taps,
                        (bias, residual, y),
                    )

    return winograd


def plan_winograd(task: Correlation, m: int, cycles: float) -> Plan:
    conv, itemsize, reads = task.conv, task.conv.dtype.itemsize, task.reads
    source, y = as_vectors(task.source, reads), task.destination(task.writes)
    inputs, outputs = tiling_of(m, source, y, *task.leading), tiling_of(m, y, y)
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
    geometry = Winograd(
        source=inputs,
        result=outputs,
        transform=transformer(m, True, inputs, source),
        tiles=tiles,
        blocks=blocks,
        slices=slices,
        reads=reads,
        panels=panels,
        counting=np.arange(DEPTH),
        tile_offsets=np.arange(most_tiles) // ROWS * ROWS * tile_step
        + np.arange(most_tiles) % ROWS * (16 if LIN else tile_step),
        steps=np.arange(reads) // 16 * (96 if LIN else 16) + np.arange(reads) % 16,
        spread_by=6 if LIN else 1,
        point_step=spaced(most_tiles * tile_step, itemsize),
        product_step=spaced(most_panels * most_tiles * panels.width, itemsize),
        ahead_step=min(-(-panels.width * ROWS // most_tiles), host.LINE_BYTES // itemsize // UNROLL * _AHEAD),
        epilogue=epilogue_of(y, task.writes, conv.activation, task.adds(y)),
    )
    scratch = points * (geometry.point_step + geometry.product_step) * itemsize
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
