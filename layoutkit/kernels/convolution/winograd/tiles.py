"""Cutting images into Winograd tiles, and transforming them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from numba import int64

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.convolution.channels import load_channels, prefetch_channels
from layoutkit.kernels.convolution.planes import Planes, clamped, only_inside, planes_of
from layoutkit.kernels.convolution.winograd.transforms import both_axes, evaluate, spread
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import WORDS, Offsets, Packed, pointer_type
from layoutkit.kernels.simd import Pointer, Tile, at_most, fetched, stack, store_rows, unrolled
from layoutkit.kernels.simd.loops import loop
from layoutkit.placement import Placement

_LOOKAHEAD = 2  # tiles, for prefetching


class Tiling(NamedTuple):
    """Tiles are numbered through the batch. Tile (row, column) starts at pixel (row * m - top, column * m - left)."""

    total: int
    rows: int
    columns: int
    planes: Planes


def tiling_of(m: int, images: Placement, outputs: Placement, *padding: int) -> Tiling:
    """The tiles of these images that go with the m×m tiles of `outputs`."""
    rows, columns = (ceil_div(size, m) for size in outputs.shape[2:])
    return Tiling(outputs.shape[0] * rows * columns, rows, columns, planes_of(images, *padding))


@unrolled
def locate(m: int, tiling: Any, tile: Tile) -> tuple[Tile, Tile, Tile]:
    """The offset of a tile's image, and the row and column of its first pixel."""
    strip, planes = tile / tiling.columns, tiling.planes
    image, row, column = strip / tiling.rows, strip % tiling.rows, tile % tiling.columns
    return image * planes.image_stride, row * m - planes.top, column * m - planes.left


def transformer(m: int, is_input: bool, tiling: Tiling, images: Placement) -> int:
    """The address of `transform_tiles` for a convolution's input, or for the gradient of its result."""
    data = pointer_type(images.dtype)
    return compiled(_transformer(m, is_input), Packed(tiling).kind, data, *[int64] * 4, data, WORDS, int64, int64)


@cache
def _transformer(m: int, is_input: bool) -> Callable[..., None]:
    def transform_tiles(
        tiling: Tiling, x: Pointer, first_tile: int, tiles: int, first: int, channels: int,
        out: Pointer, tile_offsets: Offsets, spread_by: int, point_step: int,
    ) -> None:  # fmt: skip
        """Some channels of some tiles go to `out` by point, by tile, and by register of channels `spread_by` apart."""
        for tile in range(tiles):
            _transform(
                m,
                is_input,
                tiling,
                x,
                first_tile + tile,
                (first, channels),
                out + tile_offsets[tile],
                spread_by,
                point_step,
            )

    return transform_tiles


@unrolled
def _transform(
    m: int,
    is_input: bool,
    tiling: Any,
    x: Pointer,
    tile: Tile,
    span: tuple[Tile, Tile],
    out: Pointer,
    spread_by: Tile,
    point_step: Tile,
) -> None:
    """Pixels beyond the image are read from its edge, and then replaced by zero."""
    side, planes, (first, channels) = m + 2 if is_input else m, fetched(tiling.planes), span

    def pixels_of(tile: Tile) -> tuple[Pointer, Any, Any]:
        image, top, left = locate(m, tiling, tile)
        return (
            x + image,
            clamped(top, side, planes.height, planes.row_stride),
            clamped(left, side, planes.width, planes.column_stride),
        )

    image, (rows, rows_inside), (columns, columns_inside) = pixels_of(tile)
    later_image, (later_rows, _), (later_columns, _) = pixels_of(at_most(tile + _LOOKAHEAD, tiling.total - 1))

    for c in loop(0, channels, x.lanes):
        for row in later_rows[-m:]:  # the rest is shared with earlier tiles
            prefetch_channels(later_image + row, planes.channels, first + c, later_columns[-m:], m, 1, 2)
        pixels = (
            only_inside(
                load_channels(image + row, planes.channels, first + c, channels - c, columns, side),
                [inside & column for column in columns_inside],
            )
            for row, inside in zip(rows, rows_inside, strict=True)
        )
        points = both_axes(partial(spread if is_input else evaluate, m), map(list, pixels))
        store_rows(out + c * spread_by, point_step, stack(*points))


def spaced(elements: int, itemsize: int) -> int:
    """At least this many elements, as an odd number of cache lines: steps of it fall in different cache sets."""
    line = host.LINE_BYTES // itemsize
    return (ceil_div(elements, line) | 1) * line
