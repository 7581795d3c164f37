"""Run-time branches within an unrolled function, and calls to compiled code by address."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import int32, int64

from layoutkit.kernels import host
from layoutkit.kernels.simd.bridge import unrolled
from layoutkit.kernels.simd.values import I64, Pointer, Record, Tile, builder, cast, integer


def when(condition: Tile | int) -> AbstractContextManager[Any]:
    """`with when(condition):` runs its block only if the scalar is not zero. No value may leave the block."""
    return builder().if_then((cast(condition, int64) != 0 if isinstance(condition, int) else condition != 0).register)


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


def first_case(*cases: tuple[Any, Callable[[], Any]]) -> Any:
    """Like `either`, for several (condition, function) pairs. The last one needs no test."""
    (condition, function), *others = cases
    return either(condition, function, lambda: first_case(*others)) if others else function()


def settled(tile: Tile) -> Tile:
    """The same tile, but computed by now. It stops LLVM from reordering a tight loop until its registers spill."""
    if not host.AVX and not host.ARM:
        return tile
    signature = ir.FunctionType(tile.registers[0].type, [tile.registers[0].type])
    constraints = "=w,0" if host.ARM else "=v,0"
    return Tile(tile.dtype, [builder().asm(signature, "", constraints, [x], side_effect=True) for x in tile.registers])


def in_register(pointer: Pointer) -> Pointer:
    """The same pointer, but computed once. Intel splits a multiply-add in two if its address needs an index."""
    kind = pointer.address.type
    return Pointer(pointer.dtype, builder().asm(ir.FunctionType(kind, [kind]), "", "=r,0", [pointer.address], False))


def fetched(record: Any) -> Any:
    """The record with all of its fields read now, so that a loop full of branches does not read them again."""
    fields = {name: getattr(record, name) for name in record._kind.fields}
    return SimpleNamespace(
        **{name: fetched(x) if isinstance(x, Record) and not x._kind.is_table else x for name, x in fields.items()}
    )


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
