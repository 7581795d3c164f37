"""The walk over the result that direct and depthwise convolution share.

The result is cut into boxes whose input stays in cache. One segment from each axis, within a box, is a patch: pixels
that all have the same taps. The walk lists a patch's pixels and taps, and hands the lists to a routine.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.convolution.axes import AXES, Segment, axes_of, segments_of
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.records import WORDS, Packed, Table, pointer_type, table
from layoutkit.kernels.simd import Pointer, call, pointer_to
from layoutkit.placement import Placement
from layoutkit.problems import Conv

_MOST_PIXELS = 2048  # in a box, so that its lists stay small beside its data


class Work(NamedTuple):
    """What a planner tells the walk. The routine is called as

    routine(geometry, slice, fresh, sources, results, pixels, taps, tap_count, scratch, x, w, bias, residual, y)

    where `sources` and `results` list the offsets of the pixels, `taps` lists pairs of offsets in x and in w, and
    `fresh` marks the first call of a job.
    """

    routine: Callable[..., None]
    geometry: Any
    tap_stride: int  # in the weights
    slices: int  # of the channels
    box_pixels: int  # how many pixels' data would stay in cache
    cycles: float
    scratch_per_pixel: int = 0  # in bytes
    scratch_bytes: int = 0
    slabs: int | None = None  # for a routine that sums over pixels into w: how many copies of w there are
    slab_bytes: int = 0


class WalkedAxis(NamedTuple):
    size: int  # of the result
    boxes: int
    first_segment: int
    segments: int
    source_stride: int
    result_stride: int
    weight_stride: int


class Walk(NamedTuple):
    axes: Table
    segments: Table
    patches: int  # in a box, the empty ones included
    boxes: int
    slabs: int  # runs of boxes; a job is one slice of one slab
    slab_bytes: int
    slices: int
    pixels: int  # in a box, at most
    taps: int
    routine: int
    geometry: Table  # the routine's own record, which the walk only passes on
    repeat: int  # the address of `_repeat`


def walk(share: Share, g: Walk, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer) -> None:
    sources = pointer_to("int64", share.scratch)
    results = sources + g.pixels
    taps = results + g.pixels
    scratch = taps + 2 * g.taps
    for job in range(share.first, share.last):
        slab, fresh = job // g.slices, 1
        for patch in range(g.boxes * slab // g.slabs * g.patches, g.boxes * (slab + 1) // g.slabs * g.patches):
            boxes_left, patches_left = patch // g.patches, patch % g.patches
            sources[0] = results[0] = taps[0] = taps[1] = 0
            pixels = tap_count = 1
            for position in range(AXES):  # innermost first
                axis = g.axes[position]
                box, segment = boxes_left % axis.boxes, g.segments[axis.first_segment + patches_left % axis.segments]
                boxes_left, patches_left = boxes_left // axis.boxes, patches_left // axis.segments
                low, high = axis.size * box // axis.boxes, axis.size * (box + 1) // axis.boxes
                skipped = max(-((segment.first - low) // segment.step), 0)
                count = min(-((segment.first - high) // segment.step), segment.count) - skipped
                if count <= 0:
                    break
                stride, first = axis.source_stride, segment.source + skipped * segment.source_step
                call(g.repeat, sources, 1, pixels, count, first * stride, segment.source_step * stride)
                call(g.repeat, taps, 2, tap_count, segment.taps, 0, segment.source_tap_step * stride)
                stride, first = axis.result_stride, segment.first + skipped * segment.step
                call(g.repeat, results, 1, pixels, count, first * stride, segment.step * stride)
                stride = axis.weight_stride
                call(g.repeat, taps + 1, 2, tap_count, segment.taps, segment.tap * stride, segment.tap_step * stride)
                pixels, tap_count = pixels * count, tap_count * segment.taps
            else:
                call(
                    g.routine,
                    g.geometry,
                    job % g.slices,
                    fresh,
                    sources,
                    results,
                    pixels,
                    taps,
                    tap_count,
                    scratch,
                    x,
                    w + slab * g.slab_bytes,
                    bias,
                    residual,
                    y,
                )
                fresh = 0


def _repeat(offsets: Pointer, spacing: int, length: int, times: int, start: int, step: int) -> None:
    """Add an outer axis to a list of offsets. The first copy is written last, since all are made from it."""
    if length == 1:
        first = offsets[0] + start
        for copy in range(times):
            offsets[copy * spacing] = first + copy * step
    elif times != 1 or start != 0:
        for copy in range(times - 1, -1, -1):
            for i in range(length):
                offsets[(copy * length + i) * spacing] = offsets[i * spacing] + start + copy * step


def plan_walk(
    conv: Conv, transposed: bool, source: Placement, y: Placement, work: Work, threads: int
) -> Callable[..., None]:
    axes = axes_of(conv, y, source) if transposed else axes_of(conv, source, y)
    sizes = [axis.window.size if transposed else axis.window.out for axis in axes]
    if work.slabs is None:
        boxes = _boxes(sizes, min(work.box_pixels, _MOST_PIXELS), work.slices, parts_for(work.cycles, threads))
    else:  # the boxes set the order of the sums, so they must not depend on the threads
        boxes = _boxes(sizes, min(work.box_pixels, _MOST_PIXELS), 1, work.slabs)
    slabs = work.slabs or prod(boxes)
    assert slabs <= prod(boxes)
    walked: list[WalkedAxis] = []
    segments: list[Segment] = []
    for axis, size, count in reversed(list(zip(axes, sizes, boxes, strict=True))):
        own = segments_of(axis.window, transposed)
        strides = (axis.y_stride, axis.x_stride) if transposed else (axis.x_stride, axis.y_stride)
        walked.append(WalkedAxis(size, count, len(segments), len(own), *strides, axis.tap_stride * work.tap_stride))
        segments += own

    # The lists fill whole cache lines, so that the routine's scratch is aligned.
    pixels, taps = (
        n + -n % host.LINE_BYTES for n in (prod(-(-s // b) for s, b in zip(sizes, boxes, strict=True)), conv.taps)
    )
    packed, data = Packed(work.geometry), pointer_type(conv.dtype)
    routine = compiled(work.routine, packed.kind, int64, int64, WORDS, WORDS, int64, WORDS, int64, *[data] * 6)
    geometry = Walk(
        table(WalkedAxis, walked),
        table(Segment, segments),
        prod(axis.segments for axis in walked),
        prod(boxes),
        slabs,
        work.slab_bytes,
        work.slices,
        pixels,
        taps,
        routine,
        packed.opaque(),
        compiled(_repeat, WORDS, *[int64] * 5),
    )
    return launcher(
        walk,
        geometry,
        [np.uint8] * 5,  # the walk never reads the data, so one compilation serves every dtype
        jobs=slabs * work.slices,
        cycles=work.cycles,
        threads=threads,
        scratch_bytes=16 * (pixels + taps) + work.scratch_per_pixel * pixels + work.scratch_bytes,
    )


def _boxes(sizes: list[int], most_pixels: int, slices: int, parts: int) -> list[int]:
    """How many boxes along each axis: as few as fit the cache and share out evenly, cutting outer axes first."""
    boxes = [1] * len(sizes)
    for axis, size in enumerate(sizes):
        inner = prod(sizes[axis + 1 :])
        for count in range(min(-(-size // max(most_pixels // inner, 1)), size), size + 1):
            boxes[axis] = count
            jobs = prod(boxes) * slices
            slowest = -(-jobs // parts) * -(-size // count) if jobs < 4 * parts else -(-jobs // parts) * size / count
            if inner <= most_pixels and slowest * parts <= 1.04 * jobs * size / count:
                return boxes
    return boxes
