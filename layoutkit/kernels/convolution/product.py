"""The register-tile product, which does the arithmetic of convolution, Winograd, their gradients and `linear`.

    sums[r, :] = sum over runs and k of  x[rows[r] + run.x + steps[k]] * w[run.w + k * width + :]

The left operand is read one element at a time, through tables, so it may be in any layout. The right operand is a
panel: rows of `width` elements, one to a few registers wide.

A narrow panel would leave registers idle, so it may be folded: a row then holds the weights of `fold` neighbouring
elements of x, interleaved, and neighbouring lanes are added up at the end.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.launch import IMBALANCE
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import WORDS, Offsets, Table, pointer_type
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    call,
    either,
    fma,
    load,
    load_rows,
    prefetch,
    settled,
    shuffle,
    splat,
    stack,
    store_rows,
    unrolled,
    when,
    where,
    words,
)
from layoutkit.kernels.simd.loops import Variable, loop

# Six rows of accumulators leave enough registers for one row of the panel and a broadcast.
ROWS = 6
VECTORS = 4 if host.REGISTERS == 32 else 2
TALL = 4  # a tile of fewer rows waits for the panel, so its loop is not unrolled and fetches nothing

Sums = Pointer | tuple[Pointer, Offsets]  # rows that are a panel's width apart, or at these offsets
Left = tuple[Pointer, Any, Offsets, Any]  # x, rows, steps, and the number of steps
Right = tuple[Pointer, Offsets, Any]  # w, the runs as pairs of offsets in x and in w, and the number of runs
# Memory to fetch meanwhile for whoever needs it next, and how many elements of it for each k.
# It must be mapped, or each prefetch is slow.
Ahead = tuple[Pointer, Any]


class Panels(NamedTuple):
    """How one group's channels are cut into panels of equal width."""

    channels: int
    number: int
    width: int
    fold: int
    product: int  # the address of `_product`
    one_run: Table  # for a product that needs no runs


def panel_width(channels: int, dtype: np.dtype[Any]) -> int:
    lanes = host.lanes_of(dtype)
    vectors = max(ceil_div(channels, lanes), 1)
    return ceil_div(vectors, ceil_div(vectors, VECTORS)) * lanes


def panels_of(channels: int, dtype: np.dtype[Any], fold: int = 1) -> Panels:
    data, width = pointer_type(dtype), panel_width(channels, dtype)
    if fold > 1:
        width = VECTORS // fold * host.lanes_of(dtype)
    left, right = (data, WORDS, WORDS, int64), (data, WORDS, int64)
    address = compiled(_product(fold), data, WORDS, *[int64] * 4, *left, *right, data, int64)
    return Panels(channels, ceil_div(channels, width), width, fold, address, np.zeros(2, np.int64))


