"""Winograd convolution, a block of tiles at a time: transform them, multiply point by point, and transform back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.convolution.channels import as_vectors
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of
from layoutkit.kernels.convolution.product import Panels
from layoutkit.kernels.convolution.winograd.outputs import Taps, write_tile
from layoutkit.kernels.convolution.winograd.tiles import Tiling, spaced, tiling_of, transformer
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import Packed, Table, declared_type, pointer_type
from layoutkit.kernels.simd import Pointer, call, words
from layoutkit.placement import Placement
from layoutkit.plan import Packing, Plan


class Job(NamedTuple):
    """What a method's routine is given. It fills the products, which are [point][tile][channel]."""

    panel: int
    tiles: int
    inputs: Pointer
    w: Pointer
    products: Pointer


class Method(NamedTuple):
    """A way to multiply the transformed inputs by the weights, and how it wants both laid out."""

    name: str
    m: int
    routine: Callable[[Any, Job], None]
    panels: Panels
    weights: Placement
    packings: Mapping[int, Packing]
    taps: Taps
    stack: int  # tiles that it multiplies at once
    block: int  # stacks that it would like in a block
    points_inside: bool  # a stack is [register of channels][point][tile][lane]; or else the point is outermost
    prefetches: bool  # the weights come from beyond the second-level cache


class Winograd(NamedTuple):
    source: Tiling
    result: Tiling
    transform: int  # the addresses of the routines
    multiply: int
    stack: int
    blocks: int  # of stacks; a job is one panel of one block
    reads: int
    panels: Panels
    taps: Taps
    tile_offsets: Table  # in the transformed inputs
    channel_offsets: Table
    spread_by: int
    point_step: int
    input_size: int
    product_step: int  # from point to point
    ahead_step: int  # how fast the next weights are fetched
    epilogue: Epilogue


@cache
def _kernel(m: int) -> Callable[..., None]:
    def winograd(
        share: Share, g: Winograd, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer
    ) -> None:
        inputs, products, stacks = share.scratch, share.scratch + g.input_size, -(-g.result.total // g.stack)
        transformed = share.previous // g.panels.number
        for job in range(share.first, share.last):
            block, panel = job // g.panels.number, job % g.panels.number
            first = stacks * block // g.blocks * g.stack
            tiles = min(stacks * (block + 1) // g.blocks * g.stack, g.result.total) - first
            if block != transformed:
                transformed = block
                call(
                    g.transform,
                    g.source,
                    x,
                    first,
                    tiles,
                    0,
                    g.reads,
                    inputs,
                    g.tile_offsets,
                    g.spread_by,
                    g.point_step,
                )
            call(g.multiply, g, words(Job(panel, tiles, inputs, w, products)))
            for tile in range(tiles):
                write_tile(m, g, first + tile, panel, products + tile * g.panels.width, x, w, (bias, residual, y))

    return winograd


def plan_winograd(task: Correlation, method: Method, cycles: float) -> Plan:
    conv, reads, m, panels, stack = task.conv, task.reads, method.m, method.panels, method.stack
    itemsize, lanes, points = conv.dtype.itemsize, host.lanes_of(conv.dtype), (m + 2) ** 2
    source, y = as_vectors(task.source, reads), task.destination(task.writes)
    inputs, outputs = tiling_of(m, source, y, *task.leading), tiling_of(m, y, y)

    stacks = ceil_div(outputs.total, stack)
    blocks = max(round(stacks / method.block), 1)
    while -blocks * panels.number % parts_for(cycles, task.threads) * 16 > blocks * panels.number and blocks < stacks:
        blocks += 1
    block = ceil_div(stacks, blocks)

    spread_by = stack * points if method.points_inside else stack
    stack_size = spread_by * (reads + -reads % lanes)
    point_step = stack * lanes if method.points_inside else spaced(block * stack_size, itemsize)
    tile, channel = np.arange(block * stack), np.arange(reads)
    geometry = Winograd(
        source=inputs,
        result=outputs,
        transform=transformer(m, True, inputs, source),
        multiply=0,
        stack=stack,
        blocks=blocks,
        reads=reads,
        panels=panels,
        taps=method.taps,
        tile_offsets=tile // stack * stack_size + tile % stack * lanes,
        channel_offsets=channel // lanes * spread_by * lanes + channel % lanes,
        spread_by=spread_by,
        point_step=point_step,
        input_size=block * stack_size if method.points_inside else points * point_step,
        product_step=spaced(block * stack * panels.width, itemsize),
        ahead_step=min(ceil_div(panels.width, block), host.LINE_BYTES // itemsize) * method.prefetches,
        epilogue=epilogue_of(y, task.writes, conv.activation, task.adds(y)),
    )
    packed = Packed(geometry)
    multiply = compiled(method.routine, packed.kind, declared_type(Job, pointer_type(conv.dtype)))
    run = launcher(
        _kernel(m),
        Winograd._make(packed.kept)._replace(multiply=multiply),  # the inner records are already packed
        [conv.dtype] * 5,
        jobs=blocks * panels.number,
        cycles=cycles,
        threads=task.threads,
        steals=True,
        scratch_bytes=(geometry.input_size + points * geometry.product_step) * itemsize,
    )
    return replace(task.plan(run, source, method.weights, y, method.name), packings=method.packings)
