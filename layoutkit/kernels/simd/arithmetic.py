"""Making tiles, and the lane-by-lane functions that are not operators."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from layoutkit.kernels.simd.bridge import unrolled
from layoutkit.kernels.simd.values import (
    I32,
    Tile,
    broadcast,
    builder,
    call_llvm,
    cast,
    common_dtype,
    element_type,
    elementwise,
    extent,
)


def dtype_of(like: Any) -> types.Type:
    """The dtype of a pointer or a tile, or the one that a string names."""
    return getattr(types, like) if isinstance(like, str) else like.dtype


@unrolled
def splat(value: Any, like: Any, lanes: int | None = None, rows: int = 1) -> Tile:
    """A tile full of one value. It has the dtype of `like`, and by default its lanes."""
    return broadcast(value, dtype_of(like), rows, like.lanes if lanes is None else lanes)


@unrolled
def lane_numbers(lanes: int) -> Tile:
    """0, 1, 2... as int32."""
    return Tile(types.int32, [ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))])


@unrolled
def convert(value: Any, like: Any) -> Tile:
    """The value in another dtype. Floats truncate to integers, and must be within their range."""
    return cast(value, dtype_of(like))


@unrolled
def reinterpret(tile: Tile, like: Any) -> Tile:
    """The same bits as another dtype. If its width differs, so does the number of lanes."""
    dtype = dtype_of(like)
    element = element_type(dtype)
    kind = ir.VectorType(element, tile.lanes * tile.bits // dtype.bitwidth) if tile.lanes else element
    return Tile(dtype, [builder().bitcast(register, kind) for register in tile.registers])


@unrolled
def where(condition: Tile, then: Any, otherwise: Any) -> Tile:
    dtype, size = common_dtype(then, otherwise), extent(condition, then, otherwise)
    mask = broadcast(condition, types.boolean, size[0], condition.lanes)
    sides = (broadcast(side, dtype, *size).registers for side in (then, otherwise))
    return Tile(dtype, list(map(builder().select, mask.registers, *sides)))


@unrolled
def at_least(x: Any, bound: Any) -> Tile:
    """The larger of the two, in one instruction. If either is NaN, the answer is `x`."""
    return where(x < bound, bound, x)


@unrolled
def at_most(x: Any, bound: Any) -> Tile:
    """The smaller of the two, in one instruction. If either is NaN, the answer is `x`."""
    return where(x > bound, bound, x)


def _llvm_function(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Tile:
        return elementwise(lambda *values: call_llvm(f"llvm.{name}.{{}}", values[0].type, *values), *operands)

    function.__name__ = name
    return unrolled(function)


sqrt = _llvm_function("sqrt")
rint = _llvm_function("rint")  # half to even
copysign = _llvm_function("copysign")
fma = _llvm_function("fmuladd")  # fma(a, b, c) is a * b + c


@unrolled
def any_lane(mask: Tile) -> Tile:
    """Whether any lane of a vector of booleans is set."""
    return Tile(types.boolean, [call_llvm("llvm.vector.reduce.or.{}", ir.IntType(1), mask.register)])
