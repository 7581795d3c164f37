"""Choosing the kernel for a box, and laying out its tables. The operands of a box are y, x and the scales."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.movement import kernels
from layoutkit.kernels.movement.conversion import stored_as
from layoutkit.kernels.movement.cursor import Geometry, Offset, Transfer
from layoutkit.kernels.movement.loops import Axes, Box, Loop
from layoutkit.kernels.records import WORDS, Packed, pointer_type, table

Offsets = NDArray[np.int64]  # a row of Offset for each position

_MOST_LANES = 16  # a cache line of float32
_COLOURS = 4  # an image of no more channels fills so little of a block that it has a kernel of its own
_ENOUGH_LINES = 64  # to hide the cost of starting a panel
_STORES_AHEAD = 8  # hides the wait for the second cache
_LINES_AHEAD = 64  # of the cache; they hide the wait for memory
_ONE_ELEMENT = Loop(1, (1, 1, 0))
_ORIGIN = np.zeros((1, len(Offset._fields)), np.int64)


class Home(IntEnum):
    """The nearest place that can hold all the operands."""

    CORE = 0  # the caches of the cores at work
    LAST_CACHE = 1
    MEMORY = 2


class Manner(NamedTuple):
    """How the elements of a box are moved."""

    transfer: Transfer
    terms: int = 1  # inputs of one placement that are summed; none writes zeros
    add: bool = False
    streams: bool = False  # y need not stay in the cache
    home: Home = Home.CORE


class Step(NamedTuple):
    kernel: int
    geometry: Packed
    offsets: tuple[int, ...]


class _Cut(NamedTuple):
    """A box as panels of lines."""

    move: tuple[Any, ...]  # the function of `kernels` that moves a panel, its lanes, and any other arguments
    run: Loop
    lines: Offsets
    panels: Offsets
    elements: Offsets = _ORIGIN
    regular: bool = False


def step_for(box: Box, manner: Manner) -> Step:
    """The step that moves a box: by vectors if it can, and otherwise one element at a time."""
    return padded_step(box, manner, 0) or _step(_runs(_ONE_ELEMENT, box.loops, manner, 0), box.offsets, manner, 0)


def padded_step(box: Box, manner: Manner, zeros: int) -> Step | None:
    """A step that moves the box by vectors, and zeroes this many slots after each innermost run, if there is one."""
    loops = list(box.loops)
    run = loops.pop(0) if loops and loops[0].strides[0] == 1 else _ONE_ELEMENT
    if run.strides[1] == 1:
        return _step(_runs(run, loops, manner, zeros), box.offsets, manner, zeros)
    if manner.terms == 1 and any(loop.strides[1] == 1 for loop in loops):
        return _step(_transposed(run, loops, manner.transfer, zeros), box.offsets, manner, zeros)
    return None


def tabulated_step(axes: Sequence[Axes], extents: Sequence[int], manner: Manner) -> Step:
    """The step for any block at all: it takes the elements one at a time, at the sum of their axes' offsets."""
    tables = [
        np.stack([axis._replace(extent=extent).offsets() for axis in each], axis=1)
        for each, extent in zip(axes, extents, strict=True)
    ]
    tables.sort(key=lambda offsets: np.ptp(offsets[:2, 0]))
    return _step(_Cut(_run_mover(1, manner), _ONE_ELEMENT, *_halves(tables)), (0, 0, 0), manner, 0)


