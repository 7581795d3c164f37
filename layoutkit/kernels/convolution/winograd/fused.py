"""Winograd with weights that are transformed in registers, as they are used.

With only a few tiles, stored weights would take longer to fetch than to multiply. This takes about half as much
arithmetic again, and fetches a quarter of the bytes.
"""

from typing import Any

from layoutkit.kernels import host
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.product import panels_of, put
from layoutkit.kernels.convolution.winograd.forward import Job, Method, Winograd
from layoutkit.kernels.convolution.winograd.outputs import Taps
from layoutkit.kernels.convolution.winograd.transforms import evaluate, scaled
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.simd import (
    Tile,
    at_most,
    fma,
    in_register,
    load_rows,
    prefetch,
    settled,
    splat,
    stack,
    store,
    unrolled,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.placement import dense

M = 4
SIDE = M + 2
STACK = 4  # tiles; with one row of points, their sums fill 24 registers
_CHUNK = 32  # channels whose weights stay in the first-level cache, for all rows of points
_BLOCK = 4  # stacks


def fused_method(task: Correlation) -> Method:
    """The weights are [register of channels written][channel read][tap][lane]."""
    dtype, lanes = task.conv.dtype, host.lanes_of(task.conv.dtype)
    panels = panels_of(task.writes, dtype)._replace(number=ceil_div(task.writes, lanes), width=lanes)
    return Method(
        name=f"winograd F({M}×{M}, 3×3), weights transformed in registers",
        m=M,
        routine=multiply_fused,
        panels=panels,
        weights=dense(f"gOihw{lanes}o", task.conv.grouped_w_shape, dtype),
        packings={},
        taps=Taps(0, task.reads * 9 * lanes, lanes, panels._replace(width=9 * lanes)),
        stack=STACK,
        block=_BLOCK,
        points_inside=True,
        prefetches=True,
    )


def multiply_fused(g: Winograd, job: Job) -> None:
    lanes = job.w.lanes
    for tile in range(job.tiles, job.tiles + -job.tiles % STACK):  # leftovers in the scratch could be slow subnormals
        for at in range(0, g.reads * g.spread_by + -g.reads % lanes * g.spread_by, g.point_step):
            store(job.inputs + g.tile_offsets[tile] + at, splat(0, job.w))
    for start in range(0, g.reads, _CHUNK):
        for tile in range(0, job.tiles, STACK):
            _multiply(g, job, start, min(start + _CHUNK, g.reads), tile)


@unrolled
def _multiply(g: Any, job: Any, start: Tile, stop: Tile, tile: Tile) -> None:
    """One stack over some channels, a row of points at a time. Meanwhile, weights two chunks on are fetched."""
    lanes, scales = job.w.lanes, scaled(M, [1.0] * SIDE)
    size, line = 9 * lanes, job.w.line
    inputs, w = job.inputs + g.tile_offsets[tile], job.w + job.panel * g.reads * size
    ahead = w + at_most(2 * _CHUNK, (g.panels.number - job.panel) * g.reads - stop) * size

    for row in range(SIDE):
        sums = [Variable(splat(0, w, lanes, STACK)) for _ in range(SIDE)]
        for channel in loop(start, stop):
            for offset in range(row * line, size, SIDE * line):
                prefetch(ahead + channel * size + offset, 2)
            taps, values = load_rows(w + channel * size, lanes, 9), in_register(inputs + g.channel_offsets[channel])
            weights = evaluate(M, [evaluate(M, list(taps[column::3]))[row] for column in range(3)])
            for column, weight in enumerate(weights):
                factors = stack(*[values[((row * SIDE + column) * STACK + t) * lanes] for t in range(STACK)])
                sums[column].value = settled(fma(weight, factors, sums[column].value))
        for column in range(SIDE):
            at = job.products + (row * SIDE + column) * g.product_step + tile * lanes
            put(at, sums[column].value * (scales[row] * scales[column]), add=start)
