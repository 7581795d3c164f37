"""The processor's own conversion to bfloat16, where it has one."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from layoutkit.kernels import host
from layoutkit.kernels.simd.arithmetic import any_lane
from layoutkit.kernels.simd.control import either
from layoutkit.kernels.simd.shuffles import columns
from layoutkit.kernels.simd.values import I32, Tile, call_llvm

_AVAILABLE = host.AVX512 and "+avx512bf16" in host._FEATURES
_SUBNORMAL = 0x90  # of either sign, as `llvm.is.fpclass` counts
_INSTRUCTIONS = {16: "cvtneps2bf16", 32: "cvtne2ps2bf16"}  # by lanes


def to_bfloat16(vector: Tile, otherwise: Callable[[], Tile]) -> Tile:
    """The bits of a float32 vector as bfloat16. The instruction flushes subnormals, so those go the other way too."""
    if not _AVAILABLE or vector.lanes not in _INSTRUCTIONS:
        return otherwise()

    def by_instruction() -> Tile:
        parts = [columns(vector, first, 16).register for first in reversed(range(0, vector.lanes, 16))]
        name = f"llvm.x86.avx512bf16.{_INSTRUCTIONS[vector.lanes]}.512"
        return Tile(types.uint16, [call_llvm(name, ir.VectorType(ir.IntType(16), vector.lanes), *parts)])

    mask = ir.VectorType(ir.IntType(1), vector.lanes)
    subnormal = Tile(types.boolean, [call_llvm("llvm.is.fpclass.{}", mask, vector.register, I32(_SUBNORMAL))])
    return either(any_lane(subnormal), otherwise, by_instruction)
