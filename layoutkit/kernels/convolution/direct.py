"""Direct convolution: each tile of six pixels and one panel of channels is a single product over taps and channels."""

from typing import Any, NamedTuple

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_elements
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Epilogue, epilogue_of, finish, prefetch_result
from layoutkit.kernels.convolution.patches import Work, plan_walk
from layoutkit.kernels.convolution.product import ROWS, UNROLL, VECTORS, Panels, multiply, panel_channels, panels_of
from layoutkit.kernels.launch import parts_for
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import Pointer, Tile, at_most, call, load_rows, pointer_to, unrolled
from layoutkit.plan import Plan

# Shares of the second-level cache.
_WEIGHTS_SHARE = 1 / 4  # for the panels of a slice
_PANEL_SHARE = 5 / 8  # for one panel, before it is cut into chunks
_BOX_SHARE = 1 / 4  # for the source of a box
_RESULT_SHARE = 1 / 2

_LEAST_BOX = 16 * ROWS  # pixels; with fewer, weights could not arrive from memory in time
_SHALLOW = 32  # with fewer channels than this, a loop over them alone is too short


class Direct(NamedTuple):
    source_channels: Table  # the offset of each
    reads: int  # channels of the source in one group
    chunk: int  # how many of them one product sums over
    shallow: bool  # one inner loop runs over several taps
    panels: Panels  # of one group
    panel_size: int  # in the weights
    all_panels: int  # of all groups
    slices: int
    ahead_step: int
    epilogue: Epilogue
    prefetches: bool  # the result is too large to be in cache


def convolve_patch(
    g: Direct, slice: int, fresh: int, sources: Pointer, results: Pointer, pixels: int, taps: Pointer, tap_count: int,
    scratch: Pointer, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer,
) -> None:  # fmt: skip
    """The weights are in panels. With several chunks, a slice is one panel, and its sums wait in the scratch."""
    width, source_steps, joined = g.panels.width, g.source_channels, 1
    if g.shallow:  # taps whose weights follow each other join into one run
        while joined < tap_count and taps[2 * joined + 1] == taps[1] + joined * g.reads * width:
            joined += 1
        source_steps = pointer_to("int64", scratch + ROWS * width)
        for tap in range(joined):
            for channel in range(g.reads):
                source_steps[tap * g.reads + channel] = taps[2 * tap] - taps[0] + g.source_channels[channel]
        tap_count //= joined
        for run in range(tap_count):
            taps[2 * run], taps[2 * run + 1] = taps[2 * run * joined], taps[2 * run * joined + 1]

    first_panel, last_panel = g.all_panels * slice // g.slices, g.all_panels * (slice + 1) // g.slices
    first_group, first_within = first_panel // g.panels.count, first_panel % g.panels.count
    for start in range(0, max(g.reads, 1), g.chunk):
        depth, is_last = min(g.chunk, g.reads - start) * joined, start + g.chunk >= g.reads
        fetched = (
            last_panel * g.panel_size % (g.all_panels * g.panel_size + (g.panel_size == 0))
        )  # the next slice's weights
        for pixel in range(0, pixels, ROWS):
            rows, sums = min(ROWS, pixels - pixel), scratch + (pixel * width if g.chunk < g.reads else 0)
            group, panel = first_group, first_within
            for index in range(first_panel, last_panel):
                first, channels = group * g.panels.channels + panel * width, panel_channels(g.panels, panel)
                steps, weights = source_steps + group * g.reads + start, w + index * g.panel_size + start * width
                ahead, step = w + fetched, g.ahead_step
                fetched += step * depth * tap_count
                if fetched > g.all_panels * g.panel_size:
                    ahead, step = w, 0
                if rows == ROWS and g.chunk >= g.reads and channels > (VECTORS - 1) * x.lanes:
                    if g.prefetches:
                        prefetch_result(g.epilogue, first, results + pixel, ROWS, VECTORS, residual, y)
                    tile = multiply(
                        ROWS, VECTORS, _full(x), x, sources + pixel, steps, depth, weights, taps, tap_count, ahead, step
                    )
                    finish(tile, VECTORS, g.epilogue, first, channels, results + pixel, bias, residual, y)
                else:
                    call(
                        g.panels.product,
                        sums,
                        width,
                        start,
                        rows,
                        channels,
                        x,
                        sources + pixel,
                        steps,
                        depth,
                        weights,
                        taps,
                        tap_count,
                        ahead,
                        step,
                    )
                    for c in range(0, channels * is_last, x.lanes):
                        _finish_rows(g, sums + c, rows, first + c, channels - c, results + pixel, bias, residual, y)
                panel += 1
                if panel == g.panels.count:
                    group, panel = group + 1, 0


