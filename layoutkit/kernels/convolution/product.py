"""The register-tile product, which does the arithmetic of convolution, Winograd, their gradients and `linear`.

    sums[r, :] = sum over runs and k of  x[rows[r] + run.x + steps[k]] * w[run.w + k * width + :]

The left operand is read one element at a time, through tables, so it may be in any layout. The right operand is a
panel: rows of `width` elements, one to a few registers wide.

A narrow panel would leave registers idle, so it may be folded: a row then holds the weights of `fold` neighbouring
elements of x, interleaved, and neighbouring lanes are added up at the end.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.records import WORDS, Offsets, Table, pointer_type
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    call,
    either,
    first_case,
    fma,
    load,
    load_rows,
    loop,
    prefetch,
    settled,
    shuffle,
    splat,
    stack,
    store_rows,
    unrolled,
    when,
)

# Six rows of accumulators leave enough registers for one row of the panel and a broadcast.
ROWS = 6
VECTORS = 4 if host.REGISTERS == 32 else 2
UNROLL = 4  # steps in each round of the inner loop

Left = tuple[Pointer, Any, Offsets, Any]  # x, rows, steps, and the number of steps
Right = tuple[Pointer, Offsets, Any]  # w, the runs as pairs of offsets in x and in w, and the number of runs


class Ahead(NamedTuple):
    """Memory to fetch during a product, for whoever needs it next. It must be mapped, or each prefetch is slow."""

    start: Pointer
    step: Any  # elements for each k
    lines: int  # prefetches in each round of the unrolled loop


class Panels(NamedTuple):
    """How one group's channels are cut into panels of equal width."""

    channels: int
    number: int
    width: int
    product: int  # the address of `_product`
    one_run: Table  # for a product that needs no runs


