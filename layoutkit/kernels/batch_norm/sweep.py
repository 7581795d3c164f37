"""Visiting the elements of a band of channels, in an order that keeps each lane on one channel for a while.

Channels lie in runs: of 16 in nChw16c, of all of them in nhwc, and of one in nchw. Where a run is narrower than a
vector, the vector is folded: it holds that run for several pixels. A vector here is a cache line, however many
registers that takes, so a column never visits half of a line.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from layoutkit.kernels.operands import first_lanes
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    columns,
    convert,
    either,
    join,
    load,
    splat,
    store,
    sum_lanes,
    when,
)
from layoutkit.kernels.simd.loops import divide, loop, segments


class Strides(NamedTuple):
    """Of one operand, in elements."""

    image: int
    run: int
    pixel: int


class Sweep(NamedTuple):
    pixels: int  # in an image
    run: int  # channels
    fold: int  # pixels in a vector: 1, 2, or as many as it has lanes


class Column(NamedTuple):
    """One vector of channels, over some pixels of one image."""

    sweep: Any
    lanes: int
    image: Tile
    run: Tile
    within: Tile  # its first channel's place in the run
    channel: Tile  # and in the band
    channels: Tile
    start: Tile
    stop: Tile

    def lengths(self, like: Any) -> Tile:
        """How many values each lane meets."""
        whole, left_over = divide(self.stop - self.start, self.sweep.fold)
        return first_lanes(splat(1, like, self.lanes), left_over * self.sweep.run) + whole

    def vectors(self) -> Iterator[tuple[Tile, Tile, Tile | None]]:
        """The pixel and the `count` of each vector; and that count again if the other lanes belong to its channels."""
        fold = self.sweep.fold
        count = self._whole_count()
        left_over = (self.stop - self.start) & (fold - 1)
        for pixel in loop(self.start, self.stop - left_over, fold):
            yield pixel, count, None
        with when(left_over):
            yield self.stop - left_over, left_over * self.sweep.run, left_over * self.sweep.run

    def unmasked_vectors(self) -> Iterator[tuple[Tile, Tile | None]]:
        """The same, with no `count` for whole ones. It takes more code, but AMD's prefetchers ignore masked loads."""
        whole = ((self.stop - self.start) & -self.sweep.fold) * (self._whole_count() == self.lanes)
        for pixel in loop(self.start, self.start + whole, self.sweep.fold):
            yield pixel, None
        for pixel in loop(self.start + whole, self.stop, self.sweep.fold):
            yield pixel, at_most(self._whole_count(), (self.stop - pixel) * self.sweep.run)

    def first_count(self) -> Tile:
        return at_most(self._whole_count(), (self.stop - self.start) * self.sweep.run)

    def _whole_count(self) -> Tile:
        return either(self.sweep.fold == 1, lambda: self.channels, lambda: convert(self.lanes, "int64"))

    def locate(self, operand: Pointer, strides: Any, pixel: Any) -> Pointer:
        return operand + (self.image * strides.image + self.run * strides.run + self.within) + pixel * strides.pixel

    def read(self, operand: Pointer, strides: Any, pixel: Tile, count: Any) -> Tile:
        return load(self.locate(operand, strides, pixel), self.lanes, count)

    def spread(self, table: Pointer) -> Tile:
        """Each lane's entry of a table of the band's channels, which has a vector to spare at its end."""
        entries, half = table + self.channel, self.lanes // 2
        return self._by_fold(
            lambda: load(entries, self.lanes),
            lambda: join(load(entries, half), load(entries, half)),
            lambda: splat(entries[0], table, self.lanes),
        )

    def collect(self, table: Pointer, sums: Tile) -> None:
        """Add each lane to its entry of such a table."""
        entries, half = table + self.channel, self.lanes // 2

        def add(vector: Tile) -> None:
            store(entries, load(entries, vector.lanes, self.channels) + vector, self.channels)

        self._by_fold(
            lambda: add(sums),
            lambda: add(columns(sums, 0, half) + columns(sums, half, half)),
            lambda: entries.__setitem__(0, entries[0] + sum_lanes(sums)),
        )

    def _by_fold(self, unfolded: Callable[[], Any], halved: Callable[[], Any], planar: Callable[[], Any]) -> Any:
        return either(self.sweep.fold == 1, unfolded, lambda: either(self.sweep.run == 1, planar, halved))


def columns_of(
    sweep: Any, lanes: int, first: Tile, channels: Tile, start: Any, stop: Any, stint: Any
) -> Iterator[Column]:
    """The columns that cover `channels` channels from the `first`, for a range of all the images' pixels.

    Each has at most `stint` pixels.
    """
    first_run, runs = first / sweep.run, (channels + sweep.run - 1) / sweep.run
    for image, first_pixel, last_pixel in segments(start, stop, sweep.pixels):
        for run in loop(0, runs):
            width = at_most(channels - run * sweep.run, sweep.run)
            for pixel in loop(first_pixel, last_pixel, stint):
                is_single = isinstance(stint, int) and stint == 1  # so that LLVM sees it, and drops the column's loop
                pixels = pixel, pixel + 1 if is_single else at_most(pixel + stint, last_pixel)
                for within in loop(0, width, lanes):
                    place = within, run * sweep.run + within, at_most(width - within, lanes)
                    yield Column(sweep, lanes, image, first_run + run, *place, *pixels)
