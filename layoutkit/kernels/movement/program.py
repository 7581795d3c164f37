"""Any number of moves, run in one launch. A job is one block of one move."""

from array import array
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit.kernels import host
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.movement.blocks import Nest, Source, plan_nest
from layoutkit.kernels.movement.kernels import Offset, Transfer
from layoutkit.kernels.movement.regions import Region
from layoutkit.kernels.movement.steps import Manner
from layoutkit.kernels.records import Table, table
from layoutkit.kernels.simd import Pointer, address, call, fence, local, unrolled
from layoutkit.tags import MAX_RANK

_MOST_LEVELS = MAX_RANK + 1  # an axis of words may follow the others
_BYTES_PER_CYCLE = 16
_NO_SCALES = np.ones(1)


class Input(NamedTuple):
    """What a move reads: one operand, or the sum of several of one placement in consecutive slots."""

    slot: int  # among the addresses that the program is run on
    region: Region
    offset: int = 0  # in elements
    terms: int = 1
    scale: int = 0  # the index of its first scale


class _Move(NamedTuple):
    first_job: int
    last_job: int
    first_level: int
    depth: int
    first_kind: int


class _Level(NamedTuple):
    extent: int
    edge: int


class _Step(NamedTuple):
    kernel: int
    geometry: int
    y_slot: int
    x_slot: int
    y: int  # this and all other offsets here are in bytes
    x: int
    scale: int
    first_jump: int


class _Tables(NamedTuple):
    moves: Table
    levels: Table
    kinds: Table  # where the steps of each kind of block start
    steps: Table
    jumps: Table  # of Offset: for a step, the strides of each level
    scales: Table
    listed: int  # the first pointer is a list of the addresses, since there are more than two
    streams: int


def _run_moves(share: Share, g: _Tables, first: Pointer, second: Pointer) -> None:
    pair, digits, carries = local("int64", 2), local("int64", _MOST_LEVELS), local("int64", _MOST_LEVELS)
    pair[0], pair[1] = address(first), address(second)
    slots = first if g.listed else pair
    number = 0
    for job in range(share.first, share.last):
        while job >= g.moves[number].last_job:
            number += 1
        move = g.moves[number]
        rest, kind, carry = job - move.first_job, move.first_kind, 1
        for level in range(move.depth):
            rest, kind, carry = _place(g.levels[move.first_level + level], rest, kind, carry, digits + level, carries + level)
        for index in range(g.kinds[kind], g.kinds[kind + 1]):
            step = g.steps[index]
            at = _start(g, step, slots)
            for level in range(move.depth):
                at = _advance(at, g.jumps[step.first_jump + level], digits[level], carries[level])
            _call(step, at, slots)
    if g.streams:
        fence()


@unrolled
def _place(level: Any, rest: Any, kind: Any, carry: Any, digit: Pointer, change: Pointer) -> tuple[Any, Any, Any]:
    """Find one digit of the job's number, and how the next job's differs."""
    above = rest / level.extent
    digit[0] = rest - above * level.extent
    last = digit[0] == level.extent - 1
    change[0] = carry * (1 - level.extent * last)
    return above, kind + level.edge * last, carry * last


@unrolled
def _start(g: Any, step: Any, slots: Pointer) -> tuple[Any, ...]:
    y, x = slots[step.y_slot] + step.y, slots[step.x_slot] + step.x
    return y, x, address(g.scales) + step.scale, y, x


@unrolled
def _advance(at: Any, jump: Any, digit: Any, change: Any) -> tuple[Any, ...]:
    y, x, scales, next_y, next_x = at
    following = digit + change
    return y + digit * jump.y, x + digit * jump.x, scales + digit * jump.scale, next_y + following * jump.y, next_x + following * jump.x


@unrolled
def _call(step: Any, at: Any, slots: Pointer) -> None:
    call(step.kernel, step.geometry, *at, slots + step.x_slot)