def share_evenly(panels: Panels, groups: int, slices: int, parts: int) -> bool:
    """Whether threads that each take a run of the slices of all the panels get about as many channels."""
    edges = [groups * panels.number * (slices * part // parts) // slices for part in range(parts + 1)]
    channels = [edge // panels.number * panels.channels + edge % panels.number * panels.width for edge in edges]
    return max(last - first for first, last in pairwise(channels)) * parts <= IMBALANCE * channels[-1]


@unrolled
def panel_channels(panels: Any, panel: Any) -> Tile:
    return at_most(panels.channels - panel * panels.width, panels.width)


def in_whole_tiles(rows: Tile) -> Tile:
    """How many of these rows go in whole tiles. Seven or eight do better as two tiles of about four."""
    rest = rows % ROWS
    return rows - rest - ROWS * ((rows > ROWS) & (rest > 0) & (rest <= 2 * TALL - ROWS))


@unrolled
def next_height(rows: Tile) -> Tile:
    """Of the first tile of so many rows."""
    return where((rows > ROWS) & (rows <= 2 * TALL), TALL, at_most(rows, ROWS))


def multiply(
    height: int, vectors: int, fold: int, left: Left, right: Right, ahead: Ahead, width: Any = None, lead: Any = None
) -> Tile:
    """The sums, in registers, row after row. The panel is as wide as the tile, unless `width` says otherwise.

    A `lead` that is not zero is the distance in x to a later tile, whose elements are then fetched too.
    """
    (x, rows, steps, depth), (w, runs, run_count), registers = left, right, vectors * fold
    ahead_start, ahead_step = ahead
    width = registers * w.lanes if width is None else width
    starts = [x + rows[row] for row in range(height)]
    # Unrolling saves the most in the largest tile, which is the commonest; elsewhere compile time matters more.
    unroll = 8 if height * registers == ROWS * VECTORS else 4
    unrolled_depth = depth & -unroll if height >= TALL else 0
    sums = Variable(splat(0, x, x.lanes, height * registers))

    def add_step(tile: Tile, sources: list[Pointer], panel: Pointer, k: Tile) -> Tile:
        weights, step = load_rows(panel + k * width, w.lanes, registers), steps[k]
        factors = (_repeated(source + step, fold) for source in sources)  # each is loaded only when its row is due
        return stack(*[settled(fma(weights, factor, _row(tile, row, registers))) for row, factor in enumerate(factors)])

    for run in loop(0, run_count):
        sources, panel = [start + runs[2 * run] for start in starts], w + runs[2 * run + 1]
        for k in loop(0, unrolled_depth, unroll) if height >= TALL else ():
            for line in loop(0, unroll * ahead_step, x.line):
                prefetch(ahead_start + (run * depth + k) * ahead_step + line, 2)
            if lead is not None:
                with when(lead):
                    for later, source in product(range(0, unroll, max(x.line // fold, 1)), sources):
                        prefetch(source + (steps[k + later] + lead), 2)
            tile = sums.value
            for later in range(unroll):
                tile = add_step(tile, sources, panel, k + later)
            sums.value = tile
        for k in loop(unrolled_depth, depth):
            sums.value = add_step(sums.value, sources, panel, k)

    tile = sums.value
    while tile.rows > height * vectors:  # add up neighbouring lanes, which halves the registers
        evens, odds = (shuffle(tile[0::2], tile[1::2], range(first, 2 * w.lanes, 2)) for first in (0, 1))
        tile = evens + odds
    return tile


@unrolled
def multiply_into(
    panels: Any, sums: Sums, add: Any, height: Any, channels: Any, left: Left, right: Right, ahead: Ahead | None = None
) -> None:
    """Write or add a tile of any size to `sums`."""
    out = sums if isinstance(sums, tuple) else (sums, words(tuple(row * panels.width for row in range(ROWS))))
    call(panels.product, *out, panels.width, add, height, channels, *left, *right, *(ahead or (right[0], 0)))


@unrolled
def multiply_rows(
    panels: Any, sums: Sums, add: Any, height: Tile, channels: Tile, left: Left, right: Right, ahead: Any = None
) -> None:
    """The same for any number of rows. `ahead`, if given, is a function of a tile's first row."""
    x, rows, steps, depth = left
    whole = (height - height % ROWS) * (channels > (VECTORS - 1) * x.lanes)
    ahead = ahead or (lambda row: (x, 0))

    def from_row(row: Tile) -> Sums:
        return (sums[0], sums[1] + row) if isinstance(sums, tuple) else sums + row * panels.width

    for row in loop(0, whole, ROWS):
        put(from_row(row), multiply(ROWS, VECTORS, 1, (x, rows + row, steps, depth), right, ahead(row)), add, VECTORS)
    for row in loop(whole, height, ROWS):
        own = x, rows + row, steps, depth
        multiply_into(panels, from_row(row), add, at_most(height - row, ROWS), channels, own, right, ahead(row))


@cache
def _product(fold: int) -> Callable[..., None]:
    def product_of_any_size(
        sums: Pointer, places: Offsets, width: int, add: int, height: int, channels: int,
        x: Pointer, rows: Offsets, steps: Offsets, depth: int,
        w: Pointer, runs: Offsets, run_count: int,
        ahead: Pointer, ahead_step: int,
    ) -> None:  # fmt: skip
        left, right = (x, rows, steps, depth), (w, runs, run_count)
        _any_size(fold, (sums, places, width, add), height, channels, left, right, (ahead, ahead_step))

    return product_of_any_size


@unrolled
def _any_size(
    fold: int, out: tuple[Any, ...], height: Tile, channels: Tile, left: Left, right: Right, ahead: Ahead
) -> None:
    """Full-width tiles have code for each height. Narrower ones are rarer: they have two, and repeat their last row."""
    (x, rows, steps, depth), (sums, places, width, add), widest = left, out, VECTORS // fold
    vectors = (channels + (x.lanes - 1)) / x.lanes
    for count in range(1, ROWS + 1):
        with when((vectors == widest) & (height == count)):
            put((sums, places), multiply(count, widest, fold, left, right, ahead), add, widest)
    for count, tall in product(range(1, VECTORS if fold == 1 else 1), (ROWS // 2, ROWS)):
        with when((vectors == count) & (height <= tall) & (height > tall - ROWS // 2)):
            picks = [at_most(height - 1, row) for row in range(tall)]
            tile = multiply(tall, count, 1, (x, [rows[row] for row in picks], steps, depth), right, ahead, width)
            put((sums, [places[row] for row in picks]), tile, add, count)


def put(sums: Any, tile: Tile, add: Any, vectors: int = 1) -> None:
    """Old sums are added last, not first: a long sum made of short ones rounds less. A row may come twice."""
    if isinstance(sums, tuple):
        at, places = sums[0], [sums[1][row] for row in range(tile.rows // vectors)]
        steps = [place + vector * at.lanes for place in places for vector in range(vectors)]
    else:
        at, steps = sums, sums.lanes
    store_rows(at, steps, either(add, lambda: tile + load_rows(at, steps, tile.rows), lambda: tile))


def _repeated(at: Pointer, count: int) -> Tile:
    values = load(at, count)
    return shuffle(values, values, [lane % count for lane in range(at.lanes)])


def _row(tile: Tile, row: int, vectors: int) -> Tile:
    return tile[row * vectors : (row + 1) * vectors]
