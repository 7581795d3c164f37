"""Moving values between the lanes and rows of tiles."""

from collections.abc import Iterable

from llvmlite import ir

from layoutkit.kernels.simd.bridge import unrolled
from layoutkit.kernels.simd.values import I32, Tile, builder


def shuffle(first: Tile, second: Tile, picks: Iterable[int]) -> Tile:
    """In each row, these lanes of the two tiles laid end to end."""
    lanes = list(picks)
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), lanes)
    pairs = zip(first.registers, second.registers, strict=True)
    return Tile(first.dtype, [builder().shuffle_vector(a, b, mask) for a, b in pairs])


@unrolled
def stack(*tiles: Tile) -> Tile:
    """One tile with the rows of all of them."""
    return Tile(tiles[0].dtype, [register for tile in tiles for register in tile.registers])


@unrolled
def join(left: Tile, right: Tile) -> Tile:
    """Two tiles of one size, side by side."""
    return shuffle(left, right, range(2 * left.lanes))


@unrolled
def columns(tile: Tile, first: int, count: int) -> Tile:
    return shuffle(tile, tile, range(first, first + count))


@unrolled
def lane(tile: Tile, index: int) -> Tile:
    """One lane of each row, as scalars."""
    return Tile(tile.dtype, [builder().extract_element(register, I32(index)) for register in tile.registers])


@unrolled
def sum_lanes(tile: Tile) -> Tile:
    """The sum across each row, by halves, so always in the same order."""
    while tile.lanes > 1:
        half = tile.lanes // 2
        tile = columns(tile, 0, half) + columns(tile, half, half)
    return lane(tile, 0)
