"""The gradient of the weights by Winograd: products of transformed tiles of x and dy, summed over the tiles."""

import ctypes
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.correlation import panel_weights
from layoutkit.kernels.convolution.gradient import gradient_by_slabs
from layoutkit.kernels.convolution.product import Panels, multiply_rows, panel_channels, panels_of
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.kernels.convolution.winograd.tiles import Tiling, spaced, tiling_of, transformer
from layoutkit.kernels.convolution.winograd.transforms import both_axes, gather, scaled
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    call,
    fma,
    load_rows,
    splat,
    stack,
    store_rows,
    sum_lanes,
    unrolled,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.plan import Plan

M = 4
POINTS = (M + 2) ** 2
_ROWS = 64  # of x's channels in a job, so that its sums stay in cache
_BLOCK = 48  # tiles at a time
RISK = 3e3  # the most that the squares of the scaled sums may add up to, over those of the faintest tap


class WinogradGradient(NamedTuple):
    x: Tiling
    dy: Tiling
    transform_x: int  # the addresses of the routines
    transform_dy: int
    tiles: int
    block: int  # tiles at a time
    slabs: int  # of tiles; a job is some of x's channels, with one panel of dy's, over one slab
    reads: int
    rows: int  # of x's channels in one job
    panels: Panels
    counting: Table  # 0, 1, 2...
    tile_offsets: Table  # in the transformed x, which is [point][tile][channel]
    dy_offsets: Table
    x_step: int  # from point to point
    dy_step: int
    sum_step: int


def winograd_gradient(
    share: Share, g: WinogradGradient, dy: Pointer, x: Pointer, dw: Pointer, at_risk: Pointer
) -> None:
    """Each slab's copy of dw is [panel][tap][channel][width]."""
    width, row_jobs = g.panels.width, -(-g.reads // g.rows)
    xs = share.scratch
    dys = xs + POINTS * g.x_step
    sums = dys + POINTS * g.dy_step
    transformed = share.previous // row_jobs
    for job in range(share.first, share.last):
        copy, first = job // row_jobs, job % row_jobs * g.rows
        slab, panel = copy // g.panels.number, copy % g.panels.number
        rows, channels = min(g.rows, g.reads - first), panel_channels(g.panels, panel)
        begin, end = g.tiles * slab // g.slabs, g.tiles * (slab + 1) // g.slabs
        for start in range(begin, end, g.block):
            tiles = min(g.block, end - start)
            call(g.transform_x, g.x, x, start, tiles, first, rows, xs, g.tile_offsets, 1, g.x_step)
            if copy != transformed or tiles < end - begin:
                transformed = copy
                call(g.transform_dy, g.dy, dy, start, tiles, panel * width, channels, dys, g.dy_offsets, 1, g.dy_step)
            for point in range(POINTS):
                left, right = (
                    (xs + point * g.x_step, g.counting, g.tile_offsets, tiles),
                    (dys + point * g.dy_step, g.panels.one_run, 1),
                )
                multiply_rows(g.panels, sums + point * g.sum_step, start - begin, rows, channels, left, right)
        if _transform_back(g, sums, rows, channels, dw + (9 * copy * g.reads + first) * width):
            at_risk[0] = 1


@unrolled
def _transform_back(g: Any, sums: Pointer, rows: Tile, channels: Tile, dw: Pointer) -> Tile:
    """Write the nine taps, and return whether one is too faint beside the sums to be trusted."""
    width, side, lanes = g.panels.width, M + 2, sums.lanes
    tap_energy, energy = Variable(splat(0, sums, lanes, 9)), Variable(splat(0, sums))
    for row in loop(0, rows):
        for at in loop(row * width, row * width + channels, lanes):
            square = [list(load_rows(sums + i * side * g.sum_step + at, g.sum_step, side)) for i in range(side)]
            points = both_axes(partial(scaled, M), square)
            taps = stack(
                *both_axes(partial(gather, M, count=3), [points[i : i + side] for i in range(0, POINTS, side)])
            )
            store_rows(dw + at, g.reads * width, taps)
            tap_energy.value = fma(taps, taps, tap_energy.value)
            energy.value += sum(point * point for point in points)
    total = sum_lanes(energy.value)
    trusted = total < np.inf
    for tap in sum_lanes(tap_energy.value):
        trusted &= tap * RISK >= total
    return ~trusted


def plan_winograd_gradient(task: Gradient) -> Plan:
    """Where a value is at risk, all is computed again directly: every tile is in every sum."""
    conv, itemsize, reads, lanes = (
        task.conv,
        task.conv.dtype.itemsize,
        task.conv.in_channels,
        host.lanes_of(task.conv.dtype),
    )
    x = tiling_of(M, task.x, task.dy, *(window.before for window in conv.windows))
    dy = tiling_of(M, task.dy, task.dy)
    panels, tiles = panels_of(conv.out_channels, conv.dtype), dy.total
    weights = panel_weights(conv, panels.width)
    slabs = min(task.slabs(weights), tiles)
    row_jobs = ceil_div(reads, _ROWS)
    rows = ceil_div(reads, row_jobs * lanes) * lanes
    block = ceil_div(tiles, slabs * ceil_div(tiles, slabs * _BLOCK))
    tile_step = spaced(rows, itemsize)
    steps = [spaced(size, itemsize) for size in (block * tile_step, block * panels.width, rows * panels.width)]
    routines = transformer(M, True, x, task.x), transformer(M, False, dy, task.dy)
    tables = np.arange(rows), np.arange(block) * tile_step, np.arange(block) * panels.width
    geometry = WinogradGradient(x, dy, *routines, tiles, block, slabs, reads, rows, panels, *tables, *steps)
    cycles = POINTS * tiles * reads * conv.out_channels / lanes / 2
    jobs, dtypes = slabs * panels.number * ceil_div(reads, rows), [conv.dtype] * 3 + [np.int64]
    launch = launcher(
        winograd_gradient,
        geometry,
        dtypes,
        jobs=jobs,
        cycles=cycles,
        threads=task.threads,
        steals=True,
        scratch_bytes=POINTS * sum(steps) * itemsize,
    )
    direct = gradient_by_slabs(task, weights, slabs)

    def compute(dy: int, x: int, copies: int) -> None:
        at_risk = ctypes.c_int64()
        launch(dy, x, copies, ctypes.addressof(at_risk))
        if at_risk:
            direct(dy, x, copies)

    return task.plan(compute, weights, slabs, f"winograd F(3×3, {M}×{M})")