@unrolled
def _full(x: Pointer) -> int:
    return VECTORS * x.lanes


@unrolled
def _finish_rows(
    g: Any, sums: Pointer, rows: Tile, first: Tile, count: Tile, pixels: Pointer, *operands: Pointer
) -> None:
    """A short tile repeats its last row, which is then written more than once with the same values."""
    picks = [at_most(rows - 1, row) for row in range(ROWS)]
    tile = load_rows(sums, [row * g.panels.width for row in picks], ROWS)
    finish(tile, 1, g.epilogue, first, count, [pixels[row] for row in picks], *operands)


def direct_cycles(task: Correlation) -> float:
    """At two multiply-adds of a whole register in each cycle."""
    conv, lanes = task.conv, host.lanes_of(task.conv.dtype)
    return conv.out_pixels * (conv.taps * task.reads + 8) * conv.groups * -(-task.writes // lanes) / 2


def plan_direct(task: Correlation) -> Plan:
    conv, itemsize = task.conv, task.conv.dtype.itemsize
    source, y = as_elements(task.source), task.destination(task.writes)
    panels = panels_of(task.writes, conv.dtype)
    panel_size, all_panels = conv.taps * task.reads * panels.width, conv.groups * panels.count
    cycles, pixels = direct_cycles(task), y.size // y.shape[1]

    budget = int(host.L2_BYTES * _WEIGHTS_SHARE) // itemsize
    shallow = conv.groups == 1 and task.reads < _SHALLOW and conv.taps > 1 and panel_size <= budget
    chunks = max(-(-panel_size // (int(host.L2_BYTES * _PANEL_SHARE) // itemsize)), 1)
    slices = -(-all_panels // max(budget // max(panel_size, 1), 1))
    parts = parts_for(cycles, task.threads)
    if slices > 1 or task.weights.size > source.size:  # then threads share the source, and each has its own weights
        slices = min(slices + -slices % parts, all_panels)
    box_pixels = max(int(host.L2_BYTES * _BOX_SHARE) * pixels // max(source.size * itemsize, 1), _LEAST_BOX)
    tiles = -(-min(pixels, box_pixels) // ROWS)
    ahead_step = min(-(-panels.width * 5 // (4 * tiles)), host.LINE_BYTES // itemsize // UNROLL) * (slices > 1)
    geometry = Direct(
        source.axes[1].offsets(),
        task.reads,
        max(-(-task.reads // chunks), 1),
        shallow,
        panels,
        panel_size,
        all_panels,
        slices,
        ahead_step,
        epilogue_of(y, task.writes, conv.activation, task.adds(y)),
        y.size * itemsize > host.L2_BYTES * _RESULT_SHARE,
    )
    scratch = (
        panels.width * itemsize * (chunks > 1),
        ROWS * panels.width * itemsize + 8 * conv.taps * task.reads * shallow,
    )
    work = Work(convolve_patch, geometry, task.reads * panels.width, slices, box_pixels, cycles, *scratch)
    run = plan_walk(conv, task.transposed, source, y, work, task.threads)
    return task.plan(run, source, panel_weights(conv, panels.width, task.transposed), y, "direct")
