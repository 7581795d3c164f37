"""The windows and the channels of a pool, as loops.

A tile is a few vectors of channels at one pixel, so all of it has the same window, at the borders too. A job is one row
of the result, for one image and one band of channels.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from layoutkit.kernels.operands import (
    deliver,
)
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    convert,
    either,
    load_rows,
    splat,
    where,
)
from layoutkit.kernels.simd.loops import divide, loop
from layoutkit.problems import Window

ROWS = 4  # vectors in a tile


class Strides(NamedTuple):
    """Of one operand, in elements."""

    image: int
    depth: int
    height: int
    width: int
    vectors: Table  # where each vector of channels starts


class Geometry(NamedTuple):
    x: Strides
    y: Strides  # or dy
    dx: Strides
    depth: Window
    height: Window
    width: Window
    channels: int
    band: int  # vectors
    bands: int
    count_padding: int
    prefetches: int
    writing: int


class Taps(NamedTuple):
    """The part of one output's window that is within the input, along one axis."""

    start: Tile
    stop: Tile
    step: Tile
    counted: Tile  # its share of an average's divisor

    def __call__(self) -> Iterator[Tile]:
        return loop(self.start, self.stop, self.step)


class Channels(NamedTuple):
    """The vectors of one tile."""

    image: Tile
    first: Tile
    rows: int
    lanes: int
    filled: Tile | None  # lanes; None for all

    def at(self, operand: Pointer, strides: Any, d: Tile, h: Tile, w: Tile) -> Pointer:
        return operand + self.image * strides.image + d * strides.depth + h * strides.height + w * strides.width

    def steps(self, strides: Any) -> tuple[Tile, ...]:
        return tuple(strides.vectors[self.first + row] for row in range(self.rows))

    def reader(self, operand: Pointer, strides: Any) -> Callable[..., Tile]:
        """A function from a pixel to its tile."""
        steps = self.steps(strides)
        return lambda *pixel: load_rows(self.at(operand, strides, *pixel), steps, self.rows, self.lanes, self.filled)

    def writer(self, operand: Pointer, strides: Any, mode: Any) -> Callable[..., None]:
        steps = self.steps(strides)
        return lambda tile, *pixel: deliver(self.at(operand, strides, *pixel), steps, tile, self.filled, mode)

    def full(self, value: Any, like: Any) -> Tile:
        return splat(value, like, self.lanes, self.rows)


def taps_of(g: Any, window: Any, output: Tile) -> Taps:
    start = output * window.stride - window.before
    stop = start + (window.kernel - 1) * window.dilation + 1
    first = either(start < 0, lambda: start + steps_to_cover(-start, window.dilation) * window.dilation, lambda: start)
    last = at_most(stop, window.size)
    counted = where(g.count_padding != 0, at_most(stop, window.size + window.after) - start, last - first)
    return Taps(first, last, window.dilation, counted)


def steps_to_cover(distance: Tile, step: Any) -> Tile:
    return (distance + step - 1) / step


def cells(depth: Taps, height: Taps, width: Taps) -> Iterator[tuple[Tile, Tile, Tile]]:
    return ((d, h, w) for d in depth() for h in height() for w in width())


Band = Callable[[], Iterator[Channels]]


def band_of(g: Any, plane: Tile, lanes: int) -> Band:
    """A loop over the channels of one image's band: whole tiles, and then single vectors."""
    image, band = divide(plane, g.bands)
    first, channels = band * g.band, at_most((band + 1) * g.band * lanes, g.channels)
    end_of_tiles = first + (channels - first * lanes) / (ROWS * lanes) * ROWS
    end = steps_to_cover(channels, lanes)

    def tiles() -> Iterator[Channels]:
        for vector in loop(first, end_of_tiles, ROWS):
            yield Channels(image, vector, ROWS, lanes, None)
        for vector in loop(end_of_tiles, end):
            yield Channels(image, vector, 1, lanes, channels - vector * lanes)

    return tiles


def weight(window: Sequence[Taps], like: Pointer) -> Tile:
    """Of each cell in an average."""
    return 1 / convert(prod(taps.counted for taps in window), like)
