"""What the kernels that keep each channel apart share: choosing their operands' placements, and storing a result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutkit.kernels import host
from layoutkit.kernels.grid import grid_of, vector_blocked
from layoutkit.kernels.movement.program import outgrows_caches
from layoutkit.kernels.padding import with_zeroed_padding
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    address,
    at_most,
    fence,
    first_case,
    lane_numbers,
    load_rows,
    store_rows,
    stream_rows,
    when,
    where,
)
from layoutkit.placement import Placement, dense
from layoutkit.plan import Plan, Request
from layoutkit.problems import Problem

WRITE, ADD, STREAM = range(3)  # ways to store a result; the last goes past the caches

Suitable = Callable[[Sequence[Placement]], bool]


def settle(operands: Sequence[Placement], suitable: Suitable) -> list[Placement]:
    """Placements that a kernel can use together: as many as possible of these, and dense stand-ins for the others.

    The first operand leads. The kernel must accept operands that are all blocked by one register.
    """
    if suitable(operands):
        return list(operands)
    for format in (operands[0].layout.format, vector_blocked(operands[0]).layout.format):
        chosen = [dense(format, operand.shape, operand.dtype) for operand in operands]
        if suitable(chosen):
            break
    for position, operand in enumerate(operands):
        if suitable(trial := [*chosen[:position], operand, *chosen[position + 1 :]]):
            chosen = trial
    return chosen


def writing(request: Request[Problem], result: Placement | None, aligned: bool) -> int:
    """How the kernel is to store the first result. `aligned`: its vectors are, if its address is."""
    target = request.targets[0]
    if target is None or result is not target.placement:
        return WRITE
    if target.add:
        return ADD
    traffic = result.dtype.itemsize * sum(min(x.size, result.size) for x in (result, *request.inputs) if x)
    return STREAM if aligned and outgrows_caches(traffic, request.threads) else WRITE


def lies_far(operands: Sequence[Placement], threads: int) -> bool:
    """Whether they are so much larger than the cores' own caches that prefetching gains more than it costs."""
    return sum(operand.size * operand.dtype.itemsize for operand in operands) > 4 * host.L2_BYTES * threads


def fills_lines(placement: Placement, *lengths: int) -> bool:
    """Whether the operand is dense, and stretches of these lengths are whole cache lines."""
    return placement.dense and not any(length * placement.dtype.itemsize % host.LINE_BYTES for length in lengths)


def holds_whole_vectors(placement: Placement, lanes: int) -> bool:
    """Whether the operand is dense, and made of whole vectors of channels, each aligned if the first one is."""
    batch, channels, *spatial = placement.axes
    lengths = [channels.extent, *[axis.stride for axis in (batch, *spatial)]]
    lengths += [channels.stride] if channels.blocks else []
    return placement.dense and not any(length % lanes for length in lengths)


def finished(plan: Plan, request: Request[Problem]) -> Plan:
    """The plan of a kernel that obeys `writing`, and leaves the padding alone."""
    if writing(request, plan.results[0], False) == ADD:
        plan = replace(plan, adds=(0,))
    return with_zeroed_padding(plan, request.threads)


@contextmanager
def storing(mode: Tile, result: Pointer, *inputs: Pointer | None) -> Iterator[Tile]:
    """The mode for this call. Only an aligned result can be streamed, and one that is an input is cached anyway."""
    unfit = (address(result) & (host.LINE_BYTES - 1)) != 0
    for source in filter(None, inputs):
        unfit |= address(source) == address(result)
    yield where((mode == STREAM) & unfit, WRITE, mode)
    with when(mode == STREAM):
        fence()


def deliver(pointer: Pointer, step: Any, tile: Tile, count: Any, mode: Any) -> None:
    """`store_rows`, in one of the modes."""
    streams = mode == STREAM
    if count is not None and isinstance(mode, Tile):
        streams &= count >= tile.lanes
    first_case(
        (
            mode == ADD,
            lambda: store_rows(pointer, step, tile + load_rows(pointer, step, tile.rows, tile.lanes, count), count),
        ),
        (streams, lambda: stream_rows(pointer, step, tile)),
        (True, lambda: store_rows(pointer, step, tile, count)),
    )


def pixel_stride(placement: Placement) -> int | None:
    """The step from each pixel of an image to the next, if it is always the same."""
    axes = [axis for axis in placement.axes[2:] if axis.extent > 1]
    pairs = pairwise(axes)
    if any(axis.blocks for axis in (placement.axes[0], *axes)) or any(
        a.stride != b.extent * b.stride for a, b in pairs
    ):
        return None
    return axes[-1].stride if axes else 0


def is_planar(placement: Placement) -> bool:
    """Whether the pixels of each channel lie side by side, as in nchw."""
    return pixel_stride(placement) == 1 and not placement.axes[1].blocks


def channel_run(placement: Placement) -> int | None:
    """The size of the blocks of channels; 0 if all the channels lie side by side; `None` if neither is so."""
    grid = grid_of(replace(placement, axes=placement.axes[:2]))
    return grid and (grid.run if placement.axes[1].blocks else 0)


def channel_lanes(operands: Sequence[Placement]) -> int | None:
    """How many channels at a time lie side by side in all the operands: a register's worth, or half of that."""
    runs, register = [channel_run(operand) for operand in operands], host.lanes_of(operands[0].dtype)
    lanes = gcd(register, *[run or 0 for run in runs])
    return None if None in runs or lanes < max(register // 2, 2) else lanes


def channel_offsets(placement: Placement, lanes: int, count: int) -> NDArray[np.int64]:
    """Where each of this many vectors of channels starts."""
    starts: Any = np.arange(0, count * lanes, lanes)
    return np.asarray(placement.axes[1].offset(starts))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def first_lanes(tile: Tile, count: Any) -> Tile:
    """The tile with zeros past this many lanes; `None` keeps all."""
    return tile if count is None else where(lane_numbers(tile.lanes) < at_most(count, tile.lanes), tile, 0)
