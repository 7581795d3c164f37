"""Direct convolution: each tile of six pixels and one panel of channels is a single product over taps and channels."""

from collections.abc import Callable
from functools import cache
from math import ceil, gcd
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_elements, lies_in_pieces
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of, finish, finish_rows, prefetch_result
from layoutkit.kernels.convolution.patches import Patch, Work, plan_walk
from layoutkit.kernels.convolution.product import (
    ROWS,
    TALL,
    VECTORS,
    Ahead,
    Panels,
    in_whole_tiles,
    multiply,
    multiply_into,
    next_height,
    panels_of,
    share_evenly,
)
from layoutkit.kernels.convolution.taps import goes_by_taps, launch_by_taps
from layoutkit.kernels.launch import parts_for
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import Offsets, Table, table
from layoutkit.kernels.simd import (
    Tile,
    at_most,
    convert,
    fetched,
    pointer_to,
    unrolled,
    when,
)
from layoutkit.kernels.simd.loops import Variable, loop
from layoutkit.placement import Placement
from layoutkit.plan import Plan

# Shares of the second-level cache.
_WEIGHTS_SHARE = 1 / 16  # for the panels of a slice; it is small because nothing hides the wait for the first
_PANEL_SHARE = 5 / 8  # for one panel, before it is cut into chunks
_BOX_SHARE = 1 / 4  # for the source of a box
_SOURCE_SHARE = 1 / 2  # a larger source, or result, is unlikely to be in cache, and is prefetched
_RESULT_SHARE = 1 / 8

_LEAST_BOX = 16 * ROWS  # pixels; with fewer, weights could not arrive from memory in time
_LEAD = 2, 256  # tiles and steps; the source is prefetched at least this far ahead
_SHALLOW = 32  # a loop of fewer steps than this is too short
_WORTH_COMPILING = 20_000  # cycles; for less, it is not worth compiling another kind of kernel


class Panel(NamedTuple):
    first: int  # channel of the result
    channels: int
    step: int  # the first of its group
    origin: int  # of its steps, in the source


class Direct(NamedTuple):
    steps: Table  # the offset of each channel of the source, or of each fold of them
    depth: int  # steps in one group
    chunk: int  # how many of them one product sums over
    shallow: bool  # one inner loop runs over several taps
    panels: Panels  # of one group
    panel_table: Table  # of all groups
    panel_count: int
    panel_size: int  # in the weights
    tap_size: int
    slices: int
    ahead_step: int  # how fast the next slice's weights are fetched
    first_readers: int  # the panels that are the first to read their source, if it is too large to be in cache
    lead: int  # pixels
    prefetches_result: bool
    epilogue: Epilogue


@cache
def _routine(fold: int) -> Callable[[Direct, Patch], None]:
    def convolve_patch(g: Direct, p: Patch) -> None:
        """The scratch has a cursor in its first row, then sums. With several chunks, a slice is only one panel."""
        width, steps, joined = g.panels.width, g.steps, 1
        if g.shallow:
            steps = pointer_to("int64", p.scratch + (1 + ROWS) * width)
            joined = _join_taps(g, p, steps)
        runs, is_whole = p.tap_count // joined, g.chunk >= g.depth
        first, last = g.panel_count * p.slice // g.slices, g.panel_count * (p.slice + 1) // g.slices
        cursor = pointer_to("int64", p.scratch)  # how far the next slice's weights have been fetched
        if p.fresh:
            cursor[0] = last % g.panel_count * g.panel_size
        done = _whole_tiles(fold, g, p, first, last, steps, g.depth * joined, runs, cursor) if is_whole else 0

        for index in range(first, last):  # what is left goes through memory
            panel = g.panel_table[index]
            for start in range(0, max(g.depth, 1), g.chunk):
                right = p.w + index * g.panel_size + start * width * fold, p.taps, runs
                pixel = done if panel.channels > width - p.x.lanes else 0
                while pixel < p.pixels:
                    rows, sums = next_height(p.pixels - pixel), p.scratch + (1 + (0 if is_whole else pixel)) * width
                    left = (
                        p.x + panel.origin,
                        p.sources + pixel,
                        steps + panel.step + start,
                        min(g.chunk, g.depth - start) * joined,
                    )
                    ahead = _fetch_next(g, p, cursor, left[3] * runs * (rows >= TALL))
                    multiply_into(g.panels, sums, start, rows, panel.channels, left, right, ahead)
                    if start + g.chunk >= g.depth:
                        ends = p.bias, p.residual, p.y
                        finish_rows(sums, width, rows, g.epilogue, panel.first, panel.channels, p.results + pixel, ends)
                    pixel += rows

    return convolve_patch


