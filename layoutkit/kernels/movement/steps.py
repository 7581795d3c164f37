"""Choosing the kernel for a box, and laying out its tables. The operands of a box are y, x and the scales."""

from collections.abc import Sequence
from math import isqrt, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit.kernels import host
from layoutkit.kernels.compiler import compiled
from layoutkit.kernels.movement.conversion import stored_as
from layoutkit.kernels.movement.kernels import Geometry, Kernel, Offset, Transfer, run_kernel, transposing_kernel
from layoutkit.kernels.movement.loops import Axes, Box, Loop
from layoutkit.kernels.records import Packed, pointer_type, table

Offsets = NDArray[np.int64]  # a row of Offset for each position

_MOST_LANES = 16  # a cache line of float32
_MOST_LINES = 256  # keeps a table small beside the data
_LEAST_LINES = 2  # fewer are not worth transposing
_ONE_ELEMENT = Loop(1, (1, 1, 0))
_ORIGIN = np.zeros((1, len(Offset._fields)), np.int64)


class Manner(NamedTuple):
    """How the elements of a box are moved."""

    transfer: Transfer
    terms: int = 1  # inputs of one placement that are summed; none writes zeros
    add: bool = False
    streams: bool = False  # y need not stay in the cache
    fetches: bool = False  # the operands are not in the cache


class Step(NamedTuple):
    kernel: int
    geometry: Packed
    offsets: tuple[int, ...]


