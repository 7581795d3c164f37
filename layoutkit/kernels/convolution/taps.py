"""Direct convolution of small padded images, one tap at a time.

Few pixels of such an image have the same taps, so patches would be short. But most pixels have any one tap. So each
tap is a product of its own, over just the pixels that have it, which is added to their sums in the scratch memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.axes import Axis, axes_of, segments_of
from layoutkit.kernels.convolution.correlation import Correlation
from layoutkit.kernels.convolution.epilogue import Epilogue, finish_rows
from layoutkit.kernels.convolution.product import ROWS, TALL, Panels, multiply_rows, panel_channels, share_evenly
from layoutkit.kernels.launch import Share, launcher, parts_for
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import Pointer, Tile, at_least, at_most, splat, store, unrolled
from layoutkit.placement import Placement
from layoutkit.problems import Window

_MOST_PIXELS = 512  # so that the sums stay in cache, and the lists are quick to make
_MOST_PAIRS = 16 * 1024  # of a pixel and a tap
_ADDING = 2  # steps; what it costs to add a tile to its sums


class ByTaps(NamedTuple):
    pieces: int  # of the result's pixels; a job is one piece of one panel
    pixels: int
    results: Table  # the offset of each pixel
    taps: int
    starts: Table  # of the pixels that have each tap, piece by piece, in the next two lists
    sources: Table
    places: Table  # of their sums
    steps: Table  # the offset of each channel of the source, or of each fold of them
    depth: int  # steps in one group
    panels: Panels  # of one group
    tap_size: int
    weights_size: int  # as far as they are worth prefetching
    epilogue: Epilogue


def convolve_by_taps(
    share: Share, g: ByTaps, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer
) -> None:
    sums, width = share.scratch, g.panels.width
    for job in range(share.first, share.last):
        index, piece = job // g.pieces, job % g.pieces
        group, panel = index // g.panels.number, index % g.panels.number
        first, last = g.pixels * piece // g.pieces, g.pixels * (piece + 1) // g.pieces
        channel, channels = group * g.panels.channels + panel * width, panel_channels(g.panels, panel)
        for at in range(0, (last - first) * width, x.lanes):
            store(sums + at, splat(0, x))
        for tap in range(g.taps):
            start, stop = g.starts[tap * g.pieces + piece], g.starts[tap * g.pieces + piece + 1]
            left = x, g.sources + start, g.steps + group * g.depth, g.depth
            _add_tap(g, (sums - first * width, g.places + start), stop - start, channels, left, w, index * g.taps + tap)
        for pixel in range(first, last, ROWS):
            rows, own = min(ROWS, last - pixel), sums + (pixel - first) * width
            finish_rows(own, width, rows, g.epilogue, channel, channels, g.results + pixel, (bias, residual, y))


@unrolled
def _add_tap(g: Any, sums: Any, pixels: Tile, channels: Tile, left: Any, w: Pointer, tap: Tile) -> None:
    """Meanwhile each tile fetches its share of the next tap's weights."""
    following, tiles = (tap + 1) * g.tap_size, at_least(pixels / ROWS, 1)
    step = at_most(g.tap_size / at_least(g.depth * tiles, 1), w.line) * (following < g.weights_size)

    def ahead(row: Tile) -> tuple[Pointer, Tile]:
        return w + following + row / ROWS * g.depth * step, step * (row < tiles * ROWS)

    multiply_rows(g.panels, sums, 1, pixels, channels, left, (w + tap * g.tap_size, g.panels.one_run, 1), ahead)


def goes_by_taps(task: Correlation) -> bool:
    """Whether this beats going patch by patch. The threads have no say, since the two ways round differently."""
    conv, pixels = task.conv, task.target.placement.size // task.target.placement.shape[1]
    if pixels > _MOST_PIXELS or pixels * conv.taps > _MOST_PAIRS or conv.taps == 1:
        return False
    patches = [(conv.batch, 1)]  # the pixels and the taps of each
    for window in conv.windows:
        segments = segments_of(window, task.transposed)
        patches = [(pixels * s.length, taps * s.taps) for pixels, taps in patches for s in segments]
    idle_rows = sum(taps * max(TALL - pixels % ROWS, 0) for pixels, taps in patches if pixels % ROWS)
    return sum(pixels * taps for pixels, taps in patches) * _ADDING < idle_rows * task.reads


def launch_by_taps(
    task: Correlation, source: Placement, y: Placement, steps: Table, panels: Panels, epilogue: Epilogue
) -> Callable[..., None]:
    conv, itemsize, cycles = task.conv, task.conv.dtype.itemsize, task.direct_cycles
    results, sources, reached = _reach(axes_of(conv, source, y), task.transposed)
    panel_count, parts, pixels = conv.groups * panels.number, parts_for(cycles, task.threads), len(results)
    pieces = 1 if share_evenly(panels, conv.groups, panel_count, parts) else min(parts, pixels)
    pairs = np.flatnonzero(reached)
    edges = np.arange(conv.taps * pieces + 1) * pixels // pieces
    tap_size = task.reads * panels.width
    weights_size = panel_count * conv.taps * tap_size
    geometry = ByTaps(
        pieces=pieces,
        pixels=pixels,
        results=results,
        taps=conv.taps,
        starts=np.searchsorted(pairs, edges),
        sources=sources.ravel()[pairs],
        places=pairs % pixels * panels.width,
        steps=steps,
        depth=steps.shape[1],
        panels=panels,
        tap_size=tap_size,
        weights_size=weights_size * (weights_size * itemsize > host.L2_BYTES),
        epilogue=epilogue,
    )
    scratch_bytes = ceil_div(pixels, pieces) * panels.width * itemsize
    return launcher(
        convolve_by_taps,
        geometry,
        [conv.dtype] * 5,
        jobs=panel_count * pieces,
        cycles=cycles,
        threads=task.threads,
        scratch_bytes=scratch_bytes,
        steals=True,
    )


def _reach(axes: list[Axis], transposed: bool) -> tuple[Table, Table, Table]:
    """The offset of each pixel of the result. For each tap and pixel, the offset that it reads, and whether it may."""
    results, sources, reached = np.zeros(1, np.int64), np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for window, source_stride, result_stride, _ in axes:
        read = _positions_read(window, transposed)
        results = np.add.outer(results, np.arange(read.shape[1]) * result_stride).ravel()
        sources = (sources[:, None, :, None] + read[:, None, :] * source_stride).reshape(-1, len(results))
        reached = (reached[:, None, :, None] & (read[:, None, :] >= 0)).reshape(-1, len(results))
    return results, sources, reached


def _positions_read(window: Window, transposed: bool) -> Table:
    """Along one axis, by tap and by position in the result; -1 where a position does not have a tap."""
    read = np.full((window.kernel, window.size if transposed else window.out), -1)
    for s in segments_of(window, transposed):
        t, j = np.arange(s.taps)[:, None], np.arange(s.length)
        read[s.tap + t * s.tap_step, s.first + j * s.step] = s.source + j * s.source_step + t * s.source_tap_step
    return read
