"""Which inputs and taps each output reads, worked out one axis at a time.

Outputs that have the same taps within the input form a segment. A kernel that goes segment by segment never meets
padding: it needs no padded copy, and spends no arithmetic on zeros.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from layoutkit.kernels.grid import pixel_strides, three_axes
from layoutkit.placement import Placement
from layoutkit.problems import Conv, Window

AXES = 4  # the batch is an axis like depth, height and width, with a kernel of one


class Axis(NamedTuple):
    """A window, and the strides along it in a pass's source, its result and its taps."""

    window: Window
    source_stride: int
    result_stride: int
    tap_stride: int


class Segment(NamedTuple):
    """Destination `first + j * step` reads source `source + j * source_step + t * source_tap_step` for each tap `t`."""

    length: int
    first: int
    step: int
    source: int
    source_step: int
    taps: int
    source_tap_step: int
    tap: int  # the first one's index in the kernel
    tap_step: int


def axes_of(conv: Conv, source: Placement, result: Placement) -> list[Axis]:
    """Four axes, outermost first. Neighbours that are in effect one long axis are fused, for longer loops."""
    source_strides, result_strides = pixel_strides(source), pixel_strides(result)
    assert source_strides and result_strides
    windows = (Window(conv.batch, conv.batch, 1), *three_axes(conv.windows))
    axes: list[Axis] = []
    taps = 1
    for window, source_stride, result_stride in reversed(
        list(zip(windows, source_strides, result_strides, strict=True))
    ):
        if window == Window(1, 1, 1):
            continue
        if axes and _is_pointwise(window) and _is_pointwise(axes[0].window):
            inner, size = axes[0], axes[0].window.size
            if (source_stride, result_stride) == (inner.source_stride * size, inner.result_stride * size):
                axes[0] = inner._replace(window=Window(size * window.size, size * window.size, 1))
                continue
        axes.insert(0, Axis(window, source_stride, result_stride, taps))
        taps *= window.kernel
    return [Axis(Window(1, 1, 1), 0, 0, 0)] * (AXES - len(axes)) + axes


def _is_pointwise(window: Window) -> bool:
    return window == Window(window.size, window.size, 1)


@lru_cache(256)
def segments_of(window: Window, transposed: bool) -> list[Segment]:
    """The segments of the forward pass, or of the transposed one, which goes from the result to the input."""
    size, out, kernel, stride, dilation, before, _ = window
    if not transposed:
        return list(_split(Segment(out, 0, 1, -before, stride, kernel, dilation, 0, 1), size))
    # Input i meets tap k only where the stride divides i + before - k * dilation, so each phase has its own taps.
    tap_step = stride // gcd(stride, dilation)
    first_taps = {(tap * dilation - before) % stride: tap for tap in range(min(tap_step, kernel))}
    segments: list[Segment] = []
    for phase in range(min(stride, size)):
        tap = first_taps.get(phase, kernel)
        count, taps = len(range(phase, size, stride)), len(range(tap, kernel, tap_step))
        source, back = (phase + before - tap * dilation) // stride, tap_step * dilation // stride
        segments += _split(Segment(count, phase, stride, source, 1, taps, -back, tap, tap_step), out)
    return segments


def inside(start: int, step: int, count: int, size: int) -> range:
    """The `i` below `count` for which `start + i * step` is within an axis of this size."""
    if step < 0:
        start, step = size - 1 - start, -step
    first = min(max(-(start // step), 0), count)
    return range(first, max(first, min(-((start - size) // step), count)))


def _split(whole: Segment, size: int) -> Iterator[Segment]:
    """Cut a segment wherever a tap enters or leaves a source of this size, and keep only the taps within it."""
    count, first, step, source, source_step, taps, source_tap_step, tap, tap_step = whole
    reached = [inside(source + t * source_tap_step, source_step, count, size) for t in range(taps)]
    for start, stop in pairwise(sorted({0, count, *(r.start for r in reached), *(r.stop for r in reached)})):
        at = source + start * source_step
        kept = inside(at, source_tap_step, taps, size)
        at, first_tap = at + kept.start * source_tap_step, tap + kept.start * tap_step
        yield Segment(
            stop - start, first + start * step, step, at, source_step, len(kept), source_tap_step, first_tap, tap_step
        )
