"""What happens to sums on their way out: bias, residual, activation, and the write request."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba import int64

from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.convolution.channels import (
    Channels,
    channels_of,
    load_channels,
    prefetch_channels,
    store_channels,
)
from layoutkit.kernels.convolution.product import ROWS
from layoutkit.kernels.nonlinear import activate
from layoutkit.kernels.records import pointer_type
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    at_least,
    at_most,
    call,
    either,
    load,
    load_rows,
    local,
    loop,
    stack,
    store,
    store_rows,
    unrolled,
    when,
)
from layoutkit.placement import Placement
from layoutkit.problems import DEFAULT_SLOPE

_CEILINGS = {"relu": math.inf, "relu6": 6.0}  # these two clamp, which is cheap enough to be in every kernel


Ends = tuple[Any, Any, Pointer]  # the bias, the residual and the result; the first two may be null


class Epilogue(NamedTuple):
    channels: Channels  # of the result, and of the residual, which has the same strides
    ceiling: float  # if not zero, values are clamped between zero and this
    activate: int  # the address of any other activation, or 0
    add: bool


def epilogue_of(y: Placement, group: int, activation: str | None, add: bool) -> Epilogue:
    routine = 0
    if activation is not None and activation not in _CEILINGS:
        routine = compiled(_activation(activation, DEFAULT_SLOPE), pointer_type(y.dtype), int64)
    return Epilogue(channels_of(y, group), _CEILINGS.get(activation or "", 0.0), routine, add)


@unrolled
def finish(sums: Tile, vectors: int, e: Any, first: Any, count: Any, pixels: Any, ends: Ends) -> None:
    """Write `vectors` registers of channels at each of some pixels.

    The channels start at `first`, and `count` of them exist; only the last register may be short.
    """
    rows, (bias, residual, y) = sums.rows // vectors, ends

    def biased() -> Tile:
        counts = [None] * (vectors - 1) + [count - (vectors - 1) * y.lanes]
        return sums + stack(*[load(bias + first + v * y.lanes, None, counts[v]) for v in range(vectors)] * rows)

    def plus(source: Pointer) -> Tile:
        return sums + load_channels(source, e.channels, first, count, pixels, rows, vectors)

    def activated() -> Tile:
        spilled = local(y, sums.rows * y.lanes)
        store_rows(spilled, y.lanes, sums)
        call(e.activate, spilled, sums.rows)
        return load_rows(spilled, y.lanes, sums.rows)

    def same() -> Tile:
        return sums

    sums = either(bias is not None and address(bias), biased, same)
    sums = either(residual is not None and address(residual), lambda: plus(residual), same)
    sums = clamp(sums, e)
    sums = either(e.activate, activated, same)
    sums = either(e.add, lambda: plus(y), same)
    store_channels(y, e.channels, first, count, pixels, sums, vectors)


def clamp(sums: Tile, e: Any) -> Tile:
    def clamped() -> Tile:
        positive = at_least(sums, 0)
        return either(e.ceiling < math.inf, lambda: at_most(positive, e.ceiling), lambda: positive)

    return either(e.ceiling, clamped, lambda: sums)


@unrolled
def finish_rows(
    sums: Pointer, width: Tile, rows: Tile, e: Any, first: Tile, count: Tile, pixels: Any, ends: Ends
) -> None:
    """`finish` for a tile in memory. A short one repeats its last row, which is written twice the same."""
    picks = [at_most(rows - 1, row) for row in range(ROWS)]
    places, pixels = [row * width for row in picks], [pixels[row] for row in picks]
    for c in loop(0, count, sums.lanes):
        finish(load_rows(sums + c, places, ROWS), 1, e, first + c, count - c, pixels, ends)


@unrolled
def prefetch_result(e: Any, first: Any, pixels: Any, rows: int, vectors: int, ends: Ends) -> None:
    """Start fetching what `finish` will touch, so that the arithmetic hides the wait."""
    _, residual, y = ends
    prefetch_channels(y, e.channels, first, pixels, rows, vectors, 1)
    with when(address(residual)):
        prefetch_channels(residual, e.channels, first, pixels, rows, vectors, 1)


@cache
def _activation(kind: str, slope: float) -> Callable[..., None]:
    def in_place(values: Pointer, vectors: int) -> None:
        for vector in range(vectors):
            at = values + vector * values.lanes
            store(at, activate(kind, load(at), slope))

    return in_place
