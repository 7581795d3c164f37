"""A job is a patch: all the channels of a few pixels.

A tile's rows are pixels and its lanes are channels; for planar operands it is the other way round.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from layoutkit.kernels.operands import (
    deliver,
)
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    columns,
    join,
    load_rows,
    prefetch,
    store_rows,
)
from layoutkit.kernels.simd.loops import Variable, divide, loop

ROWS = 4  # vectors in flight, to hide the latency of the power


class Strides(NamedTuple):
    """Of one operand, in elements."""

    image: int
    patch: int
    row: int
    pieces: Table  # where each vector of a row starts; or each half of one, if the blocks are that narrow


class Geometry(NamedTuple):
    x: Strides
    result: Strides
    dy: Strides
    planar: int
    channels: int
    pixels: int
    patch: int  # pixels
    patches: int  # in an image
    pitch: int  # from one row of a sheet to the next
    step: int  # from one channel of a sheet to the next
    margin: int  # zeros before the first sheet, and after each
    sheet: int  # from one sheet to the next
    before: int
    after: int
    scale: float  # alpha / size
    beta: float
    k: float
    writing: int


class Spot(NamedTuple):
    """A few rows of one vector of a patch. Past the last row, the last is repeated."""

    g: Any
    pieces: int  # to a vector
    image: Tile
    patch: Tile
    rows: list[Tile]
    vector: Tile
    filled: Tile  # how many lanes hold something

    def read(self, operand: Pointer, strides: Any) -> Tile:
        lanes = operand.lanes // self.pieces
        parts = [load_rows(at, steps, ROWS, lanes, count) for at, steps, count in self._pieces(operand, strides)]
        return join(*parts) if self.pieces == 2 else parts[0]

    def write(self, result: Pointer, tile: Tile, mode: Tile) -> None:
        lanes = result.lanes // self.pieces
        for piece, (at, steps, count) in enumerate(self._pieces(result, self.g.result)):
            deliver(at, steps, columns(tile, piece * lanes, lanes), count, mode)

    def prefetch(self, operand: Pointer, strides: Any) -> None:
        """Start fetching the same spot of the next patch."""
        for at, steps, _ in self._pieces(operand + strides.patch, strides):
            for step in steps[:: self.pieces]:
                prefetch(at + step, 2)

    def keep(self, sheet: Pointer, tile: Tile) -> None:
        store_rows(sheet + self.vector * sheet.lanes, self._steps(self.g.pitch), tile)

    def recall(self, sheet: Pointer) -> Tile:
        return load_rows(sheet + self.vector * sheet.lanes, self._steps(self.g.pitch), ROWS)

    def window_sum(self, sheet: Pointer, before: Tile, after: Tile) -> Tile:
        step = self.g.step
        total = Variable(self.recall(sheet - before * step))
        for channel in loop(1 - before, after + 1):
            total.value += self.recall(sheet + channel * step)
        return total.value

    def _steps(self, stride: Tile) -> tuple[Tile, ...]:
        return tuple(row * stride for row in self.rows)

    def _pieces(self, operand: Pointer, strides: Any) -> Iterator[tuple[Pointer, tuple[Tile, ...], Tile]]:
        origin = operand + self.image * strides.image + self.patch * strides.patch
        for piece in range(self.pieces):
            start = origin + strides.pieces[self.vector * self.pieces + piece]
            yield start, self._steps(strides.row), self.filled - piece * operand.lanes // self.pieces


def locate_patch(g: Any, job: Tile) -> tuple[Tile, Tile, Tile]:
    """The image, the patch within it, and how many pixels that has."""
    image, patch = divide(job, g.patches)
    return image, patch, at_most(g.pixels - patch * g.patch, g.patch)
