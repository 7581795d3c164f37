"""The gradient of the weights: for each tap, a product over the pixels of x's channels with panels of dy's."""

from collections.abc import Callable
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import Channels, as_elements, channels_of, load_channels
from layoutkit.kernels.convolution.correlation import panel_weights
from layoutkit.kernels.convolution.patches import Patch, Work
from layoutkit.kernels.convolution.product import (
    ROWS,
    VECTORS,
    Panels,
    multiply_rows,
    panel_channels,
    panel_width,
    panels_of,
    share_evenly,
)
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.kernels.grid import vector_blocked
from layoutkit.kernels.launch import parts_for
from layoutkit.kernels.records import Offsets, Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    at_least,
    at_most,
    fetched,
    pointer_to,
    splat,
    stack,
    store,
    store_rows,
    unrolled,
    where,
)
from layoutkit.kernels.simd.loops import loop
from layoutkit.placement import Placement
from layoutkit.plan import Plan
from layoutkit.problems import Conv

_CACHE_SHARE = 1 / 4  # of the second-level cache, for the sums of a slice
_DEPTH = 96  # pixels in one product; so much of a panel of dy stays in the first-level cache
_FAR_APART = 256  # channels
_READ_OFTEN = 256  # products of each element of x
_BOX_PIXELS = 512  # enough for its borders to be worth a product each

Pixels = tuple[Offsets, Offsets, Tile]  # their offsets in x and in dy, and how many


class Dense(NamedTuple):
    x_channels: Table  # the offset of each
    dy_channels: Channels
    reads: int  # channels of x in one group
    taps: int
    panels: Panels  # of dy's channels in one group
    all_panels: int
    row_slices: int  # a slice is some of x's channels with some of the panels
    panel_slices: int
    x_size: int  # in elements, as far as it is safe to prefetch
    dy_size: int


