"""Depthwise convolution with a small square kernel, which slides along a strip of rows.

Each column of the input is loaded once, and is added to every output column whose window holds it. So a few columns
of sums are under way at any time, and one is finished at each step.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_vectors, load_channels
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.depthwise import lane_weights
from layoutkit.kernels.convolution.epilogue import Ends, Epilogue, clamp, epilogue_of, finish
from layoutkit.kernels.convolution.planes import Planes, clamped, only_inside, planes_of
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import ceil_div, lies_far
from layoutkit.kernels.records import Table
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
    pointer_to,
    prefetch,
    splat,
    stack,
    store_rows,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.memory import address_of
from layoutkit.plan import Plan

ROWS = {1: 4 if host.REGISTERS == 32 else 3, 2: 2}  # of the result in a strip, by stride
_JOBS_EACH = 8  # the fewest for a thread, so that they share out evenly


class Sliding(NamedTuple):
    source: Planes
    result: Planes
    channels: int
    run: int  # channels that lie side by side; a job is one band of strips, of one run of one image
    runs: int
    bands: int
    band: int  # rows of the result
    zeros: Table  # they stand in for a row of padding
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
        band, run, image = share.first % g.bands, share.first // g.bands % g.runs, share.first // g.bands // g.runs
        for _ in range(share.first, share.last):
            for first in range(run * g.run, min((run + 1) * g.run, g.channels), x.lanes):
                _slide(kernel, stride, g, (image, band * g.band, first, first - run * g.run), x, w, (bias, residual, y))
            band += 1
            if band == g.bands:
                band, run = 0, run + 1
                if run == g.runs:
                    run, image = 0, image + 1

    return slide


@unrolled
def _slide(kernel: int, stride: int, g: Any, place: tuple[Tile, ...], x: Pointer, w: Pointer, ends: Ends) -> None:
    """One register of channels, over one band."""
    (image, start, first, within_run), (bias, residual, y) = place, ends
    source, result, e, lanes = fetched(g.source), fetched(g.result), fetched(g.epilogue), x.lanes
    height, count, under_way = ROWS[stride], g.channels - first, ceil_div(kernel, stride)
    x, reach = x + image * source.image_stride, (height - 1) * stride + kernel
    taps = [w + first * kernel * kernel + g.first_tap + tap * g.tap_step for tap in range(kernel * kernel)]
    held = [load(tap) for tap in taps] if len(taps) + (under_way + 1) * height <= host.REGISTERS else None
    initial = stack(*[either(address(bias), lambda: load(bias + first, None, count), lambda: splat(0, x))] * height)
    x_channel, y_channel = source.channels.offsets[first], result.channels.offsets[first]

    def sweep(top: Tile, read: Callable[[Tile], Tile], write: Callable[[Tile, Tile], None]) -> None:
        sums = [Variable(initial) for _ in range(under_way)]  # oldest first
        next_source = x + x_channel + ((top + height) * stride - source.top + kernel - stride) * source.row_stride
        next_result = y + image * result.image_stride + y_channel + (top + height) * result.row_stride
        for out in loop(1 - under_way, result.width):
            with when(g.prefetches):
                _prefetch_strip(next_source, within_run / lanes * result.width + out, height * stride * stride)
                _prefetch_strip(next_result, within_run / lanes * result.width + out, height)
            for tap in range(kernel - stride, kernel):  # the new columns, by their place in the oldest sum's window
                column = out * stride - source.left + tap
                with when(convert(column, "uint64") < convert(source.width, "uint64")):
                    values = read(column * source.column_stride)
                    for age, row in product(range(tap // stride + 1), range(kernel)):
                        index = row * kernel + tap - age * stride
                        weight = held[index] if held else load(taps[index])
                        sums[age].value = fma(values[row : row + height * stride : stride], weight, sums[age].value)
            with when(out >= 0):
                write(out * result.column_stride, sums[0].value[::-1])
            for older, newer in pairwise(sums):
                older.value = newer.value
            sums[-1].value = initial

    def result_rows(top: Tile) -> list[Tile]:
        """Rows past the result repeat its last, and come first, so that the right values are written over them."""
        rows, _ = clamped(top, height, result.height, result.row_stride)
        return [image * result.image_stride + row for row in reversed(rows)]

    def in_general(top: Tile) -> None:
        rows, inside = clamped(top * stride - source.top, reach, source.height, source.row_stride)
        results = result_rows(top)
        sweep(
            top,
            lambda at: only_inside(load_channels(x + at, source.channels, first, count, rows, reach), inside),
            lambda at, sums: finish(sums, 1, e, first, count, [at + row for row in results], (None, residual, y)),
        )

    def as_usual(top: Tile) -> None:
        rows = [_row_or_zeros(x + x_channel, source, top * stride - source.top + i, g.zeros) for i in range(reach)]
        results = result_rows(top)
        sweep(
            top,
            lambda at: stack(*[load(row + at) for row in rows]),
            lambda at, sums: store_rows(y + y_channel + at, results, clamp(sums, e)),
        )

    # A step is so short that testing for rare options would double it, so the usual case has its own copy of the loop.
    is_rare = source.channels.halves | e.channels.halves | e.activate | e.add | address(residual) | (count < lanes)
    is_rare |= source.column_stride < 0
    for strip, applies in (in_general, is_rare != 0), (as_usual, is_rare == 0):
        with when(applies):
            for top in loop(start, at_most(start + g.band, result.height), height):
                strip(top)


def _row_or_zeros(plane: Pointer, source: Any, row: Tile, zeros: Pointer) -> Pointer:
    inside = convert(row, "uint64") < convert(source.height, "uint64")
    return pointer_to(plane, where(inside, address(plane + row * source.row_stride), address(zeros)))


def _prefetch_strip(start: Pointer, step: Tile, registers: int) -> None:
    """The next strip of a run of channels is one stretch of memory, and each step of this one fetches its share."""
    for offset in range(0, registers * start.lanes, start.line):
        prefetch(start + step * (registers * start.lanes) + offset, 2)


def plan_sliding(task: Correlation) -> Plan:
    conv, channels, lanes = task.conv, task.source.shape[1], host.lanes_of(task.conv.dtype)
    source, y, window = as_vectors(task.source, channels), task.destination(channels), conv.windows[0]
    cycles = (y.size * (conv.taps / 2 + 2) + source.size * 2) / lanes
    run = lanes if source.axes[1].blocks else channels
    runs, strips = ceil_div(channels, run), ceil_div(y.shape[2], ROWS[window.stride])
    # With more than a register of channels side by side, each strip is done for them all while it is in cache.
    bands = strips if run > lanes else min(ceil_div(_JOBS_EACH * task.threads, conv.batch * runs), strips)
    band = ceil_div(strips, bands)
    planes, bands = planes_of(source, *task.leading), ceil_div(strips, band)
    zeros = np.zeros(planes.width * max(planes.column_stride, 0) + 2 * host.LINE_BYTES, conv.dtype)
    geometry = Sliding(
        source=planes,
        result=planes_of(y),
        channels=channels,
        run=run,
        runs=runs,
        bands=bands,
        band=band * ROWS[window.stride],
        zeros=zeros[-address_of(zeros) % host.LINE_BYTES // zeros.itemsize :],
        first_tap=(conv.taps - 1) * lanes * task.transposed,
        tap_step=-lanes if task.transposed else lanes,
        prefetches=lies_far([source, y], task.threads),
        epilogue=epilogue_of(y, channels, conv.activation, task.adds(y)),
    )
    kernel, jobs = _kernel(window.kernel, window.stride), conv.batch * runs * bands
    launch = launcher(kernel, geometry, [conv.dtype] * 5, jobs=jobs, cycles=cycles, threads=task.threads)
    return task.plan(launch, source, lane_weights(conv, 1, task.transposed), y, "depthwise")
