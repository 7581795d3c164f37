"""The processor's quick estimate of a reciprocal square root, where a true root and a division would be slow."""

from llvmlite import ir

from layoutkit.kernels import host
from layoutkit.kernels.simd.arithmetic import sqrt
from layoutkit.kernels.simd.values import Tile, call_llvm, elementwise


def inverse_root_estimate(x: Tile) -> Tile:
    """1 / sqrt(x) for normal numbers, to 11 bits or more. Only a register of float32 on x86 is less than exact."""
    if x.bits == 32 and x.lanes == 16 and host.AVX512:
        every_lane = ir.IntType(16)(-1)
        return elementwise(lambda a: call_llvm("llvm.x86.avx512.rsqrt14.ps.512", a.type, a, a, every_lane), x)
    if x.bits == 32 and x.lanes == 8 and host.AVX:
        return elementwise(lambda a: call_llvm("llvm.x86.avx.rsqrt.ps.256", a.type, a), x)
    return 1 / sqrt(x)