def panel_width(channels: int, dtype: np.dtype[Any]) -> int:
    lanes = host.lanes_of(dtype)
    vectors = max(-(-channels // lanes), 1)
    return -(-vectors // -(-vectors // VECTORS)) * lanes


def panels_of(channels: int, dtype: np.dtype[Any], fold: int = 1) -> Panels:
    data, width = pointer_type(dtype), panel_width(channels, dtype)
    address = compiled(_product(fold), data, *[int64] * 4, data, WORDS, WORDS, int64, data, WORDS, int64, data, int64)
    return Panels(channels, -(-channels // width), width, address, np.zeros(2, np.int64))


@unrolled
def panel_channels(panels: Any, panel: Any) -> Tile:
    return at_most(panels.channels - panel * panels.width, panels.width)


def multiply(height: int, vectors: int, fold: int, left: Left, right: Right, ahead: Ahead, width: Any = None) -> Tile:
    """The sums, in registers, row after row. The panel is as wide as the tile, unless `width` says otherwise."""
    (x, rows, steps, depth), (w, runs, run_count), registers = left, right, vectors * fold
    width = registers * w.lanes if width is None else width
    starts = [x + rows[row] for row in range(height)]
    unrolled_depth = depth & -UNROLL

    def repeated(at: Pointer) -> Tile:
        values = load(at, fold)
        return shuffle(values, values, [lane % fold for lane in range(w.lanes)])

    def one_run(run: Tile, tile: Tile) -> Tile:
        sources, panel = [start + runs[2 * run] for start in starts], w + runs[2 * run + 1]

        def one_step(k: Tile, tile: Tile) -> Tile:
            weights, step = load_rows(panel + k * width, w.lanes, registers), steps[k]
            return stack(*[fma(weights, repeated(sources[r] + step), _row(tile, r, registers)) for r in range(height)])

        def fetch(k: Tile) -> None:
            for later in range(0, UNROLL, UNROLL // ahead.lines):
                prefetch(ahead.start + (run * depth + k + later) * ahead.step, 2)

        def several_steps(k: Tile, tile: Tile) -> Tile:
            either(ahead.step, partial(fetch, k), lambda: None)
            for later in range(UNROLL):
                tile = settled(one_step(k + later, tile))
            return tile

        if height < ROWS - 2:  # a short tile waits for the panel, not for the loop
            return loop(0, depth, 1, one_step, tile)
        return loop(unrolled_depth, depth, 1, one_step, loop(0, unrolled_depth, UNROLL, several_steps, tile))

    tile = loop(0, run_count, 1, one_run, splat(0, x, x.lanes, height * registers))
    while tile.rows > height * vectors:  # add up neighbouring lanes, which halves the registers
        evens, odds = (shuffle(tile[0::2], tile[1::2], range(first, 2 * w.lanes, 2)) for first in (0, 1))
        tile = evens + odds
    return tile


@unrolled
def multiply_into(
    panels: Any, sums: Pointer, add: Any, height: Any, channels: Any, left: Left, right: Right, ahead: Any = None
) -> None:
    """Write or add a tile of any size to `sums`, whose rows are a panel's width apart. `ahead` is (start, step)."""
    call(panels.product, sums, panels.width, add, height, channels, *left, *right, *(ahead or (right[0], 0)))


@unrolled
def multiply_rows(
    panels: Any, sums: Pointer, add: Any, height: Tile, channels: Tile, left: Left, right: Right, ahead: Any = None
) -> None:
    """The same for any number of rows. `ahead`, if given, is a function of a tile's first row."""
    x, rows, steps, depth = left
    whole = (height - height % ROWS) * (channels > (VECTORS - 1) * x.lanes)
    ahead = ahead or (lambda row: (x, 0))

    def whole_tile(row: Tile) -> None:
        start, step = ahead(row)
        tile = multiply(ROWS, VECTORS, 1, (x, rows + row, steps, depth), right, Ahead(start, step, UNROLL))
        at = sums + row * panels.width
        store_rows(at, x.lanes, either(add, lambda: tile + load_rows(at, x.lanes, tile.rows), lambda: tile))

    def any_tile(row: Tile) -> None:
        own, at = (x, rows + row, steps, depth), sums + row * panels.width
        multiply_into(panels, at, add, at_most(height - row, ROWS), channels, own, right, ahead(row))

    loop(0, whole, ROWS, whole_tile)
    loop(whole, height, ROWS, any_tile)


@cache
def _product(fold: int) -> Callable[..., None]:
    def product(
        sums: Pointer, width: int, add: int, height: int, channels: int,
        x: Pointer, rows: Offsets, steps: Offsets, depth: int,
        w: Pointer, runs: Offsets, run_count: int,
        ahead: Pointer, ahead_step: int,
    ) -> None:  # fmt: skip
        left, right = (x, rows, steps, depth), (w, runs, run_count)
        _any_size(fold, (sums, width, add), height, channels, left, right, (ahead, ahead_step))

    return product


@unrolled
def _any_size(
    fold: int, out: tuple[Any, ...], height: Tile, channels: Tile, left: Left, right: Right, ahead: Any
) -> None:
    """Full-width tiles have code for each height. Narrower ones are rarer, and repeat their last row instead."""
    (x, rows, steps, depth), (sums, width, add), widest = left, out, VECTORS // fold

    def put(tile: Tile, vectors: int, row: int) -> None:
        """Old sums are added last, not first: a long sum made of short ones rounds less."""
        new, at = _row(tile, row, vectors), sums + row * (vectors * x.lanes if vectors == widest else width)
        store_rows(at, x.lanes, either(add, lambda: new + load_rows(at, x.lanes, vectors), lambda: new))

    def full(exact_height: int) -> None:
        tile = multiply(exact_height, widest, fold, left, right, Ahead(ahead[0], ahead[1], UNROLL))
        for row in range(exact_height):
            put(tile, widest, row)

    def narrow(vectors: int) -> None:
        repeated = [rows[at_most(height - 1, row)] for row in range(ROWS)]
        tile = multiply(ROWS, vectors, 1, (x, repeated, steps, depth), right, Ahead(ahead[0], ahead[1], 1), width)
        for row in range(ROWS):
            with when(height > row):
                put(tile, vectors, row)

    cases = [(channels <= count * x.lanes, partial(narrow, count)) for count in range(1, VECTORS) if fold == 1]
    first_case(*cases, *[(height == count, partial(full, count)) for count in range(ROWS, 0, -1)])


def _row(tile: Tile, row: int, vectors: int) -> Tile:
    return tile[row * vectors : (row + 1) * vectors]