def _runs(run: Loop, loops: Sequence[Loop], manner: Manner, zeros: int) -> _Cut:
    vector = _lanes(manner.transfer, _MOST_LANES)
    halves = 2 * run.extent == vector and not zeros and manner.terms == 1 and not manner.transfer.per_channel
    if halves and loops and loops[0].strides[0] == run.extent and loops[0].extent % 2 == 0:
        (extent, strides), *others = loops
        pairs = Loop(extent // 2, tuple([2 * stride for stride in strides]))
        lines, panels = _halves(_nearest_first([pairs, *others]))
        return _Cut((kernels.paired_runs, vector), Loop(vector, run.strides), lines, panels, _offsets(Loop(2, strides)))
    fills_line = run.extent + zeros >= _line(manner.transfer)
    return _Cut(
        _run_mover(run.extent + zeros, manner),
        run,
        *_halves(_nearest_first(loops) if fills_line else list(map(_offsets, loops))),
    )


def _nearest_first(loops: Sequence[Loop]) -> list[Offsets]:
    """The order for runs that fill cache lines. Prefetchers follow a long stride far out, into other threads' data."""
    return [_offsets(loop) for loop in sorted(loops, key=lambda loop: max(map(abs, loop.strides[:2])))]


def _run_mover(width: int, manner: Manner) -> tuple[Any, ...]:
    transfer = manner.transfer
    lanes = _lanes(transfer, width)
    if manner.terms > 1:
        return kernels.long_runs, _lanes(transfer, _MOST_LANES), True
    if width > lanes:
        line = _line(transfer)
        return kernels.long_runs, min(line, 2 * lanes) if transfer.work else line, False
    return kernels.short_runs, 1 if width == 1 else lanes


def _transposed(run: Loop, loops: list[Loop], transfer: Transfer, zeros: int) -> _Cut:
    """Lines are as long as y is contiguous, and as many as x is. A loop that could extend both goes to the lesser."""
    along, across, length, line_count = [run], [], run.extent, 1
    while True:
        longer = [loop for loop in loops if loop.strides[::2] == (length, length * run.strides[2]) and not zeros]
        more = [loop for loop in loops if loop.strides[1] == line_count]
        if more and (line_count <= length or not longer):
            across.append(loops.pop(loops.index(more[0])))
            line_count *= more[0].extent
        elif longer:
            along.append(loops.pop(loops.index(longer[0])))
            length *= longer[0].extent
        else:
            break

    move = _transposer(along, across, length + zeros, line_count, transfer, zeros)
    lines, panels, elements = (_product(list(map(_offsets, group))) for group in (across, loops, along))
    # A tile looks up all of its rows and lanes, so both tables go on with their last entry.
    elements = elements.take(np.arange(length + zeros + _MOST_LANES), axis=0, mode="clip")
    return _Cut(
        move,
        Loop(length, run.strides),
        lines,
        panels,
        elements,
        len(along) == len(across) == 1 and not transfer.per_channel,
    )


def _transposer(
    along: list[Loop], across: list[Loop], width: int, line_count: int, transfer: Transfer, zeros: int
) -> tuple[Any, ...]:
    vector = _lanes(transfer, _MOST_LANES)
    # AVX-512 takes any lanes of two registers in one step, so there whole blocks of channels are worth it too.
    few = (2, 3, 4, vector // 2, vector) if host.AVX512 else (2, 3, 4)
    if not transfer.per_channel and not (zeros and transfer.work):
        if [loop.strides[0] for loop in across] == [width]:
            if width - zeros <= _COLOURS < width in (vector // 2, vector):
                return kernels.interleaves, vector if host.AVX512 else width, width, _COLOURS
            if width in few:
                return kernels.interleaves, vector, width, width
        if len(along) == 1 and line_count <= (pitch := along[0].strides[1]) and pitch in few and not zeros:
            return kernels.deinterleaves, vector, pitch
    lanes = _lanes(transfer, width)
    room = host.REGISTERS // 2 * host.VECTOR_BYTES // (lanes * host.LINE_BYTES // vector)  # half are for shuffling
    return kernels.transposes, lanes, min(vector // 2, room)


def _step(cut: _Cut, offsets: tuple[int, ...], manner: Manner, zeros: int) -> Step:
    # From the last cache, a processor keeps up by itself. Only AMD's do so with many short rows at once.
    needs_help = cut.move[0] is kernels.transposes and not host.AMD
    fetches = manner.terms > 0 and manner.home >= (Home.LAST_CACHE if needs_help else Home.MEMORY)
    streams = manner.streams and _fills_cache_lines(cut, cut.run.extent + zeros, manner.transfer)
    geometry = Geometry(
        panels=table(Offset, cut.panels),
        panel_count=len(cut.panels),
        lines=table(Offset, np.concatenate([cut.lines, cut.lines[-1:].repeat(_MOST_LANES, axis=0)])),
        line_count=len(cut.lines),
        elements=table(Offset, cut.elements),
        length=cut.run.extent if manner.terms else 0,
        width=cut.run.extent + zeros,
        scale_stride=cut.run.strides[2],
        terms=manner.terms,
        add=manner.add,
        streams=streams,
        regular=cut.regular and not streams,
        fetches=fetches,
        ahead=_ahead(cut, cut.run.extent + zeros, manner.transfer, fetches),
    )
    packed = Packed(geometry)
    return Step(_address(manner.transfer, cut.move, packed.kind), packed, offsets)


@cache
def _address(transfer: Transfer, move: tuple[Callable[..., None], ...], geometry: Any) -> int:
    source, target, work, _ = transfer
    y, x, scales = (pointer_type(np.dtype(stored_as(name))) for name in (target, source, work or target))
    return compiled(kernels.kernel_for(transfer, *move), geometry, y, x, scales, x, WORDS)


def _ahead(cut: _Cut, width: int, transfer: Transfer, fetches: bool) -> int:
    """A guess at where y is written some stores later: further along the line, or in a later line."""
    (move, lanes, *_), line = cut.move, _line(transfer)
    if move is kernels.long_runs or len(cut.lines) == 1:  # what follows a run may be another thread's
        return 0
    if move is kernels.deinterleaves or width > 2 * lanes:  # it writes many lines by turns
        return line
    stride = int(cut.lines[1, 0] - cut.lines[0, 0])
    return stride * max(_STORES_AHEAD, _LINES_AHEAD * line // abs(stride) if fetches else 0)


def _fills_cache_lines(cut: _Cut, width: int, transfer: Transfer) -> bool:
    """Whether every store of a panel is an aligned vector, and soon fills its line of the cache, as streaming needs."""
    move, lanes, *_ = cut.move
    starts, line = cut.lines[:, 0], _line(transfer)
    if move is kernels.long_runs:  # it aligns its own stores
        return lanes == line or width > _ENOUGH_LINES * line
    if move is kernels.interleaves:
        return True
    if lanes == line and width % line == 0:
        return not (starts % line).any()
    if not 2 * width == 2 * lanes == line or len(starts) % 2:
        return False
    return not (starts[::2] % line).any() and np.array_equal(starts[1::2], starts[::2] + width)


def _lanes(transfer: Transfer, width: int) -> int:
    """A vector for lines of this width. Half of one is enough for a block of 8 channels."""
    lanes = min(_MOST_LANES, _line(transfer))
    return lanes // 2 if width <= lanes // 2 else lanes


@cache
def _line(transfer: Transfer) -> int:
    """The elements of y in a line of the cache."""
    return host.LINE_BYTES // np.dtype(stored_as(transfer.target)).itemsize


def _offsets(loop: Loop) -> Offsets:
    return np.arange(loop.extent)[:, None] * loop.strides


def _product(tables: Sequence[Offsets]) -> Offsets:
    """The offsets of a nest of loops, from those of each loop, innermost first."""
    total = tables[0] if tables else _ORIGIN
    for outer in tables[1:]:
        total = (outer[:, None] + total).reshape(-1, total.shape[1])
    return total


def _halves(tables: Sequence[Offsets]) -> tuple[Offsets, Offsets]:
    """The offsets of the inner and the outer part of a nest. Neither table is much larger than it must be."""
    sizes = [len(offsets) for offsets in tables]
    enough = max(_ENOUGH_LINES, isqrt(prod(sizes)))
    inner = next((count for count in range(len(sizes)) if prod(sizes[:count]) >= enough), len(sizes))
    return _product(tables[:inner]), _product(tables[inner:])
