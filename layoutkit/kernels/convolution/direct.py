"""Direct convolution: each tile of six pixels and one panel of channels is a single product over taps and channels."""

from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_elements
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of, finish, prefetch_result
from layoutkit.kernels.convolution.patches import Patch, Work, plan_walk
from layoutkit.kernels.convolution.product import (
    ROWS,
    UNROLL,
    VECTORS,
    Panels,
    multiply,
    multiply_into,
    panels_of,
)
from layoutkit.kernels.launch import parts_for
from layoutkit.kernels.records import Offsets, Table, table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    at_most,
    convert,
    first_case,
    load_rows,
    loop,
    pointer_to,
    unrolled,
    when,
)
from layoutkit.plan import Plan

# Shares of the second-level cache.
_WEIGHTS_SHARE = 1 / 4  # for the panels of a slice
_PANEL_SHARE = 5 / 8  # for one panel, before it is cut into chunks
_BOX_SHARE = 1 / 4  # for the source of a box
_RESULT_SHARE = 1 / 2  # a larger result will not be in cache

AHEAD = 2
_LEAST_BOX = 16 * ROWS  # pixels; with fewer, weights could not arrive from memory in time
_SHALLOW = 32  # with fewer channels than this, a loop over them alone is too short
_NARROW_ROWS = 8  # so many sums keep the multipliers busy; with more rows, the address registers would run out


class Panel(NamedTuple):
    first: int  # channel of the result
    channels: int
    source: int  # the first channel of its group in the source


class Direct(NamedTuple):
    source_channels: Table  # the offset of each
    reads: int  # channels of the source in one group
    chunk: int  # how many of them one product sums over
    shallow: bool  # one inner loop runs over several taps
    panels: Panels  # of one group
    panel_table: Table  # of all groups
    panel_count: int
    panel_size: int  # in the weights
    slices: int
    ahead_step: int  # how fast the next slice's weights are fetched
    prefetches_result: bool
    epilogue: Epilogue


def convolve_patch(g: Direct, p: Patch) -> None:
    """The weights are in panels. With several chunks, a slice is one panel, and its sums wait in the scratch."""
    width, steps, joined = g.panels.width, g.source_channels, 1
    if g.shallow:
        steps = pointer_to("int64", p.scratch + ROWS * width)
        joined = _join_taps(g, p, steps)
    runs, is_whole = p.tap_count // joined, g.chunk >= g.reads
    first_panel, last_panel = g.panel_count * p.slice // g.slices, g.panel_count * (p.slice + 1) // g.slices
    done = _whole_tiles(g, p, first_panel, last_panel, steps, g.reads * joined, runs) if is_whole else 0

    for index in range(first_panel, last_panel):  # what is left goes through memory
        panel = g.panel_table[index]
        for start in range(0, max(g.reads, 1), g.chunk):
            right = p.w + index * g.panel_size + start * width, p.taps, runs
            for pixel in range(done if panel.channels > width - p.x.lanes else 0, p.pixels, ROWS):
                rows, sums = min(ROWS, p.pixels - pixel), p.scratch + (0 if is_whole else pixel * width)
                left = p.x, p.sources + pixel, steps + panel.source + start, min(g.chunk, g.reads - start) * joined
                multiply_into(g.panels, sums, start, rows, panel.channels, left, right)
                if start + g.chunk >= g.reads:
                    _finish_rows(g, p, sums, rows, panel, p.results + pixel)


@unrolled
def _whole_tiles(g: Any, p: Any, first_panel: Tile, last_panel: Tile, steps: Offsets, depth: Tile, runs: Tile) -> Tile:
    """Do the tiles that fill the registers, straight from them to the result. Return how many pixels they cover."""
    ends, lanes = (p.bias, p.residual, p.y), p.x.lanes
    advance = g.ahead_step * depth * runs
    furthest = g.panel_count * g.panel_size - advance

    def sweep(vectors: int) -> Tile:
        rows = ROWS if vectors > 1 else _NARROW_ROWS
        done = p.pixels - p.pixels % rows

        def one_tile(pixel: Tile, index: Tile, fetched: Tile) -> Tile:
            panel, results = g.panel_table[index], p.results + pixel
            with when(panel.channels > (vectors - 1) * lanes):
                with when(g.prefetches_result):
                    prefetch_result(g.epilogue, panel.first, results, rows, vectors, ends)
                left, right = (p.x, p.sources + pixel, steps + panel.source, depth), (p.w + index * g.panel_size, p.taps, runs)
                sums = multiply(rows, vectors, left, right, (p.w + at_most(fetched, furthest), g.ahead_step))
                finish(sums, vectors, g.epilogue, panel.first, panel.channels, results, ends)
            return fetched + advance

        def all_panels(pixel: Tile, fetched: Tile) -> Tile:
            return loop(first_panel, last_panel, 1, partial(one_tile, pixel), fetched)

        loop(0, done, rows, all_panels, last_panel % g.panel_count * g.panel_size)
        return done

    return first_case(*[(g.panels.width == vectors * lanes, partial(sweep, vectors)) for vectors in range(VECTORS, 0, -1)])