class Program:
    """Collects moves among operands that are known by their slots. No two moves may write the same memory."""

    def __init__(self, traffic: int, scales: NDArray[Any] = _NO_SCALES) -> None:
        """`traffic` is the number of bytes that all the moves will read and write."""
        self._traffic, self._scales = traffic, scales
        self._streams = traffic > STREAM_BYTES
        self._fetches = traffic > FETCH_BYTES
        self._nests: dict[object, Nest] = {}
        self._moves: list[_Move] = []
        self._levels: list[tuple[int, int]] = []
        self._kinds = [0]
        self._steps: list[_Step] = []
        self._jumps: list[Offset] = []

    def move(
        self, slot: int, y: Region, inputs: Sequence[Input], transfer: Transfer | None, add: bool, offset: int = 0
    ) -> None:
        """Write the sum of the inputs to y, or add it, and zero y's padding. With no transfer, bits are copied."""
        nest = self._add(slot, y, offset, inputs, transfer, add)
        for padding in list(y.paddings())[nest.zeroes_lanes :]:
            self.zero(slot, padding, offset)

    def zero(self, slot: int, y: Region, offset: int = 0) -> None:
        self._add(slot, y, offset, [Input(slot, y, offset, terms=0)], None, False)

    def launcher(self, slots: int, threads: int) -> Callable[..., None]:
        """A function that runs the moves on the addresses of this many operands."""
        tables = _Tables(
            table(_Move, self._moves),
            table(_Level, self._levels),
            np.array(self._kinds, np.int64),
            table(_Step, self._steps),
            table(Offset, self._jumps),
            self._scales.view(np.uint8),
            slots != 2,
            self._streams,
        )
        jobs, cycles = self._moves[-1].last_job, self._traffic / _BYTES_PER_CYCLE
        run = launcher(_run_moves, tables, ("int64", "int64"), jobs=jobs, cycles=cycles, threads=threads)
        run.nests = self._nests  # type: ignore[attr-defined]  # the tables hold only the addresses of their geometry
        if slots == 2:
            return run

        def run_listed(*addresses: int) -> None:
            listed = array("q", addresses)
            run(listed.buffer_info()[0], 0)

        return run_listed

    def _add(
        self, slot: int, y: Region, offset: int, inputs: Sequence[Input], transfer: Transfer | None, add: bool
    ) -> Nest:
        y_start = offset * y.dtype.itemsize
        regions = [x.region for x in inputs]
        if transfer is None:
            y, regions = y.as_words(), [region.as_words() for region in regions]
            transfer = Transfer(y.dtype.name, y.dtype.name)
        streams = self._streams and len(inputs) == 1 and not add
        sources = tuple(
            Source(region.axes, Manner(transfer, x.terms, add or number > 0, streams, self._fetches))
            for number, (x, region) in enumerate(zip(inputs, regions, strict=True))
        )
        if (y, sources) not in self._nests:
            self._nests[y, sources] = plan_nest(y, sources)
        nest = self._nests[y, sources]

        def in_bytes(y_offset: int, x_offset: int, scale: int) -> Offset:
            return Offset(y_offset * y.dtype.itemsize, x_offset * regions[0].dtype.itemsize, scale * self._scales.itemsize)

        first_job, depth, first_jump = self._moves[-1].last_job if self._moves else 0, len(nest.loops), len(self._jumps)
        last_job = first_job + prod([loop.extent for loop in nest.loops])
        self._moves.append(_Move(first_job, last_job, len(self._levels), depth, len(self._kinds) - 1))
        self._levels += [(loop.extent, edge) for loop, edge in zip(nest.loops, nest.edges, strict=True)]
        self._jumps += [in_bytes(s[0], s[2 + number], s[1]) for number in range(len(inputs)) for _, s in nest.loops]
        for steps in nest.kinds:
            for number, (kernel, geometry, offsets) in steps:
                x, start = inputs[number], in_bytes(*offsets)
                starts = y_start + start.y, x.offset * x.region.dtype.itemsize + start.x, start.scale + x.scale * self._scales.itemsize
                self._steps.append(_Step(kernel, geometry.address, slot, x.slot, *starts, first_jump + number * depth))
            self._kinds.append(len(self._steps))
        return nest


STREAM_BYTES = min(host.L3_BYTES, 32 * 2**20)
FETCH_BYTES = host.L2_BYTES