def lanes_for(transfer: Transfer) -> int:
    return min(_MOST_LANES, host.LINE_BYTES // _itemsize(transfer.target))


def step_for(box: Box, manner: Manner, zeros: int = 0) -> Step | None:
    """The step that moves a box, and zeroes this many slots after each innermost run, unless no kernel does both."""
    loops = list(box.loops)
    run = loops.pop(0) if loops and loops[0].strides[0] == 1 else _ONE_ELEMENT
    if run.strides[2] > 1:
        return None if zeros else _runs(box, _ONE_ELEMENT, box.loops, manner, 0)
    if run.strides[1] == 1:
        return _runs(box, run, loops, manner, zeros)
    if manner.terms == 1 and any(loop.strides[1] == 1 for loop in loops):
        return _transposes(box, run, loops, manner, zeros)
    return None if zeros else _runs(box, _ONE_ELEMENT, box.loops, manner, 0)


def tabulated_step(axes: Sequence[Axes], extents: Sequence[int], manner: Manner) -> Step:
    """The step for any block at all: it takes the elements one at a time, at the sum of their axes' offsets."""
    tables = [
        np.stack([axis._replace(extent=extent).offsets() for axis in each], axis=1)
        for each, extent in zip(axes, extents, strict=True)
    ]
    lines, panels = _halves(sorted(tables, key=lambda offsets: np.abs(np.diff(offsets[:2, 0])).sum()))
    kernel = run_kernel(manner.transfer, 1, False, manner.terms > 1)
    return _step(kernel, Box((0, 0, 0), ()), manner._replace(streams=False), panels, lines, _ORIGIN, _ONE_ELEMENT, 0)


def _runs(box: Box, run: Loop, loops: Sequence[Loop], manner: Manner, zeros: int) -> Step:
    width, lanes = run.extent + zeros, lanes_for(manner.transfer)
    if manner.terms > 1:
        kernel = run_kernel(manner.transfer, lanes, True, True)
    elif width > lanes:
        lanes = lanes if manner.transfer.work else host.LINE_BYTES // _itemsize(manner.transfer.target)
        kernel = run_kernel(manner.transfer, lanes, True, False)
    else:
        kernel = run_kernel(manner.transfer, 1 if width == 1 else _fitted(lanes, width), False, False)
    lines, panels = _halves([_offsets(loop) for loop in loops])
    return _step(kernel, box, manner, panels, lines, _ORIGIN, run, zeros)


def _transposes(box: Box, run: Loop, loops: list[Loop], manner: Manner, zeros: int) -> Step:
    """Lines are as long as y is contiguous, and as many as x is. A loop that could extend both goes to the lesser."""
    along, across = [run], []
    while True:
        length, line_count = _extent(along), _extent(across)
        longer = [loop for loop in loops if loop.strides[::2] == (length, length * run.strides[2]) and not zeros]
        more = [loop for loop in loops if loop.strides[1] == line_count]
        if more and (line_count < length or not longer):
            across.append(more[0])
        elif longer:
            along.append(longer[0])
        else:
            break
        loops.remove(more[0] if _extent(across) > line_count else longer[0])
    lanes = _fitted(lanes_for(manner.transfer), length + zeros)
    lines = min(lanes // 2, host.VECTOR_BYTES // 2 // _itemsize(manner.transfer.source))
    panels, across_offsets, elements = (_product(list(map(_offsets, group))) for group in (loops, across, along))
    elements = elements.take(np.arange(length + zeros + lanes), axis=0, mode="clip")  # a tile reads a whole set
    kernel = transposing_kernel(manner.transfer, lanes, lines)
    return _step(kernel, box, manner, panels, across_offsets, elements, run._replace(extent=length), zeros)


def _step(
    kernel: Kernel, box: Box, manner: Manner, panels: Offsets, lines: Offsets, elements: Offsets, run: Loop, zeros: int
) -> Step:
    source, target, work, _ = manner.transfer
    geometry = Geometry(
        panels=table(Offset, panels),
        panel_count=len(panels),
        lines=table(Offset, lines),
        line_count=len(lines),
        elements=table(Offset, elements),
        length=run.extent if manner.terms else 0,
        width=run.extent + zeros,
        scale_stride=run.strides[2],
        terms=manner.terms,
        add=manner.add,
        cached=not (manner.streams and _fills_cache_lines(box, run.extent + zeros, zeros, _itemsize(target))),
        fetch=manner.fetches,
    )
    packed = Packed(geometry)
    y, x, scales, slots = (pointer_type(np.dtype(stored_as(name))) for name in (target, source, work or target, "i8"))
    return Step(compiled(kernel, packed.kind, y, x, scales, y, x, slots), packed, box.offsets)


def _fills_cache_lines(box: Box, width: int, zeros: int, itemsize: int) -> bool:
    """Whether the box may be streamed. A line of the cache that is streamed only in part is very slow."""
    line, covered = host.LINE_BYTES // itemsize, 1
    for extent, (stride, _, _) in box.loops:
        if stride == covered:
            covered *= extent + (zeros if stride == 1 else 0)
    return False


def _fitted(lanes: int, width: int) -> int:
    """Half a vector if that is enough, as for a block of 8 channels."""
    return lanes // 2 if width <= lanes // 2 else lanes


def _itemsize(dtype: str) -> int:
    return np.dtype(stored_as(dtype)).itemsize


def _extent(loops: Sequence[Loop]) -> int:
    return prod([loop.extent for loop in loops])


def _offsets(loop: Loop) -> Offsets:
    return np.arange(loop.extent)[:, None] * np.array(loop.strides)


def _product(tables: Sequence[Offsets]) -> Offsets:
    """The offsets of a nest of loops, from those of each loop, innermost first."""
    total = tables[0] if tables else _ORIGIN
    for outer in tables[1:]:
        total = (outer[:, None] + total).reshape(-1, total.shape[1])
    return total


def _halves(tables: Sequence[Offsets]) -> tuple[Offsets, Offsets]:
    """The offsets of the inner and the outer part of a nest. Neither table is much larger than it must be."""
    sizes = [len(offsets) for offsets in tables]
    enough = max(_MOST_LINES // 4, isqrt(prod(sizes)))
    inner = next((count for count in range(len(sizes)) if prod(sizes[:count]) >= enough), len(sizes))
    return _product(tables[:inner]), _product(tables[inner:])
