"""Choosing the placements of a pool, and cutting it into bands of channels."""

from collections.abc import Callable, Sequence
from math import prod

from layoutkit.kernels.grid import pixel_strides, three_axes
from layoutkit.kernels.launch import launcher, parts_for
from layoutkit.kernels.operands import (
    ceil_div,
    channel_lanes,
    channel_offsets,
    channel_run,
    finished,
    holds_whole_vectors,
    lies_far,
    settle,
    writing,
)
from layoutkit.kernels.pooling import backward, forward, sliding
from layoutkit.kernels.pooling.means import plan_plane_means
from layoutkit.kernels.pooling.planar import plan_planar
from layoutkit.kernels.pooling.windows import (
    ROWS,
    Geometry,
    Strides,
)
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import AvgPool, AvgPoolBackward, MaxPool, MaxPoolBackward, Problem
from layoutkit.problems.pooling import Pool


def plan_max_pool(request: Request[MaxPool]) -> Plan:
    return plan_planar(request) or _plan_forward(request)


def _plan_forward(request: Request[Pool]) -> Plan:
    x, y = settle([request.input(0), request.target.placement], _suitable)
    run = _launcher(request, request.problem, x, y, None)
    return finished(Plan(run, (x,), (y,), "channel vectors"), request)


def plan_avg_pool(request: Request[AvgPool]) -> Plan:
    return plan_plane_means(request) or plan_planar(request) or _plan_forward(request)


def plan_max_pool_backward(request: Request[MaxPoolBackward]) -> Plan:
    x, dx, dy = settle([request.input(1), request.target.placement, request.input(0)], _suitable)
    run = _launcher(request, request.problem.forward, x, dy, dx)
    return finished(Plan(run, (dy, x), (dx,), "channel vectors"), request)


def plan_avg_pool_backward(request: Request[AvgPoolBackward]) -> Plan:
    dx, dy = settle([request.target.placement, request.input(0)], _suitable)
    run = _launcher(request, request.problem.forward, dx, dy, dx)
    return finished(Plan(run, (dy, None), (dx,), "channel vectors"), request)


def _suitable(operands: Sequence[Placement]) -> bool:
    return None not in map(pixel_strides, operands) and channel_lanes(operands) is not None


def _launcher(
    request: Request[Problem], problem: Pool, x: Placement, y: Placement, dx: Placement | None
) -> Callable[..., None]:
    operands = [x, y, dx or x]
    lanes = channel_lanes(operands)
    assert lanes is not None
    (images, channels), (depth, height, width) = x.shape[:2], three_axes(problem.windows)
    vectors, rows = ceil_div(channels, lanes), depth.out * height.out if dx is None else height.size
    cycles = images * vectors * (prod(y.shape[2:]) * (problem.taps + 4) + 2 * prod(x.shape[2:])) * (2 if dx else 1)

    # Channels that lie side by side stay in one band, unless the threads need more jobs.
    parts = parts_for(cycles, request.threads)
    if dx is None and sliding.slides(problem):
        kernel = sliding.kernel(height.kernel, height.stride, lanes)
        rows = ceil_div(height.out, sliding.ROWS[height.stride])
        band = 1 if channel_run(x) or images * rows < parts else vectors
    else:
        kernel = (forward if dx is None else backward).kernel(isinstance(problem, MaxPool), lanes)
        tiles = ceil_div(vectors, ROWS)
        band = ROWS * (1 if channel_run(x) else ceil_div(tiles, parts if images * rows < 4 * parts else 1))
    bands = ceil_div(vectors, band)

    def strides(operand: Placement) -> Strides:
        pixel = pixel_strides(operand)
        assert pixel is not None
        return Strides(*pixel, channel_offsets(operand, lanes, vectors))

    geometry = Geometry(
        *(strides(x), strides(y), strides(dx or x), depth, height, width, channels, band, bands),
        count_padding=isinstance(problem, AvgPool) and problem.count_include_pad,
        prefetches=lies_far([x, y], request.threads),
        writing=writing(request, dx or y, aligned=dx is None and holds_whole_vectors(y, lanes)),
    )
    dtypes = [problem.dtype] * (2 if dx is None else 3)
    return launcher(kernel, geometry, dtypes, jobs=images * bands * rows, cycles=cycles, threads=request.threads)
