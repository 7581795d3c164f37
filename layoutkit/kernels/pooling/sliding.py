"""Max pooling with a small square window, which slides along a strip of rows.

The maximum down each column is found once, and serves every window that holds it. At a border the nearest cell stands
in for the padding, which changes no maximum.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from layoutkit.kernels import host
from layoutkit.kernels.launch import Share
from layoutkit.kernels.operands import deliver, storing
from layoutkit.kernels.pooling.forward import larger
from layoutkit.kernels.pooling.windows import Geometry
from layoutkit.kernels.simd import Pointer, Tile, at_least, at_most, fetched, load_rows, prefetch, unrolled, when
from layoutkit.kernels.simd.loops import Variable, divide, loop, segments
from layoutkit.problems import MaxPool
from layoutkit.problems.pooling import Pool

ROWS = {1: 4 if host.REGISTERS == 32 else 2, 2: 2}  # of the result in a strip, by stride


def slides(problem: Pool) -> bool:
    """Each side and stride is compiled on its own."""
    shape = [(window.kernel, window.stride, window.dilation) for window in problem.windows]
    return isinstance(problem, MaxPool) and any(shape == [(side, stride, 1)] * 2 for side in (2, 3) for stride in ROWS)


@unrolled
def _pool(side: int, stride: int, lanes: int, share: Any, g: Any, x: Pointer, y: Pointer) -> None:
    """A job is one strip of one image's band."""
    g, height = fetched(g), ROWS[stride]
    with storing(g.writing, y) as mode:
        for plane, first, last in segments(share.first, share.last, (g.height.out + height - 1) / height):
            image, band = divide(plane, g.bands)
            end = at_most((band + 1) * g.band * lanes, g.channels)
            for top in loop(first * height, last * height, height):
                for vector in loop(band * g.band, end / lanes):
                    _strip(side, stride, g, (image, top, vector), lanes, None, x, y, mode)
                with when(end % lanes):
                    _strip(side, stride, g, (image, top, end / lanes), lanes, end % lanes, x, y, mode)


def _strip(
    side: int, stride: int, g: Any, place: tuple[Tile, ...], lanes: int, count: Any, x: Pointer, y: Pointer, mode: Tile
) -> None:
    (image, top, vector), height = place, ROWS[stride]
    x, y = x + image * g.x.image + g.x.vectors[vector], y + image * g.y.image + g.y.vectors[vector]
    rows = [_nearest(g.height, top * stride + i) * g.x.height for i in range((height - 1) * stride + side)]
    # Rows past the result repeat its last, and come first, so that the right values are written over them.
    results = [at_most(top + row, g.height.out - 1) * g.y.height for row in reversed(range(height))]

    def column(position: Any) -> Tile:
        at = x + _nearest(g.width, position) * g.x.width
        with when(g.prefetches):
            for row in rows[side - stride :]:
                prefetch(at + row + height * stride * g.x.height, 2)
        values = load_rows(at, rows, len(rows), lanes, count)
        return reduce(larger, [values[row : row + height * stride : stride] for row in range(side)])

    carried = [Variable(column(position)) for position in range(side - stride)]
    for out in loop(0, g.width.out):
        window = [old.value for old in carried] + [column(out * stride + i) for i in range(side - stride, side)]
        deliver(y + out * g.y.width, results, reduce(larger, window)[::-1], count, mode)
        for old, new in zip(carried, window[stride:], strict=True):
            old.value = new


def _nearest(window: Any, position: Any) -> Tile:
    """The cell of the input that is nearest to this position in the padded axis."""
    return at_most(at_least(position - window.before, 0), window.size - 1)


@cache
def kernel(side: int, stride: int, lanes: int) -> Callable[..., None]:
    def pool_sliding(share: Share, g: Geometry, x: Pointer, y: Pointer) -> None:
        _pool(side, stride, lanes, share, g, x, y)

    return pool_sliding
