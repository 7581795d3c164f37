"""Converting tiles between dtypes. Every conversion rounds once, half to even, and integers saturate.

The 16-bit floats travel as uint16 and can be converted by integer arithmetic, which every processor has.
"""

import sys

import numpy as np

from layoutkit.kernels.simd import Tile, at_least, at_most, convert, reinterpret, rint, shuffle, where
from layoutkit.kernels.simd.bfloat import to_bfloat16

_INFINITY = 0x7F800000  # the bits of a float32
_REBIAS = 127 - 15 << 23  # the difference between the exponents of float32 and float16
_HALF_INFINITY, _HALF_LEAST_NORMAL = 0x7C00, 0x0400


def stored_as(dtype: str) -> str:
    """The dtype that kernels load and store for this one."""
    return "uint16" if dtype in ("float16", "bfloat16") else dtype


def widen(tile: Tile, dtype: str, work: str) -> Tile:
    """Stored values of this dtype, as the float that arithmetic is done in."""
    if dtype == "bfloat16":
        tile = reinterpret(convert(tile, "int32") << 16, "float32")
    elif dtype == "float16":
        tile = _from_float16(convert(tile, "int32"))
    return convert(tile, work)


def narrow(tile: Tile, dtype: str) -> Tile:
    """Results of arithmetic as stored values of this dtype. Any NaN is then quiet, so it survives losing low bits."""
    if dtype in ("float32", "float64"):
        return convert(tile, dtype)
    if dtype in ("float16", "bfloat16"):
        single = tile if tile.bits == 32 else _round_to_odd(tile)
        if dtype == "float16":
            return convert(_to_float16(single), "uint16")
        return to_bfloat16(single, otherwise=lambda: _to_bfloat16(single))
    return convert(_to_integer(tile, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def add_stored(old: Tile, new: Tile, dtype: str) -> Tile:
    """The sum of two tiles of stored values."""
    work = "float64" if dtype in ("float64", "int32") else "float32"
    return narrow(widen(old, dtype, work) + widen(new, dtype, work), dtype)


def _to_integer(tile: Tile, least: int, most: int) -> Tile:
    rounded = convert(rint(at_most(at_least(tile, least), most)), "int32")
    if tile.bits == 32 and most > 2**24:  # float32 has no such bound, and the nearest is past it
        rounded = where(tile >= most, most, rounded)
    return where(tile == tile, rounded, 0)


def _round_to_odd(double: Tile) -> Tile:
    """A float32 whose last bit says that it is inexact. Rounding it again is then the same as rounding once."""
    single = convert(double, "float32")
    back, bits = convert(single, "float64"), reinterpret(single, "int32")
    truncated = where(abs(back) > abs(double), bits - 1, bits)
    return reinterpret(where(back == double, bits, truncated | 1), "float32")


def _rounded_at(bits: Tile, place: int) -> Tile:
    """Bits whose part from this place up is rounded half to even."""
    return bits + (bits >> place & 1) + (2 ** (place - 1) - 1)


def _to_bfloat16(single: Tile) -> Tile:
    bits = reinterpret(single, "uint32")
    halves = reinterpret(where(single == single, _rounded_at(bits, 16), bits), "uint16")
    return shuffle(halves, halves, range(sys.byteorder == "little", halves.lanes, 2))


def _to_float16(single: Tile) -> Tile:
    size = abs(single)
    bits = reinterpret(size, "int32")
    normal = at_most(_rounded_at(bits - _REBIAS, 13) >> 13, _HALF_INFINITY)
    subnormal = reinterpret(size + 0.5, "int32") & 0x7FF  # the last bit of 0.5 is worth the least float16
    number = where(size < 2.0**-14, subnormal, normal)
    return where(size == size, number, bits >> 13 & 0x7FFF) | reinterpret(single, "int32") >> 16 & 0x8000


def _from_float16(bits: Tile) -> Tile:
    size = bits & 0x7FFF
    normal = where(size < _HALF_INFINITY, (size << 13) + _REBIAS, size << 13 | _INFINITY)
    subnormal = reinterpret(convert(size, "float32") * 2.0**-24, "int32")
    return reinterpret(where(size < _HALF_LEAST_NORMAL, subnormal, normal) | (bits & 0x8000) << 16, "float32")
