"""Run-time branches within an unrolled function, and calls to compiled code by address."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba import int32, int64

from layoutkit.kernels.simd.bridge import unrolled
from layoutkit.kernels.simd.values import I64, Pointer, Record, Tile, builder, integer


def when(condition: Tile) -> AbstractContextManager[Any]:
    """`with when(condition):` runs its block only if the scalar is not zero. No value may leave the block."""
    return builder().if_then((condition != 0).register)


def either(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """The tile, or nothing, that one of two functions gives. Only the chosen one runs."""
    if not isinstance(condition, Tile):
        return then() if condition else otherwise()
    outcomes = []
    with builder().if_else((condition != 0).register) as branches:
        for branch, function in zip(branches, (then, otherwise), strict=True):
            with branch:
                outcomes.append((function(), builder().block))
    first = outcomes[0][0]
    if first is None:
        return None
    merged = [builder().phi(register.type) for register in first.registers]
    for tile, block in outcomes:
        for phi, register in zip(merged, tile.registers, strict=True):
            phi.add_incoming(register, block)
    return Tile(first.dtype, merged)


@unrolled
def address(value: Any) -> Tile:
    """A pointer, a record or an integer as a 64-bit integer."""
    if isinstance(value, Pointer | Record):
        return Tile(int64, [builder().ptrtoint(value.address if isinstance(value, Pointer) else value._address, I64)])
    return Tile(int64, [integer(value)])


@unrolled
def call(function: Any, *arguments: Any) -> Tile:
    """Call the C function at this address, on integers and pointers. The result is its `int`, if it has one."""
    words = [address(argument).register for argument in arguments]
    signature = ir.FunctionType(ir.IntType(32), [I64] * len(words))
    return Tile(int32, [builder().call(builder().inttoptr(integer(function), signature.as_pointer()), words)])
