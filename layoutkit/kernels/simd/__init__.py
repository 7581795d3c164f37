"""Explicit vectors for Numba, through LLVM's portable vector IR. Nothing outside this package touches IR.

A kernel is a loop nest over `Pointer`s that loads, computes on and stores `Tile`s. Straight-line steps that
kernels share are `unrolled` functions.
"""

from layoutkit.kernels.simd.access import (
    fence,
    load,
    load_rows,
    local,
    pointer_to,
    prefetch,
    store,
    store_rows,
    stream_rows,
    take_next,
    words,
)
from layoutkit.kernels.simd.arithmetic import (
    any_lane,
    at_least,
    at_most,
    convert,
    copysign,
    fma,
    lane_numbers,
    reinterpret,
    rint,
    splat,
    sqrt,
    where,
)
from layoutkit.kernels.simd.bridge import PointerType, RecordType, unrolled
from layoutkit.kernels.simd.control import address, call, either, fetched, first_case, in_register, settled, when
from layoutkit.kernels.simd.loops import Variable, divide, loop, segments
from layoutkit.kernels.simd.shuffles import columns, join, lane, shuffle, stack, sum_lanes
from layoutkit.kernels.simd.values import Pointer, Tile

__all__ = [
    "Pointer",
    "PointerType",
    "RecordType",
    "Tile",
    "Variable",
    "address",
    "any_lane",
    "at_least",
    "at_most",
    "call",
    "columns",
    "convert",
    "copysign",
    "divide",
    "either",
    "fence",
    "fetched",
    "first_case",
    "fma",
    "in_register",
    "join",
    "lane",
    "lane_numbers",
    "load",
    "load_rows",
    "local",
    "loop",
    "pointer_to",
    "prefetch",
    "reinterpret",
    "rint",
    "segments",
    "settled",
    "shuffle",
    "splat",
    "sqrt",
    "stack",
    "store",
    "store_rows",
    "stream_rows",
    "sum_lanes",
    "take_next",
    "unrolled",
    "when",
    "where",
    "words",
]
