"""LRN with a small centred window, in one pass: the window slides along the channels, in registers."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from layoutkit.kernels.launch import Share
from layoutkit.kernels.lrn.patches import ROWS, Geometry, Spot, locate_patch
from layoutkit.kernels.lrn.powers import over_power
from layoutkit.kernels.operands import (
    STREAM,
    storing,
)
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    convert,
    either,
    fetched,
    fma,
    shuffle,
    splat,
    stack,
    unrolled,
    when,
    where,
)
from layoutkit.kernels.simd.loops import Variable, loop

MOST_REACH = 2  # channels on each side


class Kind(NamedTuple):
    """What is constant in a kernel."""

    reach: int
    power: str


def _slide_across_lanes(pieces: int, kind: Kind, g: Any, job: Tile, x: Pointer, y: Pointer, mode: Tile) -> None:
    image, patch, pixels = locate_patch(g, job)
    vectors = (g.channels + x.lanes - 1) / x.lanes

    def shifted(left: Tile, right: Tile, by: int) -> Tile:
        return shuffle(left, right, range(by, by + x.lanes))

    for top in loop(0, pixels, ROWS):
        rows = [at_most(top + row, pixels - 1) for row in range(ROWS)]

        def spot(index: Any, rows: list[Tile] = rows) -> Spot:
            return Spot(g, pieces, image, patch, rows, at_most(index, vectors - 1), g.channels - index * x.lanes)

        for index, result in _slide(kind, g, vectors, lambda index: spot(index).read(x, g.x), shifted, x.lanes):
            _finish(spot(index), x, y, result, mode)


def _slide_down_rows(kind: Kind, g: Any, job: Tile, x: Pointer, y: Pointer, mode: Tile) -> None:
    image, patch, pixels = locate_patch(g, job)

    def shifted(upper: Tile, lower: Tile, by: int) -> Tile:
        return stack(upper, lower)[by : by + ROWS]

    def mended(tile: Tile, index: Any, repeat: bool) -> Tile:
        """Rows past the last channel become zeros, or copies of it."""

        def mend() -> Tile:
            rows: list[Tile] = []
            for row, vector in enumerate(tile):
                rows.append(where(index * ROWS + row < g.channels, vector, rows[-1] if repeat and rows else 0))
            return stack(*rows)

        return either((index + 1) * ROWS > g.channels, mend, lambda: tile)

    for vector in loop(0, (pixels + x.lanes - 1) / x.lanes):

        def spot(index: Any, vector: Tile = vector) -> Spot:
            rows = [at_most(index * ROWS + row, g.channels - 1) for row in range(ROWS)]
            return Spot(g, 1, image, patch, rows, vector, pixels - vector * x.lanes)

        def read(index: Any) -> Tile:
            return mended(spot(index).read(x, g.x), index, repeat=False)

        for index, result in _slide(kind, g, (g.channels + ROWS - 1) / ROWS, read, shifted, ROWS):
            _finish(spot(index), x, y, mended(result, index, repeat=True), mode)


def _slide(
    kind: Kind,
    g: Any,
    tiles: Tile,
    read: Callable[[Tile], Tile],
    shifted: Callable[[Tile, Tile, int], Tile],
    channels: int,
) -> Iterator[tuple[Tile, Tile]]:
    """The index and the result of each tile of this many channels. `read` gives zeros past the last channel."""
    first = read(convert(0, tiles))
    values, squares, behind = Variable(first), Variable(first * first), Variable(splat(0, first, None, ROWS))
    for index in loop(0, tiles):
        following = read(index + 1)
        total, ahead = squares.value, following * following
        for by in range(1, kind.reach + 1):
            total += shifted(behind.value, squares.value, channels - by) + shifted(squares.value, ahead, by)
        yield index, over_power(kind.power, values.value, fma(total, g.scale, g.k), g.beta)
        values.value, squares.value, behind.value = following, ahead, squares.value


def _finish(spot: Spot, x: Pointer, y: Pointer, result: Tile, mode: Tile) -> None:
    spot.write(y, result, mode)
    spot.prefetch(x, spot.g.x)
    with when(mode != STREAM):
        spot.prefetch(y, spot.g.result)


@unrolled
def _normalize(planar: bool, pieces: int, reach: int, power: str, share: Any, g: Any, x: Pointer, y: Pointer) -> None:
    g, slide = fetched(g), _slide_down_rows if planar else partial(_slide_across_lanes, pieces)
    with storing(g.writing, y, x) as mode:
        for job in loop(share.first, share.last):
            slide(Kind(reach, power), g, job, x, y, mode)


@cache
def forward(planar: bool, pieces: int, reach: int, power: str) -> Callable[..., None]:
    def lrn_sliding(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _normalize(planar, pieces, reach, power, share, g, x, y)

    return lrn_sliding