@unrolled
def _join_taps(g: Any, p: Any, steps: Offsets) -> Tile:
    """Make one run of each few taps whose weights follow each other, list a run's steps, and return how many join."""
    taps, tap_size = p.taps, g.reads * g.panels.width

    def count_follower(tap: Tile, count: Tile) -> Tile:
        return count + ((tap == count) & (taps[2 * tap + 1] == taps[1] + tap * tap_size))

    def list_steps(tap: Tile) -> None:
        def list_step(channel: Tile) -> None:
            steps[tap * g.reads + channel] = taps[2 * tap] - taps[0] + g.source_channels[channel]

        loop(0, g.reads, 1, list_step)

    def keep_first_tap(run: Tile) -> None:
        taps[2 * run], taps[2 * run + 1] = taps[2 * run * joined], taps[2 * run * joined + 1]

    joined = loop(1, p.tap_count, 1, count_follower, convert(1, "int64"))
    loop(0, joined, 1, list_steps)
    loop(0, p.tap_count / joined, 1, keep_first_tap)
    return joined


@unrolled
def _finish_rows(g: Any, p: Any, sums: Pointer, rows: Tile, panel: Any, results: Offsets) -> None:
    """A short tile repeats its last row, which is then written more than once with the same values."""
    picks = [at_most(rows - 1, row) for row in range(ROWS)]
    sources, pixels = [row * g.panels.width for row in picks], [results[row] for row in picks]

    def one_register(c: Tile) -> None:
        finish(load_rows(sums + c, sources, ROWS), 1, g.epilogue, panel.first + c, panel.channels - c, pixels, (p.bias, p.residual, p.y))

    loop(0, panel.channels, sums.lanes, one_register)


def direct_cycles(task: Correlation) -> float:
    """At two multiply-adds of a whole register in each cycle."""
    conv, lanes = task.conv, host.lanes_of(task.conv.dtype)
    return conv.out_pixels * (conv.taps * task.reads + 8) * conv.groups * -(-task.writes // lanes) / 2


def plan_direct(task: Correlation) -> Plan:
    conv, reads, itemsize = task.conv, task.reads, task.conv.dtype.itemsize
    source, y = as_elements(task.source), task.destination(task.writes)
    panels, cache = panels_of(task.writes, conv.dtype), host.L2_BYTES // itemsize
    panel_size, all_panels = conv.taps * reads * panels.width, conv.groups * panels.count
    cycles, pixels = direct_cycles(task), y.size // y.shape[1]

    # A slice's weights stay in cache while a box's pixels pass.
    chunks = max(ceil(panel_size / (cache * _PANEL_SHARE)), 1)
    shallow = conv.groups == chunks == 1 and reads < _SHALLOW and conv.taps > 1
    slices = -(-all_panels // max(int(cache * _WEIGHTS_SHARE / max(panel_size, 1)), 1))
    if slices > 1 or task.weights.size > source.size:  # then threads share the source, and each has its own weights
        slices = min(slices + -slices % parts_for(cycles, task.threads), all_panels)
    box_pixels = max(int(cache * _BOX_SHARE * pixels / max(source.size, 1)), _LEAST_BOX)
    ahead_step = min(
        ceil(1.25 * panels.width * ROWS / min(pixels, box_pixels)), host.LINE_BYTES // itemsize // UNROLL * AHEAD
    )

    geometry = Direct(
        source_channels=source.axes[1].offsets(),
        reads=reads,
        chunk=max(-(-reads // chunks), 1),
        shallow=shallow,
        panels=panels,
        panel_table=_panel_table(task, panels),
        panel_count=all_panels,
        panel_size=panel_size,
        slices=slices,
        ahead_step=ahead_step * (slices > 1),
        prefetches_result=y.size > cache * _RESULT_SHARE,
        epilogue=epilogue_of(y, task.writes, conv.activation, task.adds(y)),
    )
    row_bytes = panels.width * itemsize
    scratch = row_bytes * (chunks > 1), ROWS * row_bytes + 8 * conv.taps * reads * shallow
    work = Work(convolve_patch, geometry, reads * panels.width, slices, box_pixels, cycles, *scratch)
    run = plan_walk(conv, task.transposed, source, y, work, task.threads)
    return task.plan(run, source, panel_weights(conv, panels.width, task.transposed), y, "direct")


def _panel_table(task: Correlation, panels: Panels) -> Table:
    group, panel = np.divmod(np.arange(task.conv.groups * panels.count), panels.count)
    within = panel * panels.width
    columns = group * task.writes + within, np.minimum(task.writes - within, panels.width), group * task.reads
    return table(Panel, np.transpose(columns))
