"""The register-tile product, which does the arithmetic of convolution, Winograd, their gradients and `linear`.

    sums[r, :] = sum over runs and k of  x[rows[r] + run.x + steps[k]] * w[run.w + k * width + :]

The left operand is read one element at a time, through tables, so it may be in any layout. The right operand is a
panel: rows of `width` elements, one to a few registers wide.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.records import WORDS, pointer_type
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    either,
    first_case,
    fma,
    load_rows,
    loop,
    prefetch,
    settled,
    splat,
    stack,
    store_rows,
    unrolled,
    when,
)

# Six rows of accumulators leave enough registers for one row of the panel and a broadcast.
ROWS = 6
VECTORS = 4 if host.REGISTERS == 32 else 2
UNROLL = 4  # steps of the inner loop, which is also how many there are for each prefetch


class Panels(NamedTuple):
    """How one group's channels are cut into panels of equal width."""

    channels: int
    count: int
    width: int
    product: int  # the address of `product`


def panels_of(channels: int, dtype: np.dtype[Any]) -> Panels:
    lanes, data = host.lanes_of(dtype), pointer_type(dtype)
    vectors = max(-(-channels // lanes), 1)
    count = -(-vectors // VECTORS)
    address = compiled(
        product, data, int64, int64, int64, int64, data, WORDS, WORDS, int64, data, WORDS, int64, data, int64
    )
    return Panels(channels, count, -(-vectors // count) * lanes, address)


@unrolled
def panel_channels(panels: Any, panel: Any) -> Tile:
    return at_most(panels.channels - panel * panels.width, panels.width)


def product(
    sums: Pointer, width: int, add: int, height: int, channels: int,
    x: Pointer, rows: Pointer, steps: Pointer, depth: int,
    w: Pointer, runs: Pointer, run_count: int,
    ahead: Pointer, ahead_step: int,
) -> None:  # fmt: skip
    """Write or add a tile of `height` rows and `channels` columns to `sums`, whose rows are also `width` apart."""
    _product(sums, width, add, height, channels, x, rows, (steps, depth, w, runs, run_count, ahead, ahead_step))


@unrolled
def multiply(
    height: int, vectors: int, width: Any, x: Pointer, rows: Any, steps: Pointer, depth: Any,
    w: Pointer, runs: Pointer, run_count: Any, ahead: Pointer, ahead_step: Any,
) -> Tile:  # fmt: skip
    """The sums, in registers, row after row. `runs` holds pairs of offsets in x and in w.

    Meanwhile, memory from `ahead` on is fetched for whoever needs it next, `ahead_step` elements for each k.
    It must be mapped: a prefetch that misses the page tables is slow.
    """
    starts = [x + rows[row] for row in range(height)]
    unrolled_depth = depth & -UNROLL

    def one_run(run: Tile, tile: Tile) -> Tile:
        sources, panel = [start + runs[2 * run] for start in starts], w + runs[2 * run + 1]

        def one_step(k: Tile, tile: Tile) -> Tile:
            weights, step = load_rows(panel + k * width, w.lanes, vectors), steps[k]
            return stack(
                *[fma(weights, sources[r][step], tile[r * vectors : (r + 1) * vectors]) for r in range(height)]
            )

        def several_steps(k: Tile, tile: Tile) -> Tile:
            prefetch(ahead + (run * depth + k) * ahead_step, 2)
            for later in range(UNROLL):
                tile = settled(one_step(k + later, tile))
            return tile

        if height < ROWS - 2:  # a short tile waits for the panel, not for the loop
            return loop(0, depth, 1, one_step, tile)
        return loop(unrolled_depth, depth, 1, one_step, loop(0, unrolled_depth, UNROLL, several_steps, tile))

    return loop(0, run_count, 1, one_run, splat(0, x, x.lanes, height * vectors))


@unrolled
def _product(
    sums: Pointer,
    width: Tile,
    add: Tile,
    height: Tile,
    channels: Tile,
    x: Pointer,
    rows: Pointer,
    rest: tuple[Any, ...],
) -> None:
    """Full-width tiles have code for each height. Narrower ones are rarer, and repeat their last row instead."""

    def put(tile: Tile, vectors: int, row: int) -> None:
        """Old sums are added last, not first: a long sum made of short ones rounds less."""
        new, at = tile[row * vectors : (row + 1) * vectors], sums + row * width
        store_rows(at, x.lanes, either(add, lambda: new + load_rows(at, x.lanes, vectors), lambda: new))

    def full(exact_height: int) -> None:
        tile = multiply(exact_height, VECTORS, VECTORS * x.lanes, x, rows, *rest)
        for row in range(exact_height):
            put(tile, VECTORS, row)

    def narrow(vectors: int) -> None:
        tile = multiply(ROWS, vectors, width, x, [rows[at_most(height - 1, row)] for row in range(ROWS)], *rest)
        for row in range(ROWS):
            with when(height > row):
                put(tile, vectors, row)

    vectors = (channels + (x.lanes - 1)) / x.lanes
    cases = [(vectors == count, partial(narrow, count)) for count in range(1, VECTORS)]
    first_case(*cases, *[(height == count, partial(full, count)) for count in range(ROWS, 0, -1)])
