"""Run-time loops within an unrolled function.

Python runs the body of `for i in loop(...)` once, and what it emits is repeated when the kernel runs. So a loop nest
can be a generator that kernels share, and can yield once for whole vectors and again for a masked tail. A Python name
cannot carry a value from one turn to the next, or out of the loop; a `Variable` can.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import int64
from numba.core import cgutils

from layoutkit.kernels.simd.arithmetic import at_least, at_most
from layoutkit.kernels.simd.values import I64, Tile, builder, integer


class Variable:
    """A tile that a loop may replace. It lives in registers."""

    def __init__(self, initial: Tile) -> None:
        self._dtype = initial.dtype
        self._slots = [cgutils.alloca_once(builder(), register.type) for register in initial.registers]
        self.value = initial

    @property
    def value(self) -> Tile:
        return Tile(self._dtype, [builder().load(slot) for slot in self._slots])

    @value.setter
    def value(self, tile: Tile) -> None:
        for register, slot in zip(tile.registers, self._slots, strict=True):
            builder().store(register, slot)


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Tile]:
    """Like `range`, with a positive step. LLVM leaves the loop as it is written, which keeps compilation quick."""
    first, end, entry = integer(start), integer(stop), builder().block
    body, after = builder().append_basic_block("loop"), builder().append_basic_block("after")
    builder().cbranch(builder().icmp_signed("<", first, end), body, after)
    builder().position_at_end(body)
    index = builder().phi(I64)
    index.add_incoming(first, entry)
    yield Tile(int64, [index])
    following = builder().add(index, integer(step), flags=["nsw"])
    index.add_incoming(following, builder().block)
    repeat = builder().cbranch(builder().icmp_signed("<", following, end), body, after)
    repeat.set_metadata("llvm.loop", _no_transformations())
    builder().position_at_end(after)


def segments(first: Tile, last: Tile, length: Any) -> Iterator[tuple[Tile, Tile, Tile]]:
    """The rows that a range of flat indices meets, in rows of this length, and where in each it starts and stops."""
    for row in loop(first / length, (last + length - 1) / length):
        yield row, at_least(first - row * length, 0), at_most(last - row * length, length)


def divide(dividend: Tile, divisor: Any) -> tuple[Tile, Tile]:
    """The quotient and the remainder of integers that are not negative."""
    quotient = dividend / divisor
    return quotient, dividend - quotient * divisor


def _no_transformations() -> ir.MDValue:
    module = builder().module
    hints = [module.add_metadata([f"llvm.loop.{hint}"]) for hint in ("disable_nonforced", "unroll.disable")]
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *hints)  # LLVM knows a loop's node by its reference to itself
    return node
