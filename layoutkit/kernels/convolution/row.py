"""A product with only one row, as `linear` has at batch 1. Its panels are wider, to keep enough sums under way."""

from typing import Any, NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.convolution.channels import as_elements
from layoutkit.kernels.convolution.correlation import Correlation, panel_weights
from layoutkit.kernels.convolution.epilogue import Ends, Epilogue, epilogue_of, finish
from layoutkit.kernels.convolution.product import multiply
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.operands import ceil_div
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import Pointer, Tile, at_most, load, local, loop, store_rows, unrolled
from layoutkit.plan import Plan

_VECTORS = 4 if host.AVX512 else 8  # enough to keep up with the second-level cache


class Row(NamedTuple):
    steps: Table  # the offset of each channel of the source
    reads: int
    writes: int
    origin: Table  # of the one row, and of the one run
    epilogue: Epilogue


def multiply_row(share: Share, g: Row, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer) -> None:
    for panel in range(share.first, share.last):
        _multiply_panel(g, panel * _VECTORS * x.lanes, x, w, (bias, residual, y))


@unrolled
def _multiply_panel(g: Any, first: Tile, x: Pointer, w: Pointer, ends: Ends) -> None:
    left, right = (x, g.origin, g.steps, g.reads), (w + first * g.reads, g.origin, 1)
    sums = local(x, _VECTORS * x.lanes)
    store_rows(sums, x.lanes, multiply(1, _VECTORS, 1, left, right, (w, 0)))
    for c in loop(first, at_most(first + _VECTORS * x.lanes, g.writes), x.lanes):
        finish(load(sums + (c - first)), 1, g.epilogue, c, g.writes - c, [0], ends)


def is_one_row(task: Correlation) -> bool:
    """Whether this kernel serves, and the panels are mostly full."""
    conv = task.conv
    pointwise = conv.groups == 1 and all(window.size == window.out == window.span == 1 for window in conv.windows)
    unpadded = not any(window.before for window in conv.windows)
    return conv.batch == 1 and pointwise and unpadded and task.writes >= 4 * _VECTORS * host.lanes_of(conv.dtype)


def plan_row(task: Correlation) -> Plan:
    conv, source, y = task.conv, as_elements(task.source), task.destination(task.writes)
    width, epilogue = _VECTORS * host.lanes_of(conv.dtype), epilogue_of(y, task.writes, conv.activation, task.adds(y))
    geometry = Row(source.axes[1].offsets(), task.reads, task.writes, np.zeros(2, np.int64), epilogue)
    jobs, cycles = ceil_div(task.writes, width), task.weights.size * conv.dtype.itemsize / 32
    run = launcher(multiply_row, geometry, [conv.dtype] * 5, jobs=jobs, cycles=cycles, threads=task.threads)
    return task.plan(run, source, panel_weights(conv, width, task.transposed), y, "direct")
