"""The walk over a convolution's result, which the direct kernels and their gradients share.

The result is cut into boxes whose input stays in cache. One segment from each axis, within a box, is a patch: pixels
that all have the same taps. The walk lists a patch's pixels and taps, and hands the lists to a routine.
"""

from collections.abc import Callable, Iterator
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.convolution.axes import AXES, Segment, axes_of, segments_of
from layoutkit.kernels.launch import IMBALANCE, Share, launcher, parts_for
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import Offsets, Packed, Table, declared_type, pointer_type, table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_least,
    at_most,
    call,
    convert,
    lane_numbers,
    load,
    pointer_to,
    store,
    unrolled,
    when,
    words,
)
from layoutkit.kernels.simd.loops import Variable, divide, loop
from layoutkit.placement import Placement
from layoutkit.problems import Conv

_MOST_PIXELS = 2048  # in a box, so that its lists stay small beside its data
_JOBS_EACH = 8  # so that a faster thread can take over some of a slower one's
_LEAST_JOB = 40_000  # cycles; a smaller box would not be worth listing
# In pixels, for a box with one tap, and for one with borders, whose patches would get too small.
_LEAST_PIXELS = 96, 640
_BOX_COST = 1, 8


class Patch(NamedTuple):
    """What the routine is given."""

    slice: int  # of the channels
    fresh: int  # this is the first patch of a job
    pixels: int
    sources: Offsets  # of each pixel, in x
    results: Offsets  # and in y
    tap_count: int
    taps: Offsets  # pairs of offsets, in x and in w
    scratch: Pointer
    x: Pointer
    w: Pointer
    bias: Pointer
    residual: Pointer
    y: Pointer


class Work(NamedTuple):
    """What a planner tells the walk."""

    routine: Callable[[Any, Patch], None]
    geometry: Any  # the routine's first argument
    tap_stride: int  # in the weights
    slices: int
    box_pixels: int  # how many pixels' data would stay in cache
    cycles: float
    scratch_per_pixel: int = 0  # in bytes
    scratch_bytes: int = 0
    slabs: int | None = None  # for a routine that sums over pixels into w: how many copies of w there are
    slab_bytes: int = 0
    even: bool = True  # the slices are equal enough for threads to share out; if not, they share out boxes


class WalkedAxis(NamedTuple):
    size: int  # of the result
    boxes: int
    first_segment: int
    segments: int
    source_stride: int
    result_stride: int
    weight_stride: int


class Walk(NamedTuple):
    axes: Table  # innermost first
    segments: Table
    patches: int  # in a box, the empty ones included
    boxes: int
    slabs: int  # runs of boxes; a job is one slice of one slab
    slab_bytes: int
    slices: int
    pixels: int  # room in the lists
    taps: int
    routine: int
    geometry: Packed


