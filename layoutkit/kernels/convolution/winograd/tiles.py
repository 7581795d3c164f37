"""Cutting images into Winograd tiles, and transforming them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from numba import int64

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.convolution.channels import Channels, channels_of, load_channels, prefetch_channels
from layoutkit.kernels.convolution.winograd.transforms import both_axes, evaluate, spread
from layoutkit.kernels.records import Packed, pointer_type
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_least,
    at_most,
    convert,
    either,
    loop,
    reinterpret,
    stack,
    store_rows,
    unrolled,
    when,
)
from layoutkit.placement import Placement

PF = False


class Tiling(NamedTuple):
    """Tile (row, column) of an image starts at pixel (row * m - top, column * m - left). Beyond the image is zero."""

    rows: int
    columns: int
    top: int
    left: int
    height: int
    width: int
    image_stride: int
    row_stride: int
    column_stride: int
    channels: Channels
    prefetches: bool


def tiling_of(image: Placement, outputs: Placement, m: int, top: int = 0, left: int = 0) -> Tiling:
    """The tiles of an image that go with the m×m tiles of `outputs`."""
    batch, channels, height, width = image.axes
    rows, columns = (-(-size // m) for size in outputs.shape[2:])
    strides = batch.stride, height.stride, width.stride
    return Tiling(
        rows, columns, top, left, height.extent, width.extent, *strides, channels_of(image, channels.extent), PF
    )


@unrolled
def locate(m: int, tiling: Any, tile: Tile) -> tuple[Tile, Tile, Tile]:
    """The offset of a tile's image, and the row and column of its first pixel."""
    strip = tile / tiling.columns
    image = strip / tiling.rows
    row, column = strip - image * tiling.rows, tile - strip * tiling.columns
    return image * tiling.image_stride, row * m - tiling.top, column * m - tiling.left


def transformer(m: int, is_input: bool, tiling: Tiling, image: Placement) -> int:
    """The address of a routine that transforms tiles of a convolution's input, or of its result's gradient."""
    data = pointer_type(image.dtype)
    return compiled(_transformer(m, is_input), Packed(tiling).kind, data, *[int64] * 4, data, int64, int64)


@cache
def _transformer(m: int, is_input: bool) -> Callable[..., None]:
    def transform_tiles(
        tiling: Tiling, x: Pointer, first_tile: int, tiles: int, first: int, channels: int,
        out: Pointer, tile_step: int, point_step: int,
    ) -> None:  # fmt: skip
        """Some channels of some tiles go to `out` as [point][tile][channel]."""
        for tile in range(tiles):
            _transform(m, is_input, tiling, x, first_tile + tile, first, channels, out + tile * tile_step, point_step)

    return transform_tiles


@unrolled
def _transform(
    m: int,
    is_input: bool,
    tiling: Any,
    x: Pointer,
    tile: Tile,
    first: Tile,
    channels: Tile,
    out: Pointer,
    point_step: Tile,
) -> None:
    """Pixels beyond the image are read from its edge, and then replaced by zero."""
    side = m + 2 if is_input else m
    image, top, left = locate(m, tiling, tile)
    rows, rows_inside = _clamped(top, side, tiling.height, tiling.row_stride)
    columns, columns_inside = _clamped(left, side, tiling.width, tiling.column_stride)
    is_inner = rows_inside[0] & rows_inside[-1] & columns_inside[0] & columns_inside[-1]
    following = [at_most(left + side + j, tiling.width - 1) * tiling.column_stride for j in range(m)]

    def one_register(c: Tile) -> None:
        def read(row: Tile, inside: Tile) -> list[Tile]:
            values = load_channels(x + image + row, tiling.channels, first + c, channels - c, columns, side)
            with when(tiling.prefetches):
                prefetch_channels(x + image + row, tiling.channels, first + c, following, m, 1, 2)
            keep = stack(*[inside & column for column in columns_inside])
            return list(either(is_inner, lambda: values, lambda: masked(values, keep)))

        points = both_axes(partial(spread if is_input else evaluate, m), map(read, rows, rows_inside))
        store_rows(out + c, point_step, stack(*points))

    loop(0, channels, x.lanes, one_register)


def masked(values: Tile, keep: Tile) -> Tile:
    """Each row, or zeros. It takes no branch, and no NaN gets through."""
    bits = reinterpret(values, f"int{values.bits}")
    return reinterpret(bits & -convert(keep, "int64"), values)


def _clamped(start: Tile, count: int, size: Tile, stride: Tile) -> tuple[list[Tile], list[Tile]]:
    positions = [start + i for i in range(count)]
    return [at_most(at_least(p, 0), size - 1) * stride for p in positions], [(p >= 0) & (p < size) for p in positions]


def spaced(elements: int, itemsize: int) -> int:
    """At least this many elements, as an odd number of cache lines: steps of it fall in different cache sets."""
    line = host.LINE_BYTES // itemsize
    return (-(-elements // line) | 1) * line