@unrolled
def _fetch_next(g: Any, p: Any, cursor: Offsets, steps: Tile) -> Ahead:
    """What a product of so many steps should fetch of the next slice's weights."""
    start, advance = cursor[0], g.ahead_step * steps
    cursor[0] = start + advance
    return p.w + start, g.ahead_step * (start + advance <= g.panel_count * g.panel_size)


@unrolled
def _whole_tiles(
    fold: int, g: Any, p: Any, first: Tile, last: Tile, steps: Offsets, depth: Tile, runs: Tile, cursor: Offsets
) -> Tile:
    """Do the whole tiles of these panels, straight from registers to the result. Return how many pixels they cover."""
    g, p = fetched(g), fetched(p)
    ends, lanes, done = (p.bias, p.residual, p.y), p.x.lanes, Variable(p.pixels * 0)
    for vectors in range(2, VECTORS + 1) if fold == 1 else [VECTORS // fold]:
        with when(g.panels.width == vectors * lanes):
            done.value = in_whole_tiles(p.pixels)
            for pixel in loop(0, done.value, ROWS):
                later = p.sources[at_most(pixel + g.lead, p.pixels - ROWS)] - p.sources[pixel]
                for index in loop(first, last):
                    panel, results = g.panel_table[index], p.results + pixel
                    with when(panel.channels > (vectors - 1) * lanes):
                        with when(g.prefetches_result):
                            prefetch_result(g.epilogue, panel.first, results, ROWS, vectors, ends)
                        left = p.x + panel.origin, p.sources + pixel, steps + panel.step, depth
                        right = p.w + index * g.panel_size, p.taps, runs
                        sums = multiply(
                            ROWS,
                            vectors,
                            fold,
                            left,
                            right,
                            _fetch_next(g, p, cursor, depth * runs),
                            lead=later * (index < g.first_readers),
                        )
                        finish(sums, vectors, g.epilogue, panel.first, panel.channels, results, ends)
    return done.value


@unrolled
def _join_taps(g: Any, p: Any, steps: Offsets) -> Tile:
    """Make one run of each few taps whose weights follow each other, list a run's steps, and return how many join."""
    taps, followers = p.taps, Variable(convert(1, "int64"))
    for tap in loop(1, p.tap_count):
        followers.value += (tap == followers.value) & (taps[2 * tap + 1] == taps[1] + tap * g.tap_size)
    joined = followers.value
    for tap in loop(0, joined):
        for step in loop(0, g.depth):
            steps[tap * g.depth + step] = taps[2 * tap] - taps[0] + g.steps[step]
    for run in loop(0, p.tap_count / joined):
        taps[2 * run], taps[2 * run + 1] = taps[2 * run * joined], taps[2 * run * joined + 1]
    return joined


def plan_direct(task: Correlation) -> Plan:
    conv, source, y = task.conv, as_elements(task.source), task.destination(task.writes)
    is_large = task.direct_cycles > _WORTH_COMPILING
    by_taps = is_large and goes_by_taps(task)
    fold = _fold(task, source) if is_large else 1
    if by_taps and task.reads < fold * _SHALLOW:  # adding up a folded tile would cost too much beside so few steps
        fold = 1
    steps = np.ascontiguousarray(source.axes[1].offsets()[::fold]).reshape(conv.groups, task.reads // fold)
    panels = panels_of(task.writes, conv.dtype, fold)
    epilogue = epilogue_of(y, task.writes, conv.activation, task.adds(y))
    run = (launch_by_taps if by_taps else _launch_by_patches)(task, source, y, steps, panels, epilogue)
    return task.plan(run, source, panel_weights(conv, panels.width, task.transposed, fold), y, "direct")


def _launch_by_patches(
    task: Correlation, source: Placement, y: Placement, steps: Table, panels: Panels, epilogue: Epilogue
) -> Callable[..., None]:
    cycles, fold = task.direct_cycles, panels.fold
    conv, itemsize, depth = task.conv, task.conv.dtype.itemsize, steps.shape[1]
    pixels, room = y.size // y.shape[1], host.L2_BYTES // itemsize
    panel_size, panel_count = conv.taps * task.reads * panels.width, conv.groups * panels.number
    chunks = max(ceil(panel_size / (room * _PANEL_SHARE)), 1)
    shallow = chunks == 1 and 0 < depth < _SHALLOW and conv.taps > 1 and not np.ptp(steps - steps[:, :1], axis=0).any()

    # A slice's weights stay in cache while a box's pixels pass.
    slices = ceil_div(panel_count, max(int(room * _WEIGHTS_SHARE / max(panel_size, 1)), 1))
    if conv.groups > 1 and source.axes[1].blocks:  # each group is then one stream through memory
        slices = max(slices, conv.groups)
    if y.axes[1].blocks and y.size > room:  # each block of the result is a stream too, and few at once are best
        slices = panel_count
    if slices > 1 or task.weights.size > source.size:  # then threads share the source, and each has its own weights
        slices = min(slices + -slices % parts_for(cycles, task.threads), panel_count)
    slice_source = max(source.size, 1) / min(slices, conv.groups)
    box_pixels = max(int(room * _BOX_SHARE * pixels / slice_source), _LEAST_BOX)
    ahead_step = ceil(1.5 * panels.width * fold * ROWS / min(pixels, box_pixels)) if slices > 1 else 0

    geometry = Direct(
        steps=steps,
        depth=depth,
        chunk=max(ceil_div(depth, chunks), 1),
        shallow=shallow,
        panels=panels,
        panel_table=_panel_table(panels, steps, shallow),
        panel_count=panel_count,
        panel_size=panel_size,
        tap_size=task.reads * panels.width,
        slices=slices,
        ahead_step=min(ahead_step, host.LINE_BYTES // itemsize),
        first_readers=(panel_count if conv.groups > 1 else 1) * (source.size > room * _SOURCE_SHARE),
        lead=ROWS * max(_LEAD[0], _LEAD[1] // max(conv.taps * depth, 1)),
        prefetches_result=y.size > room * _RESULT_SHARE,
        epilogue=epilogue,
    )
    row_bytes = panels.width * itemsize
    scratch = row_bytes * (chunks > 1), (1 + ROWS) * row_bytes + 8 * conv.taps * depth * shallow
    # Threads that shared out only a few pixels would each wait for all the weights.
    even = pixels <= 4 * ROWS or share_evenly(panels, conv.groups, slices, parts_for(cycles, task.threads))
    work = Work(_routine(fold), geometry, geometry.tap_size, slices, box_pixels, cycles, *scratch, even=even)
    return plan_walk(conv, task.transposed, source, y, work, task.threads)


def _fold(task: Correlation, source: Placement) -> int:
    """The least fold whose panels are all full, if that many channels of the source always lie side by side."""
    vectors = ceil_div(task.writes, host.lanes_of(source.dtype))
    fold = VECTORS // gcd(vectors, VECTORS)
    if fold == VECTORS and vectors > 1:  # panels of one register would read the source too often
        return 1
    return fold if task.reads % fold == 0 and lies_in_pieces(source, task.reads, fold) else 1


def _panel_table(panels: Panels, steps: Table, shallow: bool) -> Table:
    """When taps are joined, every group goes by the first one's steps, from its own origin."""
    group, panel = np.divmod(np.arange(len(steps) * panels.number), panels.number)
    first = panel * panels.width
    step, origin = (0 * group, steps[group, 0] - steps[0, 0]) if shallow else (group * steps.shape[1], 0 * group)
    columns = group * panels.channels + first, np.minimum(panels.channels - first, panels.width), step, origin
    return table(Panel, np.transpose(columns))
