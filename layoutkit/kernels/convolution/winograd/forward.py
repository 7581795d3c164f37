"""Winograd convolution, a block of tiles at a time: transform them, multiply point by point, and transform back."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_vectors
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of
from layoutkit.kernels.convolution.product import (
    ROWS,
    Panels,
    multiply_rows,
    panel_channels,
    panels_of,
)
from layoutkit.kernels.convolution.winograd.outputs import write_tile
from layoutkit.kernels.convolution.winograd.tiles import Tiling, spaced, tiling_of, transformer
from layoutkit.kernels.convolution.winograd.weights import packing_of
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import Pointer, Tile, at_most, call, loop, unrolled
from layoutkit.plan import Plan

_DEPTH = 256  # the longest sum in one product; the error of longer ones would pass 1e-5
_BLOCK = 4  # stacks in a block, if the weights just fill the second-level cache
_LEAST_BLOCK = 2
_INPUT_BYTES = 5 * 2**20  # the most for a block's transformed inputs
_NEAR = 1 / 2  # of the second-level cache; weights that take no more stay in it


class Winograd(NamedTuple):
    """Transformed inputs are [point][stack of ROWS tiles][register of channels][tile][lane]: one stream to read."""

    source: Tiling
    result: Tiling
    transform: int  # the address of the routine
    blocks: int  # of stacks; a job is one panel of one block
    reads: int
    panels: Panels
    tile_offsets: Table  # in the transformed inputs
    channel_offsets: Table
    point_step: int
    product_step: int  # from point to point in the products, which are [point][tile][channel]
    ahead_step: int  # how fast the next point's weights are fetched
    epilogue: Epilogue


@cache
def _kernel(m: int) -> Callable[..., None]:
    points = (m + 2) ** 2

    def winograd(
        share: Share, g: Winograd, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer
    ) -> None:
        """The weights are [panel][point][channel][width], and then the untransformed [panel][tap][channel][width]."""
        width, ends = g.panels.width, (bias, residual, y)
        panel_size, stacks = g.reads * width, -(-g.result.total // ROWS)
        inputs, products = share.scratch, share.scratch + points * g.point_step
        for job in range(share.first, share.last):
            block, panel = job // g.panels.number, job % g.panels.number
            first_tile, channels = stacks * block // g.blocks * ROWS, panel_channels(g.panels, panel)
            tiles = min(stacks * (block + 1) // g.blocks * ROWS, g.result.total) - first_tile
            if job == share.first or panel == 0:
                call(
                    g.transform, g.source, x, first_tile, tiles, 0, g.reads, inputs, g.tile_offsets, ROWS, g.point_step
                )
            for point in range(points):
                weights = w + (panel * points + point) * panel_size
                _multiply(g, inputs + point * g.point_step, weights, tiles, channels, products + point * g.product_step)
            taps = w + (points * g.panels.number + 9 * panel) * panel_size
            for tile in range(tiles):
                write_tile(m, g, first_tile + tile, (panel * width, channels), products + tile * width, x, taps, ends)

    return winograd


@unrolled
def _multiply(g: Any, inputs: Pointer, weights: Pointer, tiles: Tile, channels: Tile, products: Pointer) -> None:
    """One point of every tile. The next point's weights follow these, and are fetched meanwhile."""
    width = g.panels.width

    def one_chunk(start: Tile) -> None:
        depth = at_most(g.reads - start, _DEPTH)
        left, right = (
            (inputs, g.tile_offsets, g.channel_offsets + start, depth),
            (weights + start * width, g.panels.one_run, 1),
        )

        def ahead(tile: Tile) -> tuple[Pointer, Tile]:
            return weights + (g.reads + start) * width + tile / ROWS * depth * g.ahead_step, g.ahead_step

        multiply_rows(g.panels, products, start, tiles, channels, left, right, ahead)

    loop(0, g.reads, _DEPTH, one_chunk)


def plan_winograd(task: Correlation, m: int, cycles: float) -> Plan:
    conv, reads, points = task.conv, task.reads, (m + 2) ** 2
    itemsize, lanes, panels = conv.dtype.itemsize, host.lanes_of(conv.dtype), panels_of(task.writes, conv.dtype)
    source, y = as_vectors(task.source, reads), task.destination(task.writes)
    inputs, outputs = tiling_of(m, source, y, *task.leading), tiling_of(m, y, y)
    stacks, stack_size = -(-outputs.total // ROWS), ROWS * (reads + -reads % lanes)

    # The further the weights overflow the cache, the more tiles must share each fetch of them.
    overflow = points * reads * panels.number * panels.width * itemsize / host.L2_BYTES
    block = max(min(round(_BLOCK * overflow**0.5), _INPUT_BYTES // (points * stack_size * itemsize)), _LEAST_BLOCK)
    blocks = max(round(stacks / block), 1)
    while blocks * panels.number % parts_for(cycles, task.threads) and blocks < stacks:
        blocks += 1
    block = -(-stacks // blocks)

    tile, channel = np.arange(block * ROWS), np.arange(reads)
    geometry = Winograd(
        source=inputs,
        result=outputs,
        transform=transformer(m, True, inputs, source),
        blocks=blocks,
        reads=reads,
        panels=panels,
        tile_offsets=tile // ROWS * stack_size + tile % ROWS * lanes,
        channel_offsets=channel // lanes * ROWS * lanes + channel % lanes,
        point_step=spaced(block * stack_size, itemsize),
        product_step=spaced(block * ROWS * panels.width, itemsize),
        ahead_step=min(-(-panels.width // block), host.LINE_BYTES // itemsize) if overflow > _NEAR else 0,
        epilogue=epilogue_of(y, task.writes, conv.activation, task.adds(y)),
    )
    scratch_bytes = points * (geometry.point_step + geometry.product_step) * itemsize
    sizes = {"jobs": blocks * panels.number, "threads": task.threads, "scratch_bytes": scratch_bytes}
    run = launcher(_kernel(m), geometry, [conv.dtype] * 5, cycles=cycles, **sizes)
    weights = panel_weights(conv, panels.width, task.transposed)
    plan = task.plan(run, source, weights, y, f"winograd F({m}×{m}, 3×3)")
    return replace(plan, packings={1: packing_of(m, task, weights, panels)})