def accumulate_patch(g: Dense, p: Patch) -> None:
    """Here the walk's `w` is the gradient, and its `y` is dy."""
    width, lanes, tiles = g.panels.width, p.x.lanes, -(-g.reads // ROWS)
    across, down = p.slice // g.row_slices, p.slice % g.row_slices
    first_row = tiles * down // g.row_slices * ROWS
    rows = min(tiles * (down + 1) // g.row_slices * ROWS, g.reads) - first_row
    first_panel, last_panel = g.all_panels * across // g.panel_slices, g.all_panels * (across + 1) // g.panel_slices
    depth = -(-p.pixels // -(-p.pixels // _DEPTH))
    for start in range(0, p.pixels, depth):
        pixels = p.sources + start, p.results + start, min(depth, p.pixels - start)
        fresh = p.fresh and start == 0
        adds = not fresh or p.tap_count < g.taps
        for index in range(first_panel, last_panel):
            group, panel = index // g.panels.number, index % g.panels.number
            first, channels = group * g.panels.channels + panel * width, panel_channels(g.panels, panel)
            gradient = p.w + (index * g.taps * g.reads + first_row) * width
            if fresh and adds:
                for tap in range(g.taps):
                    for at in range(0, rows * width, lanes):
                        store(gradient + tap * g.reads * width + at, splat(0, gradient))
            _pack_panel(g, p, pixels, first, channels)
            block = g.x_channels + group * g.reads + first_row, rows, first, channels
            for tap in range(p.tap_count):
                _multiply(g, p, pixels, tap, gradient, adds, block, index == last_panel - 1)


@unrolled
def _pack_panel(g: Any, p: Any, pixels: Pixels, first: Tile, channels: Tile) -> None:
    _, results, count = pixels
    width, lanes, layout = g.panels.width, p.y.lanes, fetched(g.dy_channels)
    is_full = channels > (VECTORS - 1) * lanes
    for pixel in loop(0, count * is_full):
        slopes = load_channels(p.y, layout, first, channels, results + pixel, 1, VECTORS)
        store_rows(p.scratch + pixel * width, lanes, slopes)
    for pixel in loop(0, count * ~is_full):
        for c in loop(0, channels, lanes):
            store(
                p.scratch + pixel * width + c, load_channels(p.y, layout, first + c, channels - c, results + pixel, 1)
            )


@unrolled
def _multiply(
    g: Any, p: Any, pixels: Pixels, tap: Tile, gradient: Pointer, adds: Tile, block: tuple[Any, ...], is_last: Tile
) -> None:
    """Meanwhile each tile fetches one line of channels of the pixels that follow: first of dy, and then of x."""
    (sources, results, count), (x_channels, rows, first, channels) = pixels, block
    line, last = p.x.line, count - 1

    def following(base: Pointer, channel: Tile, offsets: Offsets, size: Tile, wanted: Tile) -> Tile:
        step = offsets[last] - offsets[at_least(last - 1, 0)]
        start = channel + offsets[last] + step
        return stack(address(base + start), step * (wanted & (start + count * step < size)))

    def ahead(row: Tile) -> tuple[Pointer, Tile]:
        c = row / ROWS * line
        dy_channel = g.dy_channels.offsets[first + at_most(c, channels - 1)]
        x_channel = x_channels[at_most(at_least(c - channels, 0), rows - 1)]
        dy = following(p.y, dy_channel, results, g.dy_size, tap == 0)
        x = following(p.x, x_channel, sources, g.x_size, (tap == 0) & is_last & (c < channels + rows))
        start, step = where(c < channels, dy, x)
        return pointer_to(p.x, start), step

    left = p.x + p.taps[2 * tap], x_channels, sources, count
    right = p.scratch, g.panels.one_run, 1
    multiply_rows(g.panels, gradient + p.taps[2 * tap + 1], adds, rows, channels, left, right, ahead)


def as_left_operand(x: Placement, conv: Conv) -> Placement:
    """A product reads a few channels of many pixels. If those lie far apart and are read often, a blocked copy pays."""
    _, writes, reads, *_ = conv.grouped_w_shape
    far_apart = not x.axes[1].blocks and x.axes[1].stride == 1 and reads >= _FAR_APART
    return vector_blocked(x) if far_apart and writes * conv.taps >= _READ_OFTEN else as_elements(x)


def plan_gradient(task: Gradient) -> Plan:
    weights = panel_weights(task.conv, panel_width(task.conv.grouped_w_shape[1], task.conv.dtype))
    slabs = task.slabs(weights)
    return task.plan(gradient_by_slabs(task, weights, slabs), weights, slabs, "direct")


def gradient_by_slabs(task: Gradient, weights: Placement, slabs: int) -> Callable[[int, int, int], None]:
    conv, itemsize = task.conv, task.conv.dtype.itemsize
    groups, writes, reads, *_ = conv.grouped_w_shape
    panels = panels_of(writes, conv.dtype)
    all_panels = groups * panels.number
    cycles = conv.out_pixels * conv.taps * reads * all_panels * panels.width / host.lanes_of(conv.dtype) / 2

    # A slice's sums stay in cache while x and dy stream by, and a square one streams the least.
    side = (host.L2_BYTES * _CACHE_SHARE / itemsize / conv.taps) ** 0.5
    row_slices = max(round(reads / side), 1)
    panel_slices = min(max(round(all_panels * panels.width * reads / row_slices / side**2), 1), all_panels)
    parts = parts_for(cycles, task.threads)
    while slabs * row_slices * panel_slices % parts:
        splits_evenly = panel_slices < all_panels and share_evenly(panels, groups, panel_slices + 1, parts)
        if row_slices < reads // ROWS and not splits_evenly:
            row_slices += 1
        elif panel_slices < all_panels:
            panel_slices += 1
        else:
            break

    dy_channels = channels_of(task.dy, writes)
    geometry = Dense(
        task.x.axes[1].offsets(),
        dy_channels,
        reads,
        conv.taps,
        panels,
        all_panels,
        row_slices,
        panel_slices,
        *(a.span[1] // itemsize for a in (task.x, task.dy)),
    )
    work = Work(
        accumulate_patch,
        geometry,
        reads * panels.width,
        row_slices * panel_slices,
        _BOX_PIXELS,
        cycles,
        scratch_bytes=_DEPTH * panels.width * itemsize,
        slabs=slabs,
        slab_bytes=weights.span[1],
    )
    return task.walk(work)
