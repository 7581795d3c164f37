"""Reading and writing a register's worth of channels, in nhwc or in any blocked layout that allows it."""

from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.grid import pixel_strides, vector_blocked
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    columns,
    either,
    first_case,
    join,
    load_rows,
    prefetch,
    stack,
    store_rows,
    unrolled,
)
from layoutkit.placement import Placement, dense

_FEW_PLANES = 8  # no more than the ways of a cache


class Channels(NamedTuple):
    offsets: Table  # of each channel, and then of the last one again, for a register that reaches past it
    halves: bool  # a register's two halves lie apart, as in nChw8c with sixteen lanes


def channels_of(placement: Placement, group: int) -> Channels:
    """`group` is the number of channels after which registers start afresh."""
    offsets, lanes = placement.axes[1].offsets(), host.lanes_of(placement.dtype)
    extended = np.concatenate([offsets, np.full(lanes, offsets[-1] if offsets.size else 0)])
    return Channels(extended, not lies_in_pieces(placement, group, lanes))


def as_vectors(placement: Placement, group: int, whole: bool = False) -> Placement:
    """The placement itself if its channels can be moved by the register, or by the half; else one where they can."""
    piece = host.lanes_of(placement.dtype) // (1 if whole else 2)
    if pixel_strides(placement) is not None and lies_in_pieces(placement, group, piece):
        return placement
    blocked = vector_blocked(placement)
    fits = lies_in_pieces(blocked, group, host.lanes_of(placement.dtype))
    return blocked if fits else dense("axb", placement.shape, placement.dtype)


def as_elements(placement: Placement) -> Placement:
    """The placement itself if it is worth reading one element at a time; else one with its channels side by side."""
    channels = placement.axes[1]
    stays_in_cache = channels.extent <= _FEW_PLANES or placement.size * placement.dtype.itemsize <= host.L1_BYTES
    if pixel_strides(placement) is not None and (stays_in_cache or channels.blocks or channels.stride == 1):
        return placement
    return vector_blocked(placement)


def lies_in_pieces(placement: Placement, group: int, piece: int) -> bool:
    """Whether each piece of each group is contiguous."""
    axis = placement.axes[1]
    if not axis.blocks:
        return axis.stride == 1 or min(group, axis.extent, piece) <= 1
    block, stride = axis.blocks[-1]
    aligned = block % piece == axis.start % piece == 0 and (group % piece == 0 or group == axis.extent)
    return aligned and stride == axis.step == 1


@unrolled
def load_channels(x: Pointer, layout: Any, first: Any, count: Any, pixels: Any, rows: int, vectors: int = 1) -> Tile:
    """At each of some pixels, `vectors` registers of channels. They start at `first`, and `count` of them exist."""

    def by_pieces(lanes: int, count: Any = count) -> Tile:
        pieces = [
            load_rows(at, pixels, rows, lanes, left) for at, left in _pieces(x, layout, first, count, vectors, lanes)
        ]
        columns = pieces if lanes == x.lanes else list(map(join, pieces[::2], pieces[1::2]))
        return stack(*[column[row] for row in range(rows) for column in columns])

    return first_case(
        (layout.halves, lambda: by_pieces(x.lanes // 2)),
        # AMD's prefetchers do not follow masked loads.
        (host.AMD and host.AVX512 and count >= vectors * x.lanes, lambda: by_pieces(x.lanes, vectors * x.lanes)),
        (True, lambda: by_pieces(x.lanes)),
    )


@unrolled
def store_channels(y: Pointer, layout: Any, first: Any, count: Any, pixels: Any, tile: Tile, vectors: int = 1) -> None:
    def by_pieces(lanes: int) -> None:
        for piece, (at, left) in enumerate(_pieces(y, layout, first, count, vectors, lanes)):
            vector, lane = divmod(piece * lanes, y.lanes)
            store_rows(at, pixels, columns(tile[vector::vectors], lane, lanes), left)

    either(layout.halves, lambda: by_pieces(y.lanes // 2), lambda: by_pieces(y.lanes))


@unrolled
def prefetch_channels(x: Pointer, layout: Any, first: Any, pixels: Any, rows: int, vectors: int, level: int) -> None:
    def by_pieces(lanes: int) -> None:
        for at, _ in _pieces(x, layout, first, 0, vectors, lanes):
            for row in range(0, rows, x.lanes // lanes):  # two halves share a line
                prefetch(at + pixels[row], level)

    either(layout.halves, lambda: by_pieces(x.lanes // 2), lambda: by_pieces(x.lanes))


def _pieces(x: Pointer, layout: Any, first: Any, count: Any, vectors: int, lanes: int) -> list[tuple[Pointer, Any]]:
    """Where each piece of this many lanes starts, and how many of them exist. All but the last register are whole."""
    starts = range(0, vectors * x.lanes, lanes)
    return [(x + layout.offsets[first + c], count - c if c >= (vectors - 1) * x.lanes else None) for c in starts]
