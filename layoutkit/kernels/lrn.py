"""Local response normalization, forward and backward.

A job is a patch: all the channels of a few pixels. Its squares go to a sheet of scratch memory with a margin of zeros,
where a window is a few loads at a fixed step. A sheet's rows are pixels and its lanes are channels; for planar
operands it is the other way round. Each window is summed afresh, so no channel can spoil one that is out of its reach.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.elementary import power, power_minus_three_quarters
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import (
    STREAM,
    ceil_div,
    channel_lanes,
    channel_offsets,
    deliver,
    fills_lines,
    finished,
    first_lanes,
    holds_whole_vectors,
    is_planar,
    pixel_stride,
    settle,
    storing,
    writing,
)
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    columns,
    fetched,
    fma,
    join,
    load_rows,
    prefetch,
    splat,
    store,
    store_rows,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import Variable, divide, loop
from layoutkit.placement import Placement
from layoutkit.plan import Plan, Request
from layoutkit.problems import Lrn, LrnBackward, Problem

_ROWS = 4  # vectors in flight, to hide the latency of the power
_PLANAR_VECTORS = 8  # of a plane, at least; memory is slow to give shorter stretches
_SHEET_BYTES = host.L1_BYTES // 4


class Strides(NamedTuple):
    """Of one operand, in elements."""

    image: int
    patch: int
    row: int
    pieces: Table  # where each vector of a row starts; or each half of one, if the blocks are that narrow


class Geometry(NamedTuple):
    x: Strides
    result: Strides
    dy: Strides
    planar: int
    channels: int
    pixels: int
    patch: int  # pixels
    patches: int  # in an image
    pitch: int  # from one row of a sheet to the next
    step: int  # from one channel of a sheet to the next
    margin: int  # zeros before the first sheet, and after each
    sheet: int  # from one sheet to the next
    before: int
    after: int
    scale: float  # alpha / size
    beta: float
    k: float
    writing: int


class Spot(NamedTuple):
    """A few rows of one vector of a patch. Past the last row, the last is repeated."""

    g: Any
    pieces: int  # to a vector
    image: Tile
    patch: Tile
    rows: list[Tile]
    vector: Tile
    filled: Tile  # how many lanes hold something

    def read(self, operand: Pointer, strides: Any) -> Tile:
        lanes = operand.lanes // self.pieces
        parts = [load_rows(at, steps, _ROWS, lanes, count) for at, steps, count in self._pieces(operand, strides)]
        return join(*parts) if self.pieces == 2 else parts[0]

    def write(self, result: Pointer, tile: Tile, mode: Tile) -> None:
        lanes = result.lanes // self.pieces
        for piece, (at, steps, count) in enumerate(self._pieces(result, self.g.result)):
            deliver(at, steps, columns(tile, piece * lanes, lanes), count, mode)

    def prefetch(self, operand: Pointer, strides: Any) -> None:
        """Start fetching the same spot of the next patch."""
        for at, steps, _ in self._pieces(operand + strides.patch, strides):
            for step in steps[:: self.pieces]:
                prefetch(at + step, 2)

    def keep(self, sheet: Pointer, tile: Tile) -> None:
        store_rows(sheet + self.vector * sheet.lanes, self._steps(self.g.pitch), tile)

    def recall(self, sheet: Pointer) -> Tile:
        return load_rows(sheet + self.vector * sheet.lanes, self._steps(self.g.pitch), _ROWS)

    def window_sum(self, sheet: Pointer, before: Tile, after: Tile) -> Tile:
        step = self.g.step
        total = Variable(self.recall(sheet - before * step))
        for channel in loop(1 - before, after + 1):
            total.value += self.recall(sheet + channel * step)
        return total.value

    def _steps(self, stride: Tile) -> tuple[Tile, ...]:
        return tuple(row * stride for row in self.rows)

    def _pieces(self, operand: Pointer, strides: Any) -> Iterator[tuple[Pointer, tuple[Tile, ...], Tile]]:
        origin = operand + self.image * strides.image + self.patch * strides.patch
        for piece in range(self.pieces):
            start = origin + strides.pieces[self.vector * self.pieces + piece]
            yield start, self._steps(strides.row), self.filled - piece * operand.lanes // self.pieces


def _spots(g: Any, job: Tile, lanes: int, pieces: int) -> Iterator[Spot]:
    image, patch = divide(job, g.patches)
    pixels = at_most(g.pixels - patch * g.patch, g.patch)
    height, width = where(g.planar != 0, g.channels, pixels), where(g.planar != 0, pixels, g.channels)
    for top in loop(0, height, _ROWS):
        rows = [at_most(top + row, height - 1) for row in range(_ROWS)]
        for vector in loop(0, (width + lanes - 1) / lanes):
            yield Spot(g, pieces, image, patch, rows, vector, width - vector * lanes)


@unrolled
def _normalize(pieces: int, quick: bool, share: Any, g: Any, dy: Pointer | None, x: Pointer, result: Pointer) -> None:
    g = fetched(g)
    for at in loop(0, g.margin + g.sheet * (1 if dy is None else 2), x.lanes):
        store(share.scratch + at, splat(0, x))
    with storing(g.writing, result, x, dy) as mode:
        for job in loop(share.first, share.last):
            _normalize_patch(partial(_spots, g, job, x.lanes, pieces), quick, g, share.scratch, dy, x, result, mode)


def _normalize_patch(
    spots: Callable[[], Iterator[Spot]],
    quick: bool,
    g: Any,
    scratch: Pointer,
    dy: Pointer | None,
    x: Pointer,
    result: Pointer,
    mode: Tile,
) -> None:
    """With base = k + scale * (a window's sum of x²) and factor = base ** -beta:

    y = x * factor
    dx = dy * factor - 2 * scale * beta * x * (the sum of dy * y / base over the windows that hold x)
    """
    squares, shares, direct = (scratch + g.margin + sheet * g.sheet for sheet in range(3))
    for spot in spots():
        values = spot.read(x, g.x)
        spot.keep(squares, values * values)

    for spot in spots():
        spot.prefetch(x, g.x)
        with when(mode != STREAM):
            spot.prefetch(result, g.result)
        base = fma(spot.window_sum(squares, g.before, g.after), g.scale, g.k)
        factor = power_minus_three_quarters(base) if quick else power(base, -g.beta)
        if dy is None:
            spot.write(result, spot.read(x, g.x) * factor, mode)
        else:
            spot.prefetch(dy, g.dy)
            scaled = spot.read(dy, g.dy) * factor
            spot.keep(direct, scaled)
            spot.keep(shares, first_lanes(scaled * spot.read(x, g.x) / base, spot.filled))

    if dy is not None:
        for spot in spots():
            indirect = spot.window_sum(shares, g.after, g.before) * (g.scale * g.beta * -2)
            spot.write(result, fma(indirect, spot.read(x, g.x), spot.recall(direct)), mode)


@cache
def _forward(pieces: int, quick: bool) -> Callable[..., None]:
    def lrn(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _normalize(pieces, quick, share, g, None, x, y)

    return lrn


@cache
def _backward(pieces: int, quick: bool) -> Callable[..., None]:
    def lrn_backward(share: Share, g: Geometry, dy: Pointer, x: Pointer, dx: Pointer) -> None:
        _normalize(pieces, quick, share, g, dy, x, dx)

    return lrn_backward


def plan_lrn(request: Request[Lrn]) -> Plan:
    return _plan(request, request.problem, [request.input(0)])


def plan_lrn_backward(request: Request[LrnBackward]) -> Plan:
    return _plan(request, request.problem.forward, [request.input(1), request.input(0)])


def _planar(operands: Sequence[Placement]) -> bool:
    """Planes of a few pixels would leave most lanes idle."""
    return all(map(is_planar, operands)) and 2 * prod(operands[0].shape[2:]) >= host.lanes_of(operands[0].dtype)


def _suitable(operands: Sequence[Placement]) -> bool:
    return _planar(operands) or (None not in map(pixel_stride, operands) and channel_lanes(operands) is not None)


def _plan(request: Request[Problem], problem: Lrn, given: list[Placement]) -> Plan:
    """`given` is x, and then dy if there is one."""
    *inputs, result = operands = settle([*given, request.target.placement], _suitable)
    (images, channels), pixels = problem.shape[:2], prod(problem.shape[2:])
    before, after = min(problem.before, channels - 1), min(problem.after, channels - 1)
    lanes, itemsize, planar = host.lanes_of(problem.dtype), problem.dtype.itemsize, _planar(operands)
    pieces = 1 if planar else lanes // (channel_lanes(operands) or lanes)

    unit = _PLANAR_VECTORS * lanes if planar else _ROWS
    patch = unit * min(max(_SHEET_BYTES // (channels * unit * itemsize), 1), ceil_div(pixels, unit))
    if planar:
        patch = min(patch, ceil_div(pixels, lanes) * lanes)
        pitch, height, margin = patch, channels, max(before, after) * patch
    else:
        margin = ceil_div(max(before, after), lanes) * lanes
        pitch, height = ceil_div(channels, lanes) * lanes + margin, min(patch, pixels)
    sheet = height * pitch + margin

    def strides(operand: Placement) -> Strides:
        image, pixel = operand.axes[0].stride, pixel_stride(operand) or 0
        if planar:
            return Strides(image, patch, operand.axes[1].stride, np.arange(0, patch, lanes))
        starts = channel_offsets(operand, lanes // pieces, ceil_div(channels, lanes) * pieces)
        return Strides(image, patch * pixel, pixel, starts)

    aligned = fills_lines(result, *strides(result)[::2]) if planar else holds_whole_vectors(result, lanes // pieces)
    patches, backward = ceil_div(pixels, patch), len(inputs) == 2
    geometry = Geometry(
        x=strides(inputs[0]),
        result=strides(result),
        dy=strides(inputs[-1]),
        planar=planar,
        channels=channels,
        pixels=pixels,
        patch=patch,
        patches=patches,
        pitch=pitch,
        step=pitch if planar else 1,
        margin=margin,
        sheet=sheet,
        before=before,
        after=after,
        scale=problem.alpha / problem.size,
        beta=problem.beta,
        k=problem.k,
        writing=writing(request, result, aligned),
    )
    quick = problem.beta == 0.75 and problem.k >= np.finfo(problem.dtype).smallest_normal.item()
    run = launcher(
        (_backward if backward else _forward)(pieces, quick),
        geometry,
        [problem.dtype] * len(operands),
        jobs=images * patches,
        cycles=result.size / lanes * len(inputs) * (before + after + (14 if quick else 40)),
        threads=request.threads,
        scratch_bytes=(margin + sheet * (3 if backward else 1)) * itemsize,
    )
    name = "planar" if planar else "channel vectors"
    return finished(Plan(run, tuple(reversed(inputs)), (result,), name, in_place=range(len(inputs))), request)
