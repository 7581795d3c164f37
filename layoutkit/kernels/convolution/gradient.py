"""The gradient of the weights: for each tap, a product over the pixels of x's channels with panels of dy's."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import Channels, channels_of, load_channels
from layoutkit.kernels.convolution.correlation import panel_weights
from layoutkit.kernels.convolution.depthwise import lane_weights
from layoutkit.kernels.convolution.patches import Patch, Work, plan_walk
from layoutkit.kernels.convolution.product import ROWS, Panels, multiply_into, panel_channels, panel_width, panels_of
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.kernels.launch import parts_for
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    fma,
    load_rows,
    loop,
    shuffle,
    splat,
    stack,
    store,
    store_rows,
    unrolled,
)
from layoutkit.placement import Placement
from layoutkit.plan import Plan

_CACHE_SHARE = 1 / 4  # of the second-level cache, for the sums of a slice
_BOX_PIXELS = 200  # the depth of one product


class Dense(NamedTuple):
    x_channels: Table  # the offset of each
    dy_channels: Channels
    reads: int  # channels of x in one group
    taps: int
    panels: Panels  # of dy's channels in one group
    all_panels: int
    row_slices: int  # a slice is some of x's channels with some of the panels
    panel_slices: int


def accumulate_patch(g: Dense, p: Patch) -> None:
    """Here the walk's `w` is the gradient, and its `y` is dy."""
    width, lanes, packed, tiles = g.panels.width, p.x.lanes, p.scratch, -(-g.reads // ROWS)
    across, down = p.slice // g.row_slices, p.slice % g.row_slices
    first_row, last_row = tiles * down // g.row_slices * ROWS, min(tiles * (down + 1) // g.row_slices * ROWS, g.reads)
    adds = not p.fresh or p.tap_count < g.taps
    for index in range(g.all_panels * across // g.panel_slices, g.all_panels * (across + 1) // g.panel_slices):
        group, panel = index // g.panels.count, index % g.panels.count
        first, channels = group * g.panels.channels + panel * width, panel_channels(g.panels, panel)
        gradient = p.w + index * g.taps * g.reads * width
        if p.fresh and adds:
            for tap in range(g.taps):
                for at in range(first_row * width, last_row * width, lanes):
                    store(gradient + tap * g.reads * width + at, splat(0, gradient))
        for pixel in range(p.pixels):
            for c in range(0, channels, lanes):
                slopes = load_channels(p.y, g.dy_channels, first + c, channels - c, p.results + pixel, 1)
                store(packed + pixel * width + c, slopes)
        for row in range(first_row, last_row, ROWS):
            for tap in range(p.tap_count):
                left = p.x + p.taps[2 * tap], g.x_channels + group * g.reads + row, p.sources, p.pixels
                sums, height = gradient + p.taps[2 * tap + 1] + row * width, min(ROWS, last_row - row)
                multiply_into(g.panels, sums, adds, height, channels, left, (packed, g.panels.one_run, 1))


def plan_gradient(task: Gradient) -> Plan:
    weights = panel_weights(task.conv, panel_width(task.conv.grouped_w_shape[1], task.conv.dtype))
    slabs = task.slabs(weights)
    return task.plan(gradient_by_slabs(task, weights, slabs), weights, slabs, "direct")


def gradient_by_slabs(task: Gradient, weights: Placement, slabs: int) -> Callable[[int, int, int], None]:
    conv, itemsize = task.conv, task.conv.dtype.itemsize
    groups, writes, reads, *_ = conv.grouped_w_shape
    panels = panels_of(writes, conv.dtype)
    all_panels = groups * panels.count
    cycles = conv.out_pixels * conv.taps * reads * all_panels * panels.width / host.lanes_of(conv.dtype) / 2

    # A slice's sums stay in cache while x and dy stream by, and a square one streams the least.
    side = (host.L2_BYTES * _CACHE_SHARE / itemsize / conv.taps) ** 0.5
    row_slices = max(round(reads / side), 1)
    panel_slices = min(max(round(all_panels * panels.width * reads / row_slices / side**2), 1), all_panels)
    parts = parts_for(cycles, task.threads)
    while slabs * row_slices * panel_slices % parts and panel_slices < all_panels:
        panel_slices += 1
    while slabs * row_slices * panel_slices % parts and row_slices < reads // ROWS:
        row_slices += 1

    dy_channels = channels_of(task.dy, writes)
    geometry = Dense(
        task.x.axes[1].offsets(), dy_channels, reads, conv.taps, panels, all_panels, row_slices, panel_slices
    )
    work = Work(
        accumulate_patch,
        geometry,
        reads * panels.width,
        row_slices * panel_slices,
        _BOX_PIXELS,
        cycles,
        panels.width * itemsize,
        slabs=slabs,
        slab_bytes=weights.span[1],
    )
    return _walk(task, work)


class Depthwise(NamedTuple):
    x_channels: Channels
    dy_channels: Channels
    channels: int
    taps: int


@cache
def _accumulate_depthwise(size: int) -> Callable[..., None]:
    def accumulate_depthwise(g: Depthwise, p: Patch) -> None:
        """A slice is one register of channels."""
        lanes = p.x.lanes
        first = p.slice * lanes
        gradient = p.w + first * g.taps * size
        for at in range(0, p.fresh * g.taps * size * lanes, lanes):
            store(gradient + at, splat(0, gradient))
        for pixel in range(p.pixels):
            slopes = load_channels(p.y, g.dy_channels, first, g.channels - first, p.results + pixel, 1)
            store(p.scratch + pixel * lanes, slopes)
        for tap in range(p.tap_count):
            _add_products(size, g, p, first, p.x + p.taps[2 * tap], gradient + p.taps[2 * tap + 1])

    return accumulate_depthwise


@unrolled
def _add_products(size: int, g: Any, p: Any, first: Tile, x: Pointer, sums: Pointer) -> None:
    """Row j of the sums gains, over the pixels, each channel of x times output j of its group."""
    lanes, chains = x.lanes, max(4 // size, 1)  # several pixels at once, so that no sum waits for the one before

    def products(rows: int) -> Callable[[Tile, Tile], Tile]:
        def add(pixel: Tile, tile: Tile) -> Tile:
            values = load_channels(x, g.x_channels, first, g.channels - first, p.sources + pixel, rows)
            slopes = load_rows(p.scratch + pixel * lanes, lanes, rows)
            spread = (shuffle(slopes, slopes, [lane - lane % size + j for lane in range(lanes)]) for j in range(size))
            return stack(*[fma(values, slope, tile[j * rows : (j + 1) * rows]) for j, slope in enumerate(spread)])

        return add

    whole = p.pixels & -chains
    tile = loop(0, whole, chains, products(chains), splat(0, x, lanes, size * chains))
    tile = loop(
        whole, p.pixels, 1, products(1), sum((tile[chain::chains] for chain in range(1, chains)), tile[::chains])
    )
    store_rows(sums, lanes, tile + load_rows(sums, lanes, size))


def plan_depthwise_gradient(task: Gradient, size: int) -> Plan:
    conv, channels, lanes = task.conv, task.conv.in_channels, host.lanes_of(task.conv.dtype)
    weights, slices = lane_weights(conv, size), -(-channels // lanes)
    slabs = task.slabs(weights)
    geometry = Depthwise(channels_of(task.x, channels), channels_of(task.dy, channels), channels, conv.taps)
    cycles, box_pixels = conv.out_pixels * conv.taps * size * slices, host.L1_BYTES // 3 // host.VECTOR_BYTES
    work = Work(
        _accumulate_depthwise(size),
        geometry,
        size * lanes,
        slices,
        box_pixels,
        cycles,
        host.VECTOR_BYTES,
        slabs=slabs,
        slab_bytes=weights.span[1],
    )
    return task.plan(_walk(task, work), weights, slabs, "depthwise")


def _walk(task: Gradient, work: Work) -> Callable[[int, int, int], None]:
    walk = plan_walk(task.conv, False, task.x, task.dy, work, task.threads)
    return lambda dy, x, copies: walk(x, copies, 0, 0, dy)
