"""Depthwise convolution with a small square kernel, which slides along a strip of rows.

Each column of the input is loaded once, and is added to every output column whose window holds it. So a few columns
of sums are under way at any time, and one is finished at each step.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import Channels, as_vectors, load_channels
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.depthwise import lane_weights
from layoutkit.kernels.convolution.epilogue import Ends, Epilogue, epilogue_of, finish
from layoutkit.kernels.convolution.planes import Planes, clamped, only_inside, planes_of
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    at_most,
    convert,
    either,
    fetched,
    fma,
    load,
    prefetch,
    splat,
    unrolled,
    when,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.plan import Plan

ROWS = 4 if host.REGISTERS == 32 else 3  # of the result in a strip


class Sliding(NamedTuple):
    source: Planes
    result: Planes
    channels: int
    run: int  # channels that lie side by side; a job is one strip of one run of one image
    runs: int
    strips: int
    first_tap: int
    tap_step: int  # negative to turn the kernel round, as the transposed pass needs
    prefetches: bool
    epilogue: Epilogue


def slides(task: Correlation) -> bool:
    """Whether this kernel serves a depthwise pass. Each kernel size and stride is compiled on its own."""
    geometry = {(window.kernel, window.stride, window.dilation) for window in task.conv.windows}
    kinds = [{(kernel, stride, 1)} for kernel in (3, 5) for stride in ((1,) if task.transposed else (1, 2))]
    return len(task.conv.windows) == 2 and geometry in kinds and task.source.size > 0


@cache
def _kernel(kernel: int, stride: int) -> Callable[..., None]:
    def slide(share: Share, g: Sliding, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer) -> None:
        strip, run, image = share.first % g.strips, share.first // g.strips % g.runs, share.first // g.strips // g.runs
        for _ in range(share.first, share.last):
            for first in range(run * g.run, min((run + 1) * g.run, g.channels), x.lanes):
                _slide(kernel, stride, g, image, strip * ROWS, first, x, w, (bias, residual, y))
            strip += 1
            if strip == g.strips:
                strip, run = 0, run + 1
                if run == g.runs:
                    run, image = 0, image + 1

    return slide


@unrolled
def _slide(
    kernel: int, stride: int, g: Any, image: Tile, top: Tile, first: Tile, x: Pointer, w: Pointer, ends: Ends
) -> None:
    source, result, count, under_way = (
        fetched(g.source),
        fetched(g.result),
        g.channels - first,
        ceil_div(kernel, stride),
    )
    x, w = x + image * source.image_stride, w + first * kernel * kernel + g.first_tap
    rows, inside = clamped(top * stride - source.top, (ROWS - 1) * stride + kernel, source.height, source.row_stride)
    # Rows past the result repeat its last, and come first, so that the right values are written over them.
    result_rows = [
        image * result.image_stride + row for row in clamped(top, ROWS, result.height, result.row_stride)[0][::-1]
    ]
    earlier_steps = first % g.run / x.lanes * result.width
    next_source = x + source.channels.offsets[first] + rows[-1] + source.row_stride
    next_result = ends[2] + result.channels.offsets[first] + result_rows[0] + result.row_stride
    taps = [w + tap * g.tap_step for tap in range(kernel * kernel)]
    held = [load(tap) for tap in taps] if len(taps) + (under_way + 1) * ROWS <= host.REGISTERS else None

    def sweep(count: Any, layout: Channels, epilogue: Epilogue, ends: Ends) -> None:
        sums = [Variable(splat(0, x, x.lanes, ROWS)) for _ in range(under_way)]  # oldest first
        for out in loop(1 - under_way, result.width):
            with when(g.prefetches & (out >= 0)):
                _prefetch_strip(next_source, source, earlier_steps + out, ROWS * stride * stride)
                _prefetch_strip(next_result, result, earlier_steps + out, ROWS)
            for tap in range(kernel - stride, kernel):  # the new columns, by their place in the oldest sum's window
                column = out * stride - source.left + tap
                with when(convert(column, "uint64") < convert(source.width, "uint64")):
                    values = load_channels(x + column * source.column_stride, layout, first, count, rows, len(rows))
                    values = only_inside(values, inside)
                    for age, row in product(range(tap // stride + 1), range(kernel)):
                        index = row * kernel + tap - age * stride
                        weight = held[index] if held else load(taps[index])
                        sums[age].value = fma(values[row : row + ROWS * stride : stride], weight, sums[age].value)
            with when(out >= 0):
                pixels = [out * result.column_stride + row for row in result_rows]
                finish(sums[0].value[::-1], 1, epilogue, first, count, pixels, ends)
            for older, newer in pairwise(sums):
                older.value = newer.value
            sums[-1].value = splat(0, x, x.lanes, ROWS)

    # A step is so short that testing for rare options would double it, so the usual case has its own copy of the loop.
    e, (bias, residual, y) = fetched(g.epilogue), ends
    usual = Channels(source.channels.offsets, False), Epilogue(Channels(e.channels.offsets, False), e.ceiling, 0, False)
    is_rare = source.channels.halves | e.channels.halves | e.activate | e.add | address(residual) | (count < x.lanes)
    either(is_rare, lambda: sweep(count, source.channels, e, ends), lambda: sweep(x.lanes, *usual, (bias, None, y)))


def _prefetch_strip(start: Pointer, planes: Any, step: Tile, registers: int) -> None:
    """The next strip of a run of channels is one stretch of memory, and each step of this one fetches its share."""
    for register in range(registers):
        prefetch(start + (step * registers + register) * at_most(planes.column_stride, start.lanes), 2)


def plan_sliding(task: Correlation) -> Plan:
    conv, channels, lanes = task.conv, task.source.shape[1], host.lanes_of(task.conv.dtype)
    source, y, window = as_vectors(task.source, channels), task.destination(channels), conv.windows[0]
    run = lanes if source.axes[1].blocks else channels
    runs, strips = ceil_div(channels, run), ceil_div(y.shape[2], ROWS)
    taps = ((conv.taps - 1) * lanes, -lanes) if task.transposed else (0, lanes)
    large = (source.size + y.size) * conv.dtype.itemsize > host.L2_BYTES * task.threads
    epilogue = epilogue_of(y, channels, conv.activation, task.adds(y))
    geometry = Sliding(
        planes_of(source, *task.leading),
        planes_of(y),
        channels,
        run,
        runs,
        strips,
        *taps,
        large,
        epilogue,
    )
    cycles, jobs = (y.size * (conv.taps / 2 + 2) + source.size * 3) / lanes, conv.batch * runs * strips
    kernel = _kernel(window.kernel, window.stride)
    launch = launcher(kernel, geometry, [conv.dtype] * 5, jobs=jobs, cycles=cycles, threads=task.threads)
    return task.plan(launch, source, lane_weights(conv, 1, task.transposed), y, "depthwise")
