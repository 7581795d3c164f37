"""Global average pooling of planar images, such as nchw, with no reorder."""

from typing import Any, NamedTuple

from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import ADD, finished, is_planar, writing
from layoutkit.kernels.simd import Pointer, at_most, load, splat, sum_lanes, unrolled, where
from layoutkit.kernels.simd.loops import Variable, loop, segments
from layoutkit.placement import dense
from layoutkit.plan import Plan, Request
from layoutkit.problems import AvgPool

_STRETCH = 1024  # pixels that are summed apart, which keeps a large plane accurate


class Planes(NamedTuple):
    channels: int
    pixels: int
    x_image: int
    x_channel: int
    y_image: int
    y_channel: int
    weight: float
    writing: int


@unrolled
def _means(share: Any, g: Any, x: Pointer, y: Pointer) -> None:
    for image, first, last in segments(share.first, share.last, g.channels):
        for channel in loop(first, last):
            plane, total = x + image * g.x_image + channel * g.x_channel, Variable(splat(0, x))
            for start in loop(0, g.pixels, _STRETCH):
                stretch = Variable(splat(0, x))
                for at in loop(start, at_most(start + _STRETCH, g.pixels), x.lanes):
                    stretch.value += load(plane + at, None, g.pixels - at)
                total.value += stretch.value
            mean = y + image * g.y_image + channel * g.y_channel
            value = sum_lanes(total.value) * g.weight
            mean[0] = where(g.writing == ADD, value + mean[0], value)


def plane_means(share: Share, g: Planes, x: Pointer, y: Pointer) -> None:
    _means(share, g, x, y)


def plan_plane_means(request: Request[AvgPool]) -> Plan | None:
    """`None` unless each window is a whole plane."""
    x, y = request.input(0), request.target.placement
    if not is_planar(x) or any(w.kernel != w.size or w.before or w.after for w in request.problem.windows):
        return None
    if y.strides is None:
        y = dense(None, y.shape, y.dtype)
    pixels, (x_image, x_channel), (y_image, y_channel) = request.problem.taps, x.axes[:2], y.axes[:2]
    strides = x_image.stride, x_channel.stride, y_image.stride, y_channel.stride
    geometry = Planes(x.shape[1], pixels, *strides, 1 / pixels, writing(request, y, aligned=False))
    run = launcher(
        plane_means, geometry, [x.dtype] * 2, jobs=y.size, cycles=x.size / 4 + 8 * y.size, threads=request.threads
    )
    return finished(Plan(run, (x,), (y,), "planar"), request)