def walk(share: Share, g: Walk, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer) -> None:
    sources = pointer_to("int64", share.scratch)
    results = sources + g.pixels
    taps = results + g.pixels
    scratch = taps + 4 * g.taps
    for job in range(share.first, share.last):
        slab, slice, fresh = job // g.slices, job % g.slices, 1
        for index in range(g.boxes * slab // g.slabs * g.patches, g.boxes * (slab + 1) // g.slabs * g.patches):
            pixels, tap_count = _list_patch(g, index, sources, results, taps)
            if pixels:
                own = w + slab * g.slab_bytes
                patch = Patch(
                    slice, fresh, pixels, sources, results, tap_count, taps, scratch, x, own, bias, residual, y
                )
                call(g.routine, g.geometry, words(patch))
                fresh = 0


@unrolled
def _list_patch(g: Any, index: Tile, sources: Offsets, results: Offsets, taps: Offsets) -> tuple[Tile, Tile]:
    """Fill the lists, one axis at a time, and return the numbers of pixels and of taps."""
    tap_sources, tap_weights = taps + 2 * g.taps, taps + 3 * g.taps
    sources[0] = results[0] = tap_sources[0] = tap_weights[0] = 0
    boxes_left, patches_left = map(Variable, divide(index, g.patches))
    pixels, tap_count = Variable(convert(1, "int64")), Variable(convert(1, "int64"))
    for position in loop(0, AXES):
        axis = g.axes[position]
        boxes_left.value, box = divide(boxes_left.value, axis.boxes)
        patches_left.value, number = divide(patches_left.value, axis.segments)
        segment = g.segments[axis.first_segment + number]
        edges = [at_least(axis.size * edge / axis.boxes - segment.first, 0) for edge in (box, box + 1)]
        skipped, stop = (at_most((edge + segment.step - 1) / segment.step, segment.length) for edge in edges)
        source, result = segment.source + skipped * segment.source_step, segment.first + skipped * segment.step
        _repeat(sources, pixels.value, stop - skipped, source, segment.source_step, axis.source_stride)
        _repeat(results, pixels.value, stop - skipped, result, segment.step, axis.result_stride)
        own_taps = segment.taps * (stop > skipped)  # most patches of a box are empty, and should cost little
        _repeat(tap_sources, tap_count.value, own_taps, 0, segment.source_tap_step, axis.source_stride)
        _repeat(tap_weights, tap_count.value, own_taps, segment.tap, segment.tap_step, axis.weight_stride)
        pixels.value *= stop - skipped
        tap_count.value *= own_taps
    for tap in loop(0, tap_count.value):
        taps[2 * tap], taps[2 * tap + 1] = tap_sources[tap], tap_weights[tap]
    return pixels.value, tap_count.value


def _repeat(offsets: Offsets, length: Tile, times: Tile, start: Any, step: Tile, stride: Tile) -> None:
    """Add an outer axis to a list of offsets. The first copy is written last, since all are made from it."""
    lanes = offsets.lanes
    with when(length == 1):
        first = convert(lane_numbers(lanes), offsets) * (step * stride) + (offsets[0] + start * stride)
        for copy in loop(0, times, lanes):
            store(offsets + copy, first + copy * step * stride, times - copy)
    with when((length > 1) & ((times != 1) | (start * stride != 0))):
        for countdown in loop(0, times):
            copy = times - 1 - countdown
            shift, destination = (start + copy * step) * stride, offsets + copy * length
            for i in loop(0, length, lanes):
                store(destination + i, load(offsets + i, None, length - i) + shift, length - i)


def plan_walk(
    conv: Conv, transposed: bool, source: Placement, y: Placement, work: Work, threads: int
) -> Callable[..., None]:
    """A function of the addresses of the source, the weights, the bias, the residual and y."""
    axes = axes_of(conv, source, y)
    sizes = [axis.window.size if transposed else axis.window.out for axis in axes]
    # Where the routine sums over pixels, the boxes set the order of the sums, so they must not depend on the threads.
    sharing = (1, work.slabs) if work.slabs else (work.slices if work.even else 1, parts_for(work.cycles, threads))
    most_pixels = min(work.box_pixels, _MOST_PIXELS)
    if not work.slabs and sharing[1] > 1:
        jobs = min(_JOBS_EACH * sharing[1], work.cycles / _LEAST_JOB)
        most_pixels = min(most_pixels, max(int(prod(sizes) * work.slices / jobs), _LEAST_PIXELS[conv.taps > 1]))
    boxes = _boxes(sizes, most_pixels, *sharing, 0 if work.slabs else _BOX_COST[conv.taps > 1])
    slabs = work.slabs or prod(boxes)
    assert slabs <= prod(boxes)

    walked: list[WalkedAxis] = []
    segments: list[Segment] = []
    for axis, size, count in reversed(list(zip(axes, sizes, boxes, strict=True))):
        own = segments_of(axis.window, transposed)
        strides = axis.source_stride, axis.result_stride, axis.tap_stride * work.tap_stride
        walked.append(WalkedAxis(size, count, len(segments), len(own), *strides))
        segments += own

    box_pixels = prod(ceil_div(size, count) for size, count in zip(sizes, boxes, strict=True))
    pixels, taps = (n + -n % (host.LINE_BYTES // 8) for n in (box_pixels, conv.taps))  # what follows stays aligned
    packed = Packed(work.geometry)
    routine = compiled(work.routine, packed.kind, declared_type(Patch, pointer_type(conv.dtype)))
    tables, patches = (table(WalkedAxis, walked), table(Segment, segments)), prod(axis.segments for axis in walked)
    return launcher(
        walk,
        Walk(
            *tables, patches, prod(boxes), slabs, work.slab_bytes, work.slices, pixels, taps, routine, packed.opaque()
        ),
        [np.uint8] * 5,  # the walk never reads the data, so one compilation serves every dtype
        jobs=slabs * work.slices,
        cycles=work.cycles,
        threads=threads,
        steals=True,
        scratch_bytes=16 * (pixels + 2 * taps) + work.scratch_per_pixel * pixels + work.scratch_bytes,
    )


def _boxes(sizes: list[int], most_pixels: int, slices: int, parts: int, box_cost: int) -> list[int]:
    """How many boxes along each axis: as few as fit the cache and share out evenly enough to pay for themselves."""
    best, least = sizes, inf
    for boxes, unevenness in _cuts(sizes, most_pixels):
        jobs, overhead = prod(boxes) * slices, 1 + box_cost * prod(boxes) / prod(sizes)
        if overhead >= least:
            break
        imbalance = ceil_div(jobs, parts) * parts / jobs * (unevenness if jobs < 4 * parts else 1)  # many even out
        if imbalance * overhead < least:
            best, least = boxes, imbalance * overhead
        if imbalance <= IMBALANCE:
            break
    return best


def _cuts(sizes: list[int], most_pixels: int) -> Iterator[tuple[list[int], float]]:
    """Ever more boxes, cutting outer axes first, each time with the largest one's size over the mean."""
    for axis, size in enumerate(sizes):
        if (inner := prod(sizes[axis + 1 :])) <= most_pixels:
            for count in range(ceil_div(size, most_pixels // inner), size + 1):
                yield [*sizes[:axis], count, *[1] * (len(sizes) - axis - 1)], ceil_div(size, count) * count / size
