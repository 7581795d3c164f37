"""Depthwise convolution, and groups so small that several fit in one register.

Each lane of a register is one channel, and is multiplied by its own weight. With `size` channels to a group there are
`size` sums for each pixel, one for each output of the group, and the lanes of each group are added up at the end.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import Channels, as_vectors, channels_of, load_channels, prefetch_channels
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of, finish
from layoutkit.kernels.convolution.patches import Patch, Work, plan_walk
from layoutkit.kernels.convolution.product import ROWS, VECTORS
from layoutkit.kernels.operands import ceil_div, lies_far
from layoutkit.kernels.simd import (
    Tile,
    at_most,
    fma,
    load,
    shuffle,
    splat,
    unrolled,
    when,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.placement import Placement, dense
from layoutkit.plan import Plan
from layoutkit.problems import Conv

_LEAD = 48  # pixels, for prefetching
_CACHE_SHARE = 1 / 4  # of the second-level cache, for a box


class Depthwise(NamedTuple):
    source: Channels
    channels: int
    slice_channels: int
    taps: int
    prefetches: bool
    epilogue: Epilogue


def group_size(conv: Conv) -> int | None:
    """The channels in each group, if this kernel can serve."""
    _, outputs, inputs, *_ = conv.grouped_w_shape
    fits = 0 < inputs == outputs and host.lanes_of(conv.dtype) % (2 * inputs) == 0
    return inputs if fits and conv.groups > 1 else None


def lane_weights(conv: Conv, size: int, transposed: bool = False) -> Placement:
    """The weights as [register of channels, tap, channel written within the group, channel read]."""
    taps, (read, written) = "dhw"[-len(conv.windows) :], "oi" if transposed else "io"
    tag = f"G{taps}{written}{read.upper()}{host.lanes_of(conv.dtype) // size}g{size}{read}"
    return dense(tag, conv.grouped_w_shape, conv.dtype)


@cache
def _convolve_patch(size: int) -> Callable[..., None]:
    rows = min(ROWS, ROWS * VECTORS // size)

    def convolve_patch(g: Depthwise, p: Patch) -> None:
        for first in range(p.slice * g.slice_channels, min((p.slice + 1) * g.slice_channels, g.channels), p.x.lanes):
            for pixel in range(0, p.pixels - rows + 1, rows):
                _convolve_pixels(size, rows, g, p, first, pixel)
            for pixel in range(p.pixels - p.pixels % rows, p.pixels):
                _convolve_pixels(size, 1, g, p, first, pixel)

    return convolve_patch


@unrolled
def _convolve_pixels(size: int, rows: int, g: Any, p: Any, first: Tile, pixel: Tile) -> None:
    sources, count, w = [p.sources[pixel + row] for row in range(rows)], g.channels - first, p.w + first * g.taps * size
    lead = p.sources[at_most(pixel + _LEAD, p.pixels - rows)] - sources[0]
    outputs = [Variable(splat(0, w, w.lanes, rows)) for _ in range(size)]
    for tap in loop(0, p.tap_count):
        values = load_channels(p.x + p.taps[2 * tap], g.source, first, count, sources, rows)
        with when(g.prefetches):
            prefetch_channels(p.x + p.taps[2 * tap] + lead, g.source, first, sources, rows, 1, 2)
        weights = w + p.taps[2 * tap + 1]
        for j, output in enumerate(outputs):
            output.value = fma(values, load(weights + j * w.lanes), output.value)
    sums = _add_within_groups([output.value for output in outputs])
    finish(sums, 1, g.epilogue, first, count, p.results + pixel, (p.bias, p.residual, p.y))


def _add_within_groups(outputs: list[Tile]) -> Tile:
    """Lane j of each group becomes the sum of that group's lanes in `outputs[j]`. Each round settles one bit of j."""
    lanes, bit = outputs[0].lanes, 1
    while len(outputs) > 1:
        own = [lane + lanes * bool(lane & bit) for lane in range(lanes)]
        neighbours = [pick ^ bit for pick in own]
        outputs = [
            shuffle(a, b, own) + shuffle(a, b, neighbours) for a, b in zip(outputs[::2], outputs[1::2], strict=True)
        ]
        bit *= 2
    return outputs[0]


def plan_depthwise(task: Correlation, size: int) -> Plan:
    conv, channels, lanes = task.conv, task.source.shape[1], host.lanes_of(task.conv.dtype)
    source, y = as_vectors(task.source, channels), task.destination(channels)
    # A slice is what lies side by side in memory, so that each job streams through its own part.
    slice_channels = lanes if source.axes[1].blocks else channels
    epilogue = epilogue_of(y, channels, conv.activation, task.adds(y))
    # A stride goes through the source faster than the processor's own prefetching can.
    far = bool(source.axes[1].blocks) and source.size > 2 * y.size and lies_far([source, y], task.threads)
    geometry = Depthwise(channels_of(source, channels), channels, slice_channels, conv.taps, far, epilogue)
    pixel_bytes = (source.size + y.size) * conv.dtype.itemsize * slice_channels / y.size
    cycles = conv.out_pixels * ceil_div(channels, lanes) * (conv.taps * size / 2 + 6)
    box_pixels = max(int(host.L2_BYTES * _CACHE_SHARE / pixel_bytes), 4 * ROWS)
    work = Work(_convolve_patch(size), geometry, size * lanes, ceil_div(channels, slice_channels), box_pixels, cycles)
    run = plan_walk(conv, task.transposed, source, y, work, task.threads)
    return task.plan(run, source, lane_weights(conv, size, task.transposed), y, "depthwise")
