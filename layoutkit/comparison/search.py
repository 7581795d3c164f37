"""Finding the layouts under which a raw buffer holds given values.

Memory is a number whose digits are the blocks and then the outer axes. The search chooses one digit at a time, from the
innermost. Each choice fixes where a larger corner of the tensor lies, and a few probes of that corner reject most.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice
from math import prod
from typing import NamedTuple

import numpy as np

from layoutkit import tags
from layoutkit.comparison.tolerance import close, errors, sizes
from layoutkit.comparison.values import Array
from layoutkit.errors import LayoutError
from layoutkit.layout import Layout
from layoutkit.placement import dense

MAX_FOUND = 16  # only data that repeats itself, such as all zeros, fits more
MAX_BLOCKS = 4
MAX_BLOCK_SIZE = 256
MAX_STEPS = 20_000  # about a second; data that repeats itself rejects few choices
_PROBES = 64

# Where the values cannot tell two layouts apart, the earlier of these is the likelier.
_FAMILIAR = (
    *("abx", "axb", "xba", "aBx8b", "aBx16b", "aBx4b", "aBx32b", "Abx8a", "Abx16a", "Axb8a", "Axb16a"),
    *("ABx8b8a", "ABx8a8b", "ABx16b16a", "ABx16a16b", "ABx4b16a4b", "ABx8b16a2b"),
    *("aBCx8c8b", "aBCx8b8c", "aBCx16c16b", "aBCx16b16c"),
)


class _Corner(NamedTuple):
    """The digits chosen so far, innermost first, and the corner of the tensor that they place."""

    blocks: tuple[tuple[int, int], ...]
    order: tuple[int, ...]
    extents: tuple[int, ...]
    offsets: Array  # where each probe, wrapped into the corner, lies in the buffer
    positions: Array  # and in the flattened values
    peaks: Array  # the offsets that may still be that of the largest value


class _Search:
    def __init__(self, raw: Array, expected: Array, allowed: Array) -> None:
        self.raw, self.shape = raw, expected.shape
        self.expected, self.allowed = expected.ravel(), np.broadcast_to(allowed, self.shape).ravel()
        self.probes = np.unravel_index(np.random.default_rng(0).integers(0, expected.size, _PROBES), self.shape)
        # A corner of zeros fits anywhere, so the largest value is followed too.
        peak = sizes(expected).argmax()
        self.peak = np.unravel_index(peak, self.shape)
        peaks = np.flatnonzero(~errors(raw, self.expected[peak, ...], self.allowed[peak, ...])[1])
        nowhere = np.zeros(_PROBES, np.int64)
        self.start = _Corner((), (), (1,) * expected.ndim, nowhere, nowhere, peaks)
        self.steps = 0

    def holds(self, layout: Layout) -> bool:
        """Whether the buffer is this layout of the values. What the padding holds does not matter."""
        if layout.size != self.raw.size:
            return False
        placement = dense(layout.format, self.shape, self.raw.dtype)
        probed = sum(axis.offsets(probes) for axis, probes in zip(placement.axes, self.probes, strict=True))
        if not self._fits(probed, np.ravel_multi_index(self.probes, self.shape)):
            return False
        return self._fits(placement.offsets().ravel(), slice(None))

    def _fits(self, offsets: Array | int, positions: Array | np.intp | slice) -> bool:
        return close(self.raw[offsets], self.expected[positions], self.allowed[positions])

    def formats(self, corner: _Corner, blocks: int) -> Iterator[tags.Format]:
        """The ways to complete a corner with exactly this many more blocks."""
        remaining = [-(-size // extent) for size, extent in zip(self.shape, corner.extents, strict=True)]
        room = self.raw.size // prod(corner.extents)
        if prod(remaining) > room or (not blocks and prod(remaining) != room):
            return
        last = corner.blocks[-1][0] if corner.blocks and not corner.order else None
        if blocks:
            divisors = [size for size in range(2, min(room, MAX_BLOCK_SIZE) + 1) if room % size == 0]
            digits = [(axis, size) for axis in range(len(self.shape)) if axis != last for size in divisors]
        else:
            digits = [(axis, size) for axis, size in enumerate(remaining) if size > 1]
        if not blocks and not digits:
            yield _format(corner)
        for axis, size in reversed(digits):
            if self.steps < MAX_STEPS and (grown := self._grow(corner, axis, size, bool(blocks))):
                yield from self.formats(grown, max(blocks - 1, 0))

    def _grow(self, corner: _Corner, axis: int, size: int, is_block: bool) -> _Corner | None:
        self.steps += 1
        stride, weight = prod(corner.extents), corner.extents[axis]
        digits = self.probes[axis] // weight % size
        offsets = corner.offsets + digits * stride
        positions = corner.positions + digits * weight * prod(self.shape[axis + 1 :])
        if not self._fits(offsets, positions):
            return None
        peaks = corner.peaks
        if peaks.size <= _PROBES:  # a value that is everywhere says nothing
            peaks = peaks[peaks // stride % size == self.peak[axis] // weight % size]
        extents = (*corner.extents[:axis], weight * size, *corner.extents[axis + 1 :])
        chosen = ((*corner.blocks, (axis, size)), ()) if is_block else (corner.blocks, (*corner.order, axis))
        return _Corner(*chosen, extents, offsets, positions, peaks) if peaks.size else None


def _format(corner: _Corner) -> tags.Format:
    """An axis with one outer step could go anywhere, so it goes before the first axis that follows it logically."""
    order, blocks = list(corner.order[::-1]), corner.blocks[::-1]
    for idle in sorted(set(range(len(corner.extents))) - set(order), reverse=True):
        order.insert(next((i for i, axis in enumerate(order) if axis > idle), len(order)), idle)
    return tags.format_of(tuple(order), blocks)


def find_layouts(raw: Array, expected: Array, allowed: Array) -> list[Layout]:
    """Layouts with fewer blocks come first. Of those that are the same memory, only the familiar ones are kept."""
    if not expected.ndim or not expected.size or raw.size < expected.size:
        return (
            [Layout(None, expected.shape)]
            if raw.size == expected.size and close(raw, expected.ravel(), allowed)
            else []
        )
    search = _Search(raw, expected, allowed)
    found: dict[object, Layout] = {}

    def memory(layout: Layout) -> str:
        return repr(dense(layout.format, layout.shape, raw.dtype).axes)

    for tag in _FAMILIAR:
        with suppress(LayoutError):  # the tag needs more axes
            if search.holds(layout := Layout(tag, expected.shape)):
                found.setdefault((memory(layout), layout.blocks), layout)
    seen = set(map(memory, found.values()))

    def others() -> Iterator[Layout]:
        for blocks in range(MAX_BLOCKS + 1):
            for format in search.formats(search.start, blocks):
                layout = Layout(format, expected.shape)
                search.steps += _PROBES  # a whole layout costs far more than a digit
                if memory(layout) not in seen and search.holds(layout):
                    seen.add(memory(layout))
                    yield layout

    def complexity(layout: Layout) -> tuple[int, bool, int]:
        unfamiliar = layout not in found.values()
        return (
            len(layout.blocks),
            unfamiliar,
            unfamiliar and sum(a > b for a, b in combinations(layout.format.order, 2)),
        )

    return sorted([*found.values(), *islice(others(), MAX_FOUND)], key=complexity)[:MAX_FOUND]
