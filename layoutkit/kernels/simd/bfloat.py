"""The processor's own conversion to bfloat16, where it has one."""

from collections.abc import Callable
from functools import reduce
from operator import or_

from llvmlite import ir
from numba import types

from layoutkit.kernels import host
from layoutkit.kernels.simd.arithmetic import any_lane
from layoutkit.kernels.simd.control import either
from layoutkit.kernels.simd.shuffles import columns
from layoutkit.kernels.simd.values import I32, Tile, call_llvm

_LANES, _FLAG = 16, ir.IntType(1)
_SUBNORMAL = 0x20  # among the classes of x86's own test, which is one instruction where LLVM's is three
_INSTRUCTIONS = {16: "cvtneps2bf16", 32: "cvtne2ps2bf16"}  # by lanes


def to_bfloat16(vector: Tile, otherwise: Callable[[], Tile]) -> Tile:
    """A float32 vector as bfloat16 bits. The instruction flushes subnormals, so a vector with one goes `otherwise`."""
    if not host.AVX512_BF16 or vector.lanes not in _INSTRUCTIONS:
        return otherwise()
    parts = [columns(vector, first, _LANES).register for first in reversed(range(0, vector.lanes, _LANES))]

    def by_instruction() -> Tile:
        name = f"llvm.x86.avx512bf16.{_INSTRUCTIONS[vector.lanes]}.512"
        return Tile(types.uint16, [call_llvm(name, ir.VectorType(ir.IntType(16), vector.lanes), *parts)])

    mask = ir.VectorType(_FLAG, _LANES)
    tests = [call_llvm("llvm.x86.avx512.fpclass.ps.512", mask, part, I32(_SUBNORMAL)) for part in parts]
    subnormal = any_lane(reduce(or_, Tile(types.boolean, tests)))
    rare = call_llvm("llvm.expect.{}", _FLAG, subnormal.register, _FLAG(0))
    return either(Tile(types.boolean, [rare]), otherwise, by_instruction)
