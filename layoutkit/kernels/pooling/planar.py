"""Pooling of planar images, such as nchw, with no reorder. Lanes are pixels of a row, and a tile's rows are channels.

A window is reduced in two steps: down the image, into a line of scratch memory with a neutral margin, and then along
that line.
"""

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.grid import pixel_strides, three_axes
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import ceil_div, deliver, finished, writing
from layoutkit.kernels.pooling.forward import larger
from layoutkit.kernels.pooling.windows import ROWS, Taps, taps_of
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_least,
    at_most,
    convert,
    either,
    fetched,
    lane_numbers,
    load_rows,
    shuffle,
    splat,
    store,
    store_rows,
    unrolled,
    where,
)
from layoutkit.kernels.simd.loops import Variable, divide, loop, segments
from layoutkit.placement import Placement, dense
from layoutkit.plan import Plan, Request
from layoutkit.problems import AvgPool, MaxPool, Window
from layoutkit.problems.pooling import Pool

_WIDEST_WINDOW = 32  # padding takes room in the line, and time


class Strides(NamedTuple):
    """Of one operand, in elements."""

    image: int
    channel: int
    depth: int
    height: int


class Geometry(NamedTuple):
    x: Strides
    y: Strides
    depth: Window
    height: Window
    width: Window
    channels: int
    groups: int  # of channels, one for each tile
    pitch: int  # from one channel's line to the next
    count_padding: int
    writing: int


@unrolled
def _pool(is_max: bool, share: Any, g: Any, x: Pointer, y: Pointer) -> None:
    g, lines, lanes = fetched(g), share.scratch, x.lanes
    neutral = splat(-inf if is_max else 0, x, lanes, ROWS)
    combine = larger if is_max else Tile.__add__
    for at in loop(0, ROWS * g.pitch, lanes):
        store(lines + at, neutral[0])

    def reduce_down(planes: Pointer, steps: list[Tile], depth: Taps, height: Taps) -> None:
        for w in loop(0, g.width.size, lanes):
            total = Variable(neutral)
            for d in depth():
                for h in height():
                    cell = planes + d * g.x.depth + h * g.x.height + w
                    total.value = combine(total.value, load_rows(cell, steps, ROWS, lanes, g.width.size - w))
            store_rows(lines + g.width.before + w, g.pitch, total.value, g.width.size - w)

    def reduce_along(start: Tile) -> Tile:
        total = Variable(load_rows(lines + start, g.pitch, ROWS))
        for tap in loop(1, g.width.kernel):
            total.value = combine(total.value, load_rows(lines + start + tap * g.width.dilation, g.pitch, ROWS))
        return total.value

    def windows_from(w: Tile) -> Tile:
        first = reduce_along(w * g.width.stride)
        return either(
            g.width.stride == 1,
            lambda: first,
            lambda: shuffle(first, reduce_along(2 * w + lanes), range(0, 2 * lanes, 2)),
        )

    for plane, first, last in segments(share.first, share.last, g.depth.out * g.height.out):
        image, group = divide(plane, g.groups)
        channels = [at_most(group * ROWS + row, g.channels - 1) for row in range(ROWS)]  # the last may be repeated
        x_steps, y_steps = ([channel * strides.channel for channel in channels] for strides in (g.x, g.y))
        for row in loop(first, last):
            d, h = divide(row, g.height.out)
            depth, height = taps_of(g, g.depth, d), taps_of(g, g.height, h)
            reduce_down(x + image * g.x.image, x_steps, depth, height)
            for w in loop(0, g.width.out, lanes):
                values = windows_from(w)
                if not is_max:
                    values *= 1 / (_counted_columns(g, w, x) * (depth.counted * height.counted))
                deliver(
                    y + image * g.y.image + d * g.y.depth + h * g.y.height + w,
                    y_steps,
                    values,
                    g.width.out - w,
                    g.writing,
                )


def _counted_columns(g: Any, w: Tile, like: Pointer) -> Tile:
    """How many cells along the width count towards each average of a vector."""
    window = g.width
    low, high = (
        where(g.count_padding != 0, *ends) for ends in ((-window.before, 0), (window.size + window.after, window.size))
    )
    origin = w * window.stride - window.before
    start = convert(lane_numbers(like.lanes), like) * window.stride
    return at_most(start + window.kernel, high - origin) - at_least(start, low - origin)


@cache
def _kernel(is_max: bool) -> Callable[..., None]:
    def pool_planes(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _pool(is_max, share, g, x, y)

    return pool_planes


def plan_planar(request: Request[Pool]) -> Plan | None:
    """`None` unless rows are contiguous and fill half a vector, and the window moves one or two cells at a time."""
    problem, x, y = request.problem, request.input(0), request.target.placement
    lanes, (depth, height, width) = host.lanes_of(x.dtype), three_axes(problem.windows)
    if not _has_rows(x) or 2 * width.size < max(lanes, 4) or width.stride > 2 or width.span > _WIDEST_WINDOW:
        return None
    if not _has_rows(y):
        y = dense(None, y.shape, y.dtype)
    images, channels = x.shape[:2]
    groups, pitch = ceil_div(channels, ROWS), (ceil_div(width.size + 2 * width.span, lanes) + 2) * lanes
    count_padding = isinstance(problem, AvgPool) and problem.count_include_pad
    mode = writing(request, y, aligned=False)
    jobs = images * groups * depth.out * height.out
    run = launcher(
        _kernel(isinstance(problem, MaxPool)),
        Geometry(_strides(x), _strides(y), depth, height, width, channels, groups, pitch, count_padding, mode),
        [x.dtype] * 2,
        jobs=jobs,
        cycles=jobs * ROWS * pitch / lanes * (depth.kernel * height.kernel + width.kernel),
        threads=request.threads,
        scratch_bytes=ROWS * pitch * x.dtype.itemsize,
    )
    return finished(Plan(run, (x,), (y,), "planar"), request)


def _has_rows(placement: Placement) -> bool:
    return placement.strides is not None and (placement.strides[-1] == 1 or placement.shape[-1] == 1)


def _strides(placement: Placement) -> Strides:
    pixel = pixel_strides(placement)
    assert pixel is not None
    return Strides(pixel[0], placement.axes[1].stride, *pixel[1:3])
