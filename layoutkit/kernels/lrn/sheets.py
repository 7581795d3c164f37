"""LRN with any window, forward and backward.

A patch's squares go to a sheet of scratch memory with a margin of zeros, where a window is a few loads at a fixed step.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from layoutkit.kernels.launch import Share
from layoutkit.kernels.lrn.patches import ROWS, Geometry, Spot, locate_patch
from layoutkit.kernels.lrn.powers import over_power
from layoutkit.kernels.operands import (
    STREAM,
    first_lanes,
    storing,
)
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    fetched,
    fma,
    splat,
    store,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import loop


def _spots(g: Any, job: Tile, lanes: int, pieces: int) -> Iterator[Spot]:
    image, patch, pixels = locate_patch(g, job)
    height, width = where(g.planar != 0, g.channels, pixels), where(g.planar != 0, pixels, g.channels)
    for top in loop(0, height, ROWS):
        rows = [at_most(top + row, height - 1) for row in range(ROWS)]
        for vector in loop(0, (width + lanes - 1) / lanes):
            yield Spot(g, pieces, image, patch, rows, vector, width - vector * lanes)


@unrolled
def _normalize(pieces: int, power: str, share: Any, g: Any, dy: Pointer | None, x: Pointer, result: Pointer) -> None:
    g = fetched(g)
    for at in loop(0, g.margin + g.sheet * (1 if dy is None else 2), x.lanes):
        store(share.scratch + at, splat(0, x))
    with storing(g.writing, result, x, dy) as mode:
        for job in loop(share.first, share.last):
            _normalize_patch(partial(_spots, g, job, x.lanes, pieces), power, g, share.scratch, dy, x, result, mode)


def _normalize_patch(
    spots: Callable[[], Iterator[Spot]],
    power: str,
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
        if dy is None:
            spot.write(result, over_power(power, spot.read(x, g.x), base, g.beta), mode)
        else:
            spot.prefetch(dy, g.dy)
            scaled = over_power(power, spot.read(dy, g.dy), base, g.beta)
            spot.keep(direct, scaled)
            spot.keep(shares, first_lanes(scaled * spot.read(x, g.x) / base, spot.filled))

    if dy is not None:
        for spot in spots():
            indirect = spot.window_sum(shares, g.after, g.before) * (g.scale * g.beta * -2)
            spot.write(result, fma(indirect, spot.read(x, g.x), spot.recall(direct)), mode)


@cache
def forward(pieces: int, power: str) -> Callable[..., None]:
    def lrn(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _normalize(pieces, power, share, g, None, x, y)

    return lrn


@cache
def backward(pieces: int, power: str) -> Callable[..., None]:
    def lrn_backward(share: Share, g: Geometry, dy: Pointer, x: Pointer, dx: Pointer) -> None:
        _normalize(pieces, power, share, g, dy, x, dx)

    return lrn_backward
