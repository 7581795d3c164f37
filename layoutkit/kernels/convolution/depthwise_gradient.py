"""The gradient of depthwise weights, in the layout that depthwise.py reads them in."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import Channels, channels_of, load_channels
from layoutkit.kernels.convolution.depthwise import lane_weights
from layoutkit.kernels.convolution.patches import Patch, Work
from layoutkit.kernels.convolution.slabs import Gradient
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    fma,
    load_rows,
    shuffle,
    splat,
    stack,
    store,
    store_rows,
    unrolled,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.plan import Plan


class DepthwiseGradient(NamedTuple):
    x_channels: Channels
    dy_channels: Channels
    channels: int
    taps: int


@cache
def _accumulate_depthwise(size: int) -> Callable[..., None]:
    def accumulate_depthwise(g: DepthwiseGradient, p: Patch) -> None:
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

    whole = p.pixels & -chains
    for rows, start, stop in (chains, 0, whole), (1, whole, p.pixels):
        outputs = [Variable(splat(0, x, lanes, rows)) for _ in range(size)]
        for pixel in loop(start, stop, rows):
            values = load_channels(x, g.x_channels, first, g.channels - first, p.sources + pixel, rows)
            slopes = load_rows(p.scratch + pixel * lanes, lanes, rows)
            for j, output in enumerate(outputs):
                slope = shuffle(slopes, slopes, [lane - lane % size + j for lane in range(lanes)])
                output.value = fma(values, slope, output.value)
        store_rows(sums, lanes, load_rows(sums, lanes, size) + stack(*[sum(output.value) for output in outputs]))


def plan_depthwise_gradient(task: Gradient, size: int) -> Plan:
    conv, channels, lanes = task.conv, task.conv.in_channels, host.lanes_of(task.conv.dtype)
    weights, slices = lane_weights(conv, size), ceil_div(channels, lanes)
    slabs = task.slabs(weights)
    geometry = DepthwiseGradient(channels_of(task.x, channels), channels_of(task.dy, channels), channels, conv.taps)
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
    return task.plan(task.walk(work), weights, slabs, "depthwise")
