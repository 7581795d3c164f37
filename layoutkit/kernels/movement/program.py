"""Any number of moves, run in one launch."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layoutkit.kernels import host
from layoutkit.kernels.launch import launcher
from layoutkit.kernels.movement.blocks import Nest, Source, plan_nest
from layoutkit.kernels.movement.cursor import Offset, Transfer
from layoutkit.kernels.movement.driver import Call, Level, Move, Tables, run_moves
from layoutkit.kernels.movement.regions import Region
from layoutkit.kernels.movement.steps import Home, Manner
from layoutkit.kernels.records import table

_BYTES_PER_CYCLE = 16
_LARGEST_OWN_CACHE = 128 * 2**20  # a larger one is a server's, and dozens of cores share it
_SHARE_OF_A_LAST_CACHE = 16 * 2**20
_ROUND_BYTES = 128 * 2**10
_MOST_TURNS = 256  # bounds the table, and the time to plan
_NO_SCALES = np.ones(1)


def home_of(traffic: int, threads: int) -> Home:
    if traffic > _last_cache_bytes(_SHARE_OF_A_LAST_CACHE):
        return Home.MEMORY
    return Home.LAST_CACHE if traffic > threads * host.L2_BYTES * 3 // 2 else Home.CORE


def outgrows_caches(traffic: int, threads: int) -> bool:
    """Whether to stream stores. That is slow within a cache, except a server's last, which is no nearer than memory."""
    return traffic > _last_cache_bytes(1.25 * threads * host.L2_BYTES)


def _last_cache_bytes(on_a_server: float) -> float:
    return 0.9 * host.L3_BYTES if host.L3_BYTES <= _LARGEST_OWN_CACHE else on_a_server


class Input(NamedTuple):
    """What a move reads: one operand, or the sum of several of one placement in consecutive slots."""

    slot: int  # among the addresses that the program is run on
    region: Region
    terms: int = 1
    scale: int = 0  # the index of its first scale


class Program:
    """Collects moves among operands that are known by their slots. Two moves may run at once, in any order."""

    def __init__(self, traffic: int, threads: int, scales: NDArray[Any] = _NO_SCALES) -> None:
        """`traffic` is the number of bytes that all the moves will read and write."""
        self._traffic, self._threads, self._scales = traffic, threads, scales
        self._home, self._streams = home_of(traffic, threads), outgrows_caches(traffic, threads)
        self._nests: dict[object, Nest] = {}
        self._moves: list[Move] = []  # as if each ran alone
        self._levels: list[Level] = []
        self._kinds = [0]
        self._calls: list[Call] = []
        self._jumps: list[Offset] = []

    def move(
        self, slot: int, y: Region, inputs: Sequence[Input], transfer: Transfer | None = None, add: bool = False
    ) -> None:
        """Write the sum of the inputs to y, or add it, and zero y's padding. With no transfer, bits are copied."""
        if transfer is None:
            y, inputs = y.as_words(), [x._replace(region=x.region.as_words()) for x in inputs]
            transfer = Transfer(f"uint{8 * y.dtype.itemsize}", f"uint{8 * y.dtype.itemsize}")
        streams = self._streams and len(inputs) == 1 and not add
        sources = tuple(
            Source(x.region.axes, Manner(transfer, x.terms, add or number > 0, streams, self._home))
            for number, x in enumerate(inputs)
        )
        key = y.axes, y.padding, sources
        if key not in self._nests:
            self._nests[key] = plan_nest(y, sources)
        nest = self._nests[key]
        self._append(nest, slot, y, inputs)
        for padding in y.paddings()[nest.zeroes_lanes :]:
            self.zero(slot, padding)

    def zero(self, slot: int, y: Region) -> None:
        self.move(slot, y, [Input(slot, y, terms=0)])

    def launcher(self, slots: int) -> Callable[..., None]:
        """A function that runs the moves on the addresses of this many operands."""
        moves = self._in_rounds()
        tables = Tables(
            moves=table(Move, moves),
            levels=table(Level, self._levels),
            kinds=np.array(self._kinds, np.int64),
            calls=table(Call, self._calls),
            jumps=table(Offset, self._jumps),
            scales=self._scales.view(np.uint8),
            streams=self._streams,
        )
        jobs, cycles = moves[-1].last_job, self._traffic / _BYTES_PER_CYCLE
        run = launcher(run_moves, tables, ["int64"], jobs=jobs, cycles=cycles, threads=self._threads, operands=slots)
        vars(run)["nests"] = self._nests  # keeps the geometry of the steps alive
        return run

    def _in_rounds(self) -> list[Move]:
        """The moves, taking turns. So all pass through y together, and each thread has a part of y to itself."""
        rounds = min(self._traffic // _ROUND_BYTES, _MOST_TURNS // len(self._moves)) if len(self._moves) > 1 else 0
        rounds, turns, jobs = max(1, rounds + -rounds % self._threads), [], 0
        for number, (blocks, _, *rest) in product(range(rounds), self._moves):
            first, last = blocks * number // rounds, blocks * (number + 1) // rounds
            turns.append(Move(jobs + last - first, jobs - first, *rest))
            jobs += last - first
        return turns

    def _append(self, nest: Nest, slot: int, y: Region, inputs: Sequence[Input]) -> None:
        sizes = y.dtype.itemsize, inputs[0].region.dtype.itemsize, self._scales.itemsize

        def in_bytes(y: int, x: int, scale: int) -> Offset:
            return Offset(y * sizes[0], x * sizes[1], scale * sizes[2])

        first_jump, depth, blocks = len(self._jumps), len(nest.loops), prod([loop.extent for loop in nest.loops])
        self._moves.append(Move(blocks, 0, len(self._levels), depth, len(self._kinds) - 1))
        self._levels += [Level(loop.extent, edge) for loop, edge in zip(nest.loops, nest.edges, strict=True)]
        self._jumps += [in_bytes(s[0], s[2 + number], s[1]) for number in range(len(inputs)) for _, s in nest.loops]
        for steps in nest.kinds:
            for number, (kernel, geometry, offsets) in steps:
                x = inputs[number]
                start = in_bytes(y.offset + offsets[0], x.region.offset + offsets[1], x.scale + offsets[2])
                self._calls.append(Call(kernel, geometry.address, slot, x.slot, first_jump + number * depth, *start))
            self._kinds.append(len(self._calls))
