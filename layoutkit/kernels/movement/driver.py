"""The kernel that runs a program. A job is one block of one move: it finds where that lies, and calls its steps."""

from typing import Any, NamedTuple

from layoutkit.kernels.launch import Share
from layoutkit.kernels.records import Table
from layoutkit.kernels.simd import (
    Pointer,
    Tile,
    Variable,
    address,
    call,
    divide,
    fence,
    local,
    loop,
    stack,
    unrolled,
    where,
)
from layoutkit.tags import MAX_RANK

_MOST_LEVELS = MAX_RANK + 1  # an axis of words may follow the others


class Move(NamedTuple):
    """Some of the blocks of a move. Their jobs follow those of the row before."""

    last_job: int
    origin: int  # the job that its block 0 would be
    first_level: int
    depth: int
    first_kind: int


class Level(NamedTuple):
    """One loop over blocks."""

    extent: int
    edge: int  # what its last turn adds to the kind of block


class Call(NamedTuple):
    """A step, and where its box starts in the first block."""

    kernel: int
    geometry: int
    y_slot: int
    x_slot: int
    first_jump: int
    y: int
    x: int
    scale: int


class Tables(NamedTuple):
    """Offsets and strides are in bytes."""

    moves: Table  # of Move
    levels: Table  # of Level
    kinds: Table  # where the calls of each kind of block start
    calls: Table  # of Call
    jumps: Table  # of Offset: a call's strides at each level
    scales: Table
    streams: int


def run_moves(share: Share, g: Tables, _: Pointer) -> None:
    here, following = local("int64", _MOST_LEVELS), local("int64", _MOST_LEVELS)
    number = 0
    for job in range(share.first, share.last):
        while job >= g.moves[number].last_job:
            number += 1
        kind = _locate(g, g.moves[number], job, here, following)
        for index in range(g.kinds[kind], g.kinds[kind + 1]):
            _run_step(g, g.calls[index], g.moves[number].depth, share.operands, here, following)
    if g.streams:
        fence()


@unrolled
def _locate(g: Any, move: Any, job: Tile, here: Pointer, following: Pointer) -> Tile:
    """Write down the turn of each loop at this job and at the next, and give the kind of this job's block."""
    rest, kind, carry = Variable(job - move.origin), Variable(move.first_kind), Variable(job * 0 + 1)
    for number in loop(0, move.depth):
        level = g.levels[move.first_level + number]
        rest.value, turn = divide(rest.value, level.extent)
        last = turn == level.extent - 1
        kind.value += level.edge * last
        here[number], following[number] = turn, where(carry.value * last != 0, 0, turn + carry.value)
        carry.value *= last
    return kind.value


@unrolled
def _run_step(g: Any, step: Any, depth: Tile, slots: Pointer, here: Pointer, following: Pointer) -> None:
    y, x = slots[step.y_slot] + step.y, slots[step.x_slot] + step.x
    addresses = Variable(stack(y, x, address(g.scales) + step.scale, x))
    for number in loop(0, depth):
        jump, turn = g.jumps[step.first_jump + number], here[number]
        addresses.value += stack(turn * jump.y, turn * jump.x, turn * jump.scale, following[number] * jump.x)
    call(step.kernel, step.geometry, *addresses.value, slots + step.x_slot)
