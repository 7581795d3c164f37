"""Kernels that do nothing but copy, or nothing but multiply and add. They show what the machine can do at best."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from layoutkit.kernels import host
from layoutkit.kernels.launch import Share, launcher
from layoutkit.kernels.simd import Pointer, fence, fma, load, load_rows, store_rows, stream_rows

_FLOAT32 = np.dtype("float32")
_LANES = host.lanes_of(_FLOAT32)
_CHAINS = host.REGISTERS * 3 // 4  # independent sums, enough to hide the latency of each
_ROWS = 4  # registers in each step of a copy
_STEPS = 200_000  # about a millisecond


class _Loop(NamedTuple):
    steps: int  # in each job


@cache
def _copy_kernel(streaming: bool) -> Callable[..., None]:
    put = stream_rows if streaming else store_rows

    def copy(share: Share, g: _Loop, x: Pointer, y: Pointer) -> None:
        for step in range(share.first * g.steps, share.last * g.steps):
            offset = step * _ROWS * _LANES
            put(y + offset, _LANES, load_rows(x + offset, _LANES, _ROWS))
        fence()

    return copy


def _multiply_add(share: Share, g: _Loop, x: Pointer) -> None:
    for _ in range(share.first, share.last):
        factor, sums = load(x), load_rows(x, _LANES, _CHAINS)
        for _ in range(g.steps):
            sums = fma(sums, factor, factor)
        store_rows(share.scratch, _LANES, sums)


def copies(nbytes: int, threads: int) -> list[Callable[[int, int], None]]:
    """Two ways to copy between aligned addresses, in whole steps: through the caches, and past them."""
    steps = nbytes // (_ROWS * host.VECTOR_BYTES)
    return [
        launcher(_copy_kernel(streaming), _Loop(1), [_FLOAT32] * 2, jobs=steps, cycles=nbytes / 16, threads=threads)
        for streaming in (False, True)
    ]


def arithmetic(threads: int) -> tuple[Callable[[], None], int]:
    """A run of float32 multiply-adds in registers, and its number of floating-point operations."""
    zeros, count = np.zeros(_CHAINS * _LANES, _FLOAT32), threads * _STEPS * _CHAINS
    launch = launcher(
        _multiply_add,
        _Loop(_STEPS),
        [_FLOAT32],
        jobs=threads,
        cycles=count,
        threads=threads,
        scratch_bytes=zeros.nbytes,
    )
    return lambda: launch(zeros.ctypes.data), 2 * count * _LANES
